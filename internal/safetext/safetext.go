// Package safetext keeps text from outside (device names, host names, a peer's words) from acting
// on a terminal or a shell.
package safetext

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"al.essio.dev/pkg/shellescape"
)

// Terminal returns s on one line, with control characters, direction marks and invalid bytes spelt as Go escapes.
func Terminal(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// Shell returns s as one word of a printed command.
func Shell(s string) string {
	word := shellescape.Quote(Terminal(s))
	// zsh takes =name for the path of a program, in an assignment too. NCCL's lists start that way.
	if strings.HasPrefix(word, "=") {
		return "'" + word + "'"
	}
	return word
}
