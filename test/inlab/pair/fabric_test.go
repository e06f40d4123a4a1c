//go:build lab || soak

// Package pair_test runs the pair test between two guests: real kernels, libibverbs and RoCE packets.
package pair_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

const (
	token    = "FABRICPROBE_TOKEN=a-secret-that-is-long-enough-to-be-taken "
	railMbps = 20
	// withoutIPCLock makes the limit bind root too.
	withoutIPCLock = "prlimit --memlock=%d setpriv --bounding-set -ipc_lock "
)

// fabric is one test's view of two guests, with a server on n2.
type fabric struct {
	*lab.Lab
	t *testing.T
	// port is empty for the server that the tests share, and else a colon and a number.
	port string
	// flags go to every caller.
	flags string
	// took is how long the last caller ran.
	took time.Duration
}

// boot starts the guests, and the server that the tests share.
func boot(t *testing.T) *lab.Lab {
	t.Helper()
	l := lab.Boot(t, lab.Options{})
	l.Node(2).Start(t, token+"exec fabricprobe serve").WaitOutput(t, "fabricprobe pair n2")
	return l
}

// serve gives the test a server of its own.
func (f *fabric) serve(prefix string) *lab.Job {
	f.t.Helper()
	f.port = ":7000"
	server := f.Node(2).Start(f.t, token+"exec "+prefix+"fabricprobe serve --listen "+f.port)
	server.WaitOutput(f.t, "fabricprobe pair n2")
	return server
}

// start runs a caller, and returns a function that waits for its report.
func (f *fabric) start(flags string) func() *probe.Report {
	f.t.Helper()
	began := time.Now()
	caller := f.Node(1).Start(f.t, token+"exec fabricprobe pair n2"+f.port+" --json "+f.flags+" "+flags)
	return func() *probe.Report {
		f.t.Helper()
		result := caller.Wait(f.t, lab.DefaultTimeout)
		f.took = time.Since(began)
		return f.report(result)
	}
}

func (f *fabric) pair(flags string) *probe.Report {
	f.t.Helper()
	return f.start(flags)()
}

func (f *fabric) report(result harness.Result) *probe.Report {
	f.t.Helper()
	report := result.Report(f.t)
	if failed := report.Verdict == probe.VerdictFail; failed != (result.Status == 1) {
		f.t.Errorf("the verdict is %s: %v", report.Verdict, result)
	}
	return report
}

// plant runs a script now, and another when the test ends.
func (f *fabric) plant(node int, fault, undo string) {
	f.t.Helper()
	f.Node(node).MustRun(f.t, fault)
	f.t.Cleanup(func() { f.Node(node).MustRun(f.t, undo) })
}

// wantFindings holds the findings against "severity rule subject,subject" lines. That the rails
// cannot cross, which is how the lab is built, counts only where a test lists it.
func (f *fabric) wantFindings(report *probe.Report, want ...string) {
	f.t.Helper()
	var got []string
	for _, finding := range report.Findings {
		line := fmt.Sprintf("%s %s %s", finding.Severity, finding.Rule, strings.Join(finding.Subjects, ","))
		if finding.Severity == probe.Info && !slices.Contains(want, line) {
			continue
		}
		got = append(got, line)
		if len(finding.Fix) == 0 {
			f.t.Errorf("%s has no fix", finding.Rule)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Fatalf("findings (-want +got):\n%s\n%s", diff, f.text(report))
	}
}

// text prints a report as the operator would see it.
func (f *fabric) text(report *probe.Report) string {
	document, err := json.Marshal(report)
	if err != nil {
		f.t.Fatal(err)
	}
	return harness.Command{Args: []string{"report", "-"}, Stdin: string(document)}.Run(f.t).Stdout
}

func (f *fabric) wantText(report *probe.Report, phrases ...string) {
	f.t.Helper()
	text := f.text(report)
	flowed := strings.Join(strings.Fields(strings.ReplaceAll(text, "  # ", "")), " ")
	for _, phrase := range phrases {
		if !strings.Contains(flowed, phrase) {
			f.t.Errorf("the report does not say %q", phrase)
		}
	}
	f.t.Log("\n" + text)
}

func (f *fabric) wantRails(report *probe.Report, want ...string) {
	f.t.Helper()
	var got []string
	for _, link := range report.Links {
		if link.Rail != nil {
			got = append(got, fmt.Sprintf("%s-%s %s", link.Local.Device, link.Remote.Device, link.Status))
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Errorf("rails (-want +got):\n%s", diff)
	}
}

func (f *fabric) wantMeasured(link probe.Link) {
	f.t.Helper()
	if len(link.Bandwidth) == 0 || !link.Bandwidth[0].Verified || link.Bandwidth[0].Gbps <= 0 {
		f.t.Errorf("want a verified reading: %+v", link)
	}
}
