// Package decode is the one place where bytes become text.
package decode

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge is text that is over its limit, before or after decoding.
var ErrTooLarge = errors.New("the text is too large")

// Text drops a byte order mark, and converts the UTF-16 that one announces, as PowerShell's > writes.
// Other bytes pass as they are.
func Text(from io.Reader) io.Reader { return transform.NewReader(from, decoder()) }

// String is Text for bytes that are at hand. It copies them once, and keeps no hold on them.
func String(data []byte) string {
	text, _, _ := transform.String(decoder(), string(data)) // What is not valid is replaced.
	return text
}

func decoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// ReadAll reads all the text of a stream. size is the stream's length, or 0 if that is unknown.
// It serves to refuse at once, and to allocate once.
func ReadAll(from io.Reader, size, limit int64) (text []byte, err error) {
	if size > limit {
		return nil, ErrTooLarge
	}
	encoded := &io.LimitedReader{R: from, N: limit + 1}
	decoded := io.LimitReader(Text(encoded), limit+1)
	if size == 0 {
		text, err = io.ReadAll(decoded)
	} else {
		buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		_, err = buffer.ReadFrom(decoded)
		text = buffer.Bytes()
	}
	if encoded.N == 0 || int64(len(text)) > limit {
		return nil, ErrTooLarge
	}
	return text, err
}
