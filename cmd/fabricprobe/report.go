package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"fabricprobe/probe"
)

func init() { commands = append(commands, newReportCommand) }

func newReportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report FILE",
		Short: "Print a report that was saved with --json again",
		Long: "Prints a report that was saved with --json, in any format, and works out its verdict and exit\n" +
			"status anew. - is standard input. To judge a snapshot from node --save, use node --from.",
		Example: "  fabricprobe report n1.json\n  fabricprobe report n1.json --format html -o n1.html\n" +
			"  fabricprobe report --format line - < n1.json",
		Args:        cobra.ExactArgs(1),
		Annotations: map[string]string{argumentsAreFiles: ""},
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.report(cmd.Context(), func(context.Context) (*probe.Report, error) { return reportFrom(args[0], probe.ReadReport) })
		},
	}
	return a.withReport(cmd, nil)
}

// reportFrom makes a report of a file, or of standard input if path is "-".
func reportFrom(path string, read func(io.Reader) (*probe.Report, error)) (report *probe.Report, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	report, err = read(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return report, nil
}
