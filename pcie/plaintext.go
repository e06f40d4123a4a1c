package pcie

import (
	"bytes"
	"io"
	"regexp"
	"strings"
	"sync"

	"fabricprobe/internal/decode"
)

var (
	terminalCodes = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(\a|\x1b\\)`)
	})
	// What editors, mail and web pages put in place of line ends, spaces and minus signs, or unseen within the text.
	substitutes = strings.NewReplacer(
		"\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "",
		"\u00a0", " ", "\u202f", " ", "\u2212", "-", "\u2013", "-", "\u2011", "-",
	)
)

// plainText undoes what happens to a command's output on its way through terminals and tickets.
func plainText(data []byte) string {
	var decoded strings.Builder
	decoded.Grow(len(data))
	_, _ = io.Copy(&decoded, decode.Text(bytes.NewReader(data))) // neither end can fail
	text := decoded.String()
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
