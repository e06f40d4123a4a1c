// Package savedfile tells the kinds of file that fabricprobe writes apart, for one given to the wrong command.
package savedfile

import (
	"errors"
	"regexp"
)

// HeadBytes covers the fields that each kind starts with.
const HeadBytes = 512

// Kind is one kind of file.
type Kind struct {
	head *regexp.Regexp
	// is says what it is and what reads it, and made how to get one.
	is, made string
}

// The kinds that a command reads.
var (
	Snapshot = &Kind{
		regexp.MustCompile(`^\{\s*"fabricprobe_snapshot":`),
		"a snapshot, which `fabricprobe node --from` judges", "a snapshot is written by `fabricprobe node --save FILE`",
	}
	Trace = &Kind{
		regexp.MustCompile(`^\{"format":"fabricprobe-bind-trace"`),
		"a binding trace, which `fabricprobe bind --from` judges", "a trace is written by `fabricprobe bind --save FILE`",
	}
	Report = &Kind{
		regexp.MustCompile(`(?s)^\{.*"verdict":`),
		"a report, which `fabricprobe report` prints", "a report is saved with `--json -o FILE`",
	}
)

var textReport = &Kind{head: regexp.MustCompile(`^(PASS|INCOMPLETE|WARN|FAIL)  [a-z]+[ :]`), is: "a report as text, which no command reads"}

// Refuse returns an error if content starts as one of our kinds other than the wanted one.
func Refuse(content []byte, wanted *Kind) error {
	head := content[:min(len(content), HeadBytes)]
	for _, kind := range []*Kind{Snapshot, Trace, Report, textReport} {
		if !wanted.head.Match(head) && kind.head.Match(head) {
			return errors.New("this is " + kind.is + "; " + wanted.made)
		}
	}
	return nil
}
