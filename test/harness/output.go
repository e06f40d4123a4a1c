package harness

import (
	"regexp"
	"strings"
	"testing"

	"fabricprobe/probe"
)

// Report reads standard output as a JSON report, and fails the test if it is none.
func (r Result) Report(tb testing.TB) *probe.Report {
	tb.Helper()
	report, err := probe.ReadReport(strings.NewReader(r.Stdout))
	if err != nil {
		tb.Fatalf("%v\n%v", err, r)
	}
	return report
}

// ListedCommands returns the commands in what `fabricprobe --help` printed.
func ListedCommands(help string) (commands []string) {
	for _, match := range regexp.MustCompile(`(?m)^  ([a-z]+)  `).FindAllStringSubmatch(help, -1) {
		commands = append(commands, match[1])
	}
	return commands
}
