package kernlog

import (
	"fmt"
	"strings"
)

// Cite returns a sentence of evidence: when a line was logged, what it said, and where it stands.
func (m Moment) Cite(words string) string {
	text := strings.TrimSpace("The kernel logged "+m.String()) + ": " + strings.TrimRight(words, ". ")
	if m.Source != "" && m.Line > 0 {
		text += fmt.Sprintf(" (%s:%d)", m.Source, m.Line)
	}
	return text + "."
}

// Evidence cites an event's first line, and says how often it came again and what ended it.
func (e Event) Evidence() string {
	text := e.First.Cite(e.Detail)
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
	case WasReset:
		return "The device has been reset since."
	}
	return "It has recovered since."
}
