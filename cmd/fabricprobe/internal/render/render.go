// Package render prints reports. Printers read only the report. Text and HTML both print what package document describes.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"unicode/utf16"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/cmd/fabricprobe/internal/render/metrics"
	"fabricprobe/cmd/fabricprobe/internal/render/terminal"
	"fabricprobe/cmd/fabricprobe/internal/render/webpage"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// Formats lists what Write takes, the default first.
func Formats() []string { return []string{"text", "json", "line", "html", "prometheus"} }

// Write prints a settled report in one of the Formats.
func Write(w io.Writer, report *probe.Report, format string, colour bool) error {
	if format == "json" {
		encoded, err := toJSON(report)
		if err != nil {
			return fmt.Errorf("encoding the report: %w", err)
		}
		_, err = w.Write(encoded)
		return err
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
		return err
	case "html":
		return webpage.Write(w, &safe)
	case "prometheus":
		return metrics.Write(w, &safe)
	default:
		_, err = io.WriteString(w, terminal.Report(&safe, colour))
		return err
	}
}

// RuleList prints a line for each rule.
func RuleList(w io.Writer, all []rules.Rule, colour bool) error {
	_, err := io.WriteString(w, terminal.Sections(document.RuleList(all), colour))
	return err
}

// RuleTexts prints the whole text of each rule.
func RuleTexts(w io.Writer, chosen []rules.Rule, colour bool) error {
	_, err := io.WriteString(w, terminal.Sections(document.RuleTexts(chosen), colour))
	return err
}

// toJSON also escapes the control characters that JSON allows bare, since people read it in terminals.
func toJSON(report *probe.Report) ([]byte, error) {
	var plain, escaped bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(report); err != nil {
		return nil, err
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
	return escaped.Bytes(), nil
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
