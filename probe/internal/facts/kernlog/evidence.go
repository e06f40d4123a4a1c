package kernlog

import (
	"fmt"
	"strings"
)

// Cite returns a sentence of evidence: when a line was logged, what it said, and where it stands.
func (m Moment) Cite(words string) string {
	text := strings.TrimSpace("The kernel logged "+m.String()) + ": " + strings.TrimRight(words, "., ")
	if m.Source != "" && m.Line > 0 {
		text += fmt.Sprintf(" (%s:%d)", m.Source, m.Line)
	}
	return text + "."
}

// Evidence cites an event's first line, and says how often it came again and what ended it.
func (e Event) Evidence() string {
	words := e.Detail
	if e.Kind == Xid || e.Kind == SXid {
		words = e.Name() + ", " + words
	}
	if len(e.Errors) > 0 {
		words += ": " + strings.Join(e.Errors, ", ")
	}
	text := e.First.Cite(words)
	if e.Count > 1 {
		text += fmt.Sprintf(" %d lines say so", e.Count)
		if last := e.Last.String(); last != "" && last != e.First.String() {
			text += ", the last " + last
		}
		text += "."
	}
	if e.Ended != "" {
		text += " " + e.Ended.Words()
	}
	return text
}

// Words returns a sentence that says what has happened since.
func (e Ending) Words() string {
	switch e {
	case Rebooted:
		return "That was in an earlier boot."
	case DriverLoaded:
		return "The driver has been loaded again since."
	case Cleared:
		return "NVML shows that the GPU has been reset or has recovered since."
	case OlderLog:
		return "Only a saved log has it, so it may be from an earlier boot."
	case WasReset:
		return "The device has been reset since."
	}
	return "It has recovered since."
}
