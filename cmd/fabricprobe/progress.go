package main

import (
	"fmt"
	"os"

	"golang.org/x/term"

	"fabricprobe/internal/safetext"
)

// progressLine returns a function that shows the present step on one line of standard error, and
// one that wipes it. Off a terminal, both do nothing.
func progressLine() (show func(string), wipe func()) {
	if !isTerminal(os.Stderr) {
		return func(string) {}, func() {}
	}
	const clearLine, usualColumns = "\r\x1b[K", 80
	show = func(step string) {
		columns, _, err := term.GetSize(int(os.Stderr.Fd()))
		if err != nil || columns < 2 {
			columns = usualColumns
		}
		fmt.Fprintf(os.Stderr, "%s%.*s", clearLine, columns-1, safetext.Terminal(step))
	}
	return show, func() { show("") }
}
