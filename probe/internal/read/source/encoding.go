package source

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
)

func isUTF16(text []byte) bool {
	return bytes.HasPrefix(text, []byte("\xff\xfe")) || bytes.HasPrefix(text, []byte("\xfe\xff"))
}

// toUTF8 drops a byte order mark, and converts the UTF-16 that PowerShell's > writes.
func toUTF8(text []byte) []byte {
	if !isUTF16(text) {
		return bytes.TrimPrefix(text, []byte("\ufeff"))
	}
	var order binary.ByteOrder = binary.BigEndian
	if text[0] == 0xff {
		order = binary.LittleEndian
	}
	units := make([]uint16, 0, len(text)/2)
	for i := 2; i+1 < len(text); i += 2 {
		units = append(units, order.Uint16(text[i:]))
	}
	return []byte(string(utf16.Decode(units)))
}
