package binding_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/binding"
)

// sample returns a trace that the first version of the format recorded of a real MPICH job.
func sample(tb testing.TB) string {
	tb.Helper()
	text, err := os.ReadFile("testdata/lost-binding-v1.trace")
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

func replay(t *testing.T, text string, options binding.Options) (*probe.Report, error) {
	t.Helper()
	return binding.Replay(t.Context(), strings.NewReader(text), options)
}

func TestReplay(t *testing.T) {
	whole := sample(t)
	swapped, err := binding.ParseExpect("user:1,0")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		text, want string
		options    binding.Options
	}{
		"as saved":          {text: whole, want: "fail overridden rank 1"},
		"with CRLF":         {text: strings.ReplaceAll(whole, "\n", "\r\n\r\n"), want: "fail overridden rank 1"},
		"cut short":         {text: whole[:len(whole)-10], want: "fail overridden rank 1; incomplete"},
		"only a header":     {text: whole[:strings.IndexByte(whole, '\n')], want: "incomplete"},
		"with expectations": {whole, "fail overridden rank 1; fail unexpected rank 0,rank 1", binding.Options{Expect: swapped}},
	} {
		if report, err := replay(t, c.text, c.options); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := verdictOf(report); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestBadTracesNameTheirFault(t *testing.T) {
	header, events, _ := strings.Cut(sample(t), "\n")
	for want, text := range map[string]string{
		"not a trace":          `{"format": "another"}`,
		"this is a report":     `{"schema": 1, "verdict": "pass"}`,
		"use a newer":          strings.Replace(header, `"version":1`, `"version":2,"mode":7`, 1),
		"lacks the online":     `{"format":"fabricprobe-bind-trace","version":1}`,
		"line 2 is damaged":    header + "\n{]\n" + events,
		"line 2 is no event":   header + "\n{}\n",
		"is not a CPU number":  header + "\n" + `{"kind":"exit","mask":"0-99999"}` + "\n",
		"longer than the 1 Mi": header + "\n" + strings.Repeat("x", 2<<20),
	} {
		if _, err := replay(t, text, binding.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestParseExpect(t *testing.T) {
	for spec, want := range map[string]string{"0-15,16-31": "[0-15 16-31]", "user:0+2,1+4-5": "[0,2 1,4-5]", "3": "[3]"} {
		if sets, err := binding.ParseExpect(spec); err != nil || fmt.Sprint(sets) != want {
			t.Errorf("%q gave %v, %v", spec, sets, err)
		}
	}
}

func TestTheTracerTakesNothingButItsProtocol(t *testing.T) {
	t.Setenv("SUDO_UID", "0")
	for _, input := range []string{"/etc/shadow\n", strings.Repeat(" ", 1<<20)} {
		var out bytes.Buffer
		if err := binding.ServeTracer(strings.NewReader(input), &out); err == nil || out.Len() > 0 {
			t.Errorf("%.20q gave %v and %q", input, err, &out)
		}
	}
	// Either would show every user's processes.
	for _, id := range []string{"", "4294967295"} {
		t.Setenv("SUDO_UID", id)
		if err := binding.ServeTracer(strings.NewReader(""), nil); err == nil {
			t.Errorf("the user ID %q was accepted", id)
		}
	}
}

func TestAWatchNumbersItsJobs(t *testing.T) {
	report, err := replay(t, strings.Replace(sample(t), `"mode":"command"`, `"mode":"watch"`, 1), binding.Options{})
	if err != nil || verdictOf(report) != "fail overridden rank 1" {
		t.Fatalf("%v, %+v", err, report)
	}
	evidence := strings.Join(report.Findings[0].Evidence, "\n")
	if report.Ranks[0].Job != 1 || !strings.Contains(evidence, "This was job 1") || !strings.Contains(report.Notes[0], "1 job") {
		t.Errorf("%+v", report)
	}
}

// verdictOf lists a report's findings as "severity rule subjects", then "incomplete" if a rule is unchecked.
func verdictOf(report *probe.Report) string {
	var lines []string
	for _, f := range report.Findings {
		lines = append(lines, fmt.Sprintf("%s %s %s", f.Severity, strings.TrimPrefix(f.Rule, "bind."), strings.Join(f.Subjects, ",")))
	}
	slices.Sort(lines)
	if len(report.Unchecked) > 0 {
		lines = append(lines, "incomplete")
	}
	return strings.Join(lines, "; ")
}
