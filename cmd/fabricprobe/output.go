package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/cmd/fabricprobe/internal/site"
	"fabricprobe/internal/atomicfile"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

// outputFlags are those of every command that ends in a report.
type outputFlags struct {
	format          string
	json            bool
	path            string
	failOn          string
	ignoreArgs      []string
	configPath      string
	terminationPath string

	// These are filled in before the command runs.
	site    site.File
	ignores []probe.Ignore
}

// withReport gives cmd the output flags. Before it runs, they are checked, the site file is read, and blanks are refused.
func (a *app) withReport(cmd *cobra.Command, own notBlank) *cobra.Command {
	o, flags := &a.output, cmd.Flags()
	addChoiceFlag(cmd, &o.format, "format", "how to print the report", render.Formats()...)
	flags.BoolVar(&o.json, "json", false, "short for --format json")
	flags.StringVarP(&o.path, "output", "o", "", "write the report to `FILE`; %h stands for the host name")
	addChoiceFlag(cmd, &o.failOn, "fail-on", "the mildest verdict that gives exit status 1",
		string(probe.VerdictFail), string(probe.VerdictWarn), string(probe.VerdictIncomplete))
	flags.StringSliceVar(&o.ignoreArgs, "ignore", nil, "accept a known finding, given as `RULE[:SUBJECT]`")
	flags.StringVar(&o.configPath, "config", "", "the site `FILE` (default "+site.DefaultPath+")")
	flags.StringVar(&o.terminationPath, "termination-log", "", "add the report's one line to `FILE`, such as /dev/termination-log")
	for _, name := range []string{"format", "json", "output", "fail-on", "ignore", "config", "termination-log"} {
		cobra.CheckErr(flags.SetAnnotation(name, reportFlag, []string{}))
	}
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("ignore", completeRule))
	cmd.PreRunE = func(*cobra.Command, []string) error { return cmp.Or(o.prepare(flags), own.check(cmd)) }
	return cmd
}

func (o *outputFlags) prepare(flags *pflag.FlagSet) (err error) {
	if o.json {
		if flags.Changed("format") && o.format != "json" {
			return fmt.Errorf("--json and --format %s contradict each other", o.format)
		}
		o.format = "json"
	}
	o.site, err = site.Load(o.configPath)
	if err != nil {
		return err
	}
	if fabric := flags.Lookup("fabric"); fabric != nil && !fabric.Changed {
		cobra.CheckErr(fabric.Value.(pflag.SliceValue).Replace(o.site.Fabric))
	}
	fromSite, err := parseIgnores(o.site.Ignore)
	if err != nil {
		return fmt.Errorf("site file %s: ignore: %w", cmp.Or(o.configPath, site.DefaultPath), err)
	}
	fromFlags, err := parseIgnores(o.ignoreArgs)
	if err != nil {
		return fmt.Errorf("--ignore: %w", err)
	}
	o.ignores = slices.Concat(fromSite, fromFlags)
	if o.path == "" || o.path == "-" {
		return nil
	}
	o.path, err = expandHost(o.path)
	if err != nil {
		return err
	}
	return atomicfile.Check(o.path)
}

func parseIgnores(entries []string) ([]probe.Ignore, error) {
	var ignores []probe.Ignore
	for _, entry := range entries {
		name, subject, hasSubject := strings.Cut(strings.TrimSpace(entry), ":")
		if _, ok := rules.Find(name); !ok {
			return nil, unknownRule(name)
		}
		if hasSubject && subject == "" {
			return nil, fmt.Errorf("%q has no subject after the colon", entry)
		}
		ignores = append(ignores, probe.Ignore{Rule: name, Subject: subject})
	}
	return ignores, nil
}

// expandHost replaces %h in a path with this machine's name, and %% with %.
func expandHost(path string) (string, error) {
	host, err := os.Hostname()
	if err != nil {
		return "", fmt.Errorf("the host name for %s: %w", path, err)
	}
	return strings.NewReplacer("%%", "%", "%h", strings.ReplaceAll(host, "/", "_")).Replace(path), nil
}

// emit prints a report to the --output file, or else to stream, and raises the exit status to fit its verdict.
func (a *app) emit(report *probe.Report, stream *os.File) error {
	o := &a.output
	report.Version = cmp.Or(report.Version, buildName())
	report.Ignore(o.ignores)
	if fails(report.Verdict, probe.Verdict(o.failOn)) && a.status == exitOK {
		a.status = exitVerdict
	}
	return errors.Join(o.print(report, stream), writeTermination(o.terminationPath, report))
}

func (o *outputFlags) print(report *probe.Report, stream *os.File) error {
	switch o.path {
	case "":
		return render.Write(stream, report, o.format, wantsColour(stream))
	case "-":
		return render.Write(os.Stdout, report, o.format, wantsColour(os.Stdout))
	}
	var content bytes.Buffer
	if err := render.Write(&content, report, o.format, false); err != nil {
		return err
	}
	if err := atomicfile.Write(o.path, content.Bytes()); err != nil {
		// The result may have taken long to get, so it goes to the screen instead.
		_, printErr := stream.Write(content.Bytes())
		return errors.Join(err, printErr)
	}
	return nil
}

func fails(verdict, bar probe.Verdict) bool {
	worstFirst := []probe.Verdict{probe.VerdictFail, probe.VerdictWarn, probe.VerdictIncomplete, probe.VerdictPass}
	return slices.Index(worstFirst, verdict) <= slices.Index(worstFirst, bar)
}

func isTerminal(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

func wantsColour(f *os.File) bool { return isTerminal(f) && os.Getenv("NO_COLOR") == "" }

// showProgress shows the present step on one line of standard error, if that is a terminal.
func showProgress(step string) {
	const clearLine, usualColumns = "\r\x1b[K", 80
	if !isTerminal(os.Stderr) {
		return
	}
	columns, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || columns < 2 {
		columns = usualColumns
	}
	fmt.Fprintf(os.Stderr, "%s%.*s", clearLine, columns-1, safetext.Terminal(step))
}

func wipeProgress() { showProgress("") }
