// Package render prints reports. Printers read only the report. Text and HTML both print what package document describes.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf16"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/cmd/fabricprobe/internal/render/metrics"
	"fabricprobe/cmd/fabricprobe/internal/render/terminal"
	"fabricprobe/cmd/fabricprobe/internal/render/webpage"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

// Formats lists what Write takes, the default first.
func Formats() []string { return []string{"text", "json", "line", "html", "prometheus"} }

// Write prints a settled report in one of the Formats.
func Write(w io.Writer, report *probe.Report, format string, colour bool) error {
	if format == "json" {
		return writeJSON(w, report)
	}

	// The other printers get a copy with every string made harmless, so that none of them can forget to.
	var safe probe.Report
	encoded, err := json.Marshal(report)
	if err == nil {
		err = json.Unmarshal(encoded, &safe)
	}
	if err != nil {
		return fmt.Errorf("copying the report: %w", err)
	}
	escapeStrings(reflect.ValueOf(&safe))
	switch format {
	case "line":
		_, err = fmt.Fprintln(w, oneLine(&safe))
	case "html":
		return webpage.Write(w, &safe)
	case "prometheus":
		return metrics.Write(w, &safe)
	default:
		_, err = io.WriteString(w, terminal.Report(&safe, colour))
	}
	return err
}

// writeJSON also escapes the control characters that JSON allows bare, since people read it in terminals.
func writeJSON(w io.Writer, report *probe.Report) error {
	var plain, escaped bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(report); err != nil {
		return fmt.Errorf("encoding the report: %w", err)
	}
	for _, r := range plain.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err := escaped.WriteTo(w)
	return err
}

// escapeStrings applies safetext.Terminal to every exported string below v.
func escapeStrings(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		if v.CanSet() {
			v.SetString(safetext.Terminal(v.String()))
		}
	case reflect.Pointer:
		escapeStrings(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				escapeStrings(value)
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			escapeStrings(v.Index(i))
		}
	case reflect.Map:
		escaped := reflect.MakeMap(v.Type())
		for key, value := range v.Seq2() {
			escaped.SetMapIndex(escapedCopy(key), escapedCopy(value))
		}
		v.Set(escaped)
	default:
	}
}

func escapedCopy(v reflect.Value) reflect.Value {
	settable := reflect.New(v.Type()).Elem()
	settable.Set(v)
	escapeStrings(settable)
	return settable
}

// lineWidth keeps the line short enough for a scheduler's drain reason.
const lineWidth = 200

// oneLine gives the verdict and its worst cause.
func oneLine(r *probe.Report) string {
	line, more := string(r.Verdict), ""
	if faults := r.Count(probe.Fail) + r.Count(probe.Warn); faults > 0 {
		worst := r.Findings[0]
		line += " " + worst.Rule
		if len(worst.Subjects) > 0 {
			line += " " + document.Truncate(strings.Join(worst.Subjects, ","), lineWidth/3)
		}
		line += ": " + worst.Summary
		if faults > 1 {
			more = fmt.Sprintf(" (+%d more)", faults-1)
		}
	} else if len(r.Unchecked) > 0 {
		line += ": " + document.UncheckedTally(r) + ": " + r.Unchecked[0].Reason
	}
	return document.Truncate(line, lineWidth-len(more)) + more
}
