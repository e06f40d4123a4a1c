// Package encoded writes a file again in the forms in which users hand it in.
package encoded

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
	"unicode/utf16"
)

// Gzip returns the data compressed.
func Gzip(tb testing.TB, data []byte) []byte {
	tb.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := writer.Write(data); err != nil {
		tb.Fatal(err)
	}
	if err := writer.Close(); err != nil {
		tb.Fatal(err)
	}
	return packed.Bytes()
}

// UTF16 returns the text as PowerShell's > writes it: with a byte order mark and CRLF.
func UTF16(text []byte) []byte {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(string(text), "\n", "\r\n"))) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	return wide
}

// Forms returns, by name, the forms of a text that must read as the text does.
func Forms(tb testing.TB, text []byte) map[string][]byte {
	tb.Helper()
	return map[string][]byte{
		"plain": text, "with a BOM": append([]byte("\ufeff"), text...), "UTF-16": UTF16(text),
		"gzip": Gzip(tb, text), "UTF-16 in gzip": Gzip(tb, UTF16(text)),
	}
}
