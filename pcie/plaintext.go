package pcie

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"strings"
	"sync"
	"unicode/utf16"
)

var (
	terminalCodes = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(\a|\x1b\\)`)
	})
	// What editors, mail and web pages put in place of line ends, spaces and minus signs.
	substitutes = strings.NewReplacer(
		"\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "",
		"\u00a0", " ", "\u202f", " ", "\u2212", "-", "\u2013", "-", "\u2011", "-",
	)
)

// plainText undoes what happens to a command's output on its way through terminals and tickets.
func plainText(data []byte) string {
	text := decodeUTF16(data)
	if strings.Contains(text, "\x1b") {
		text = terminalCodes().ReplaceAllString(text, "")
	}
	for i := range len(text) {
		if text[i] == '\r' || text[i] >= 0x80 {
			return substitutes.Replace(text)
		}
	}
	return text
}

// decodeUTF16 converts what PowerShell's > writes, and leaves other text alone.
func decodeUTF16(data []byte) string {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) > 3 && data[0] != 0 && data[1] == 0 && data[3] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) > 3 && data[1] != 0 && data[0] == 0 && data[2] == 0:
		order = binary.BigEndian
	default:
		return string(data)
	}
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}
