package render

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/cmd/fabricprobe/internal/render/terminal"
	"fabricprobe/probe"
)

// LiveTraffic draws the table of ports over its last drawing, on a terminal.
type LiveTraffic struct {
	Out    io.Writer
	Colour bool
	lines  int
}

// Show draws one interval's traffic, whose strings it makes harmless in place.
func (l *LiveTraffic) Show(t *probe.Traffic) {
	// Without wrapping, a narrow terminal has as many lines to erase as were written.
	const wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
	escapeStrings(reflect.ValueOf(t))
	frame := terminal.Sections(document.LiveTraffic(t), l.Colour)
	fmt.Fprint(l.Out, l.erasure()+wrapOff+frame+wrapOn)
	l.lines = strings.Count(frame, "\n")
}

// Clear erases the drawing.
func (l *LiveTraffic) Clear() {
	fmt.Fprint(l.Out, l.erasure())
	l.lines = 0
}

func (l *LiveTraffic) erasure() string {
	if l.lines == 0 {
		return ""
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", l.lines)
}
