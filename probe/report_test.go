package probe_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe"
	"fabricprobe/test/encoded"
)

func finding(severity probe.Severity, rule string, subjects ...string) probe.Finding {
	return probe.Finding{Rule: rule, Severity: severity, Subjects: subjects}
}

func ruleNames(findings []probe.Finding) (names string) {
	for _, f := range findings {
		names += f.Rule
	}
	return names
}

func TestVerdictIsTheFirstThatApplies(t *testing.T) {
	findings := []probe.Finding{finding(probe.Info, "a"), finding(probe.Warn, "b"), finding(probe.Fail, "c")}
	unchecked := []probe.Unchecked{{Rule: "d"}}
	for want, report := range map[probe.Verdict]probe.Report{
		probe.VerdictPass:       {Findings: findings[:1], Ignored: findings[1:], Verdict: probe.VerdictFail},
		probe.VerdictIncomplete: {Findings: findings[:1], Unchecked: unchecked},
		probe.VerdictWarn:       {Findings: findings[:2], Unchecked: unchecked},
		probe.VerdictFail:       {Findings: findings, Unchecked: unchecked},
	} {
		report.Findings = append([]probe.Finding(nil), report.Findings...)
		if report.Settle(); report.Verdict != want {
			t.Errorf("got %s, want %s", report.Verdict, want)
		}
	}
}

func TestSettleSortsStablyAndFillsIn(t *testing.T) {
	report := probe.NewReport("diff", "n1")
	report.Findings = []probe.Finding{
		finding(probe.Info, "e"), finding(probe.Warn, "d"), finding(probe.Fail, "b"), finding(probe.Warn, "c"), finding(probe.Fail, "a"),
	}
	report.Findings[2].Host = "n2"
	report.Settle()
	if got := ruleNames(report.Findings) + report.Findings[0].Host + report.Findings[1].Host; got != "badcen2n1" {
		t.Errorf("order and hosts: %s", got)
	}
	if data, err := json.Marshal(report); err != nil || strings.Contains(string(data), "null") {
		t.Errorf("a list is null: %s %v", data, err)
	}
}

func TestIgnore(t *testing.T) {
	type outcome struct {
		Kept, Ignored string
		Unchecked     int
		Verdict       probe.Verdict
	}
	for name, c := range map[string]struct {
		ignores []probe.Ignore
		want    outcome
	}{
		"nothing":             {nil, outcome{"ab", "", 2, probe.VerdictFail}},
		"a whole rule":        {[]probe.Ignore{{Rule: "a"}}, outcome{"b", "a", 1, probe.VerdictWarn}},
		"one subject of two":  {[]probe.Ignore{{"a", "x"}}, outcome{"ab", "", 1, probe.VerdictFail}},
		"both subjects":       {[]probe.Ignore{{"a", "y"}, {"a", "x"}}, outcome{"b", "a", 1, probe.VerdictWarn}},
		"another rule's":      {[]probe.Ignore{{"b", "x"}, {"b", "y"}, {"c", "x"}}, outcome{"ab", "", 2, probe.VerdictFail}},
		"all that was found":  {[]probe.Ignore{{Rule: "a"}, {Rule: "b"}}, outcome{"", "ab", 1, probe.VerdictIncomplete}},
		"and what is unknown": {[]probe.Ignore{{Rule: "a"}, {Rule: "b"}, {Rule: "c"}}, outcome{"", "ab", 0, probe.VerdictPass}},
	} {
		report := probe.Report{
			Findings:  []probe.Finding{finding(probe.Warn, "b"), finding(probe.Fail, "a", "x", "y")},
			Unchecked: []probe.Unchecked{{Rule: "a", Subjects: []string{"x"}}, {Rule: "c"}},
		}
		report.Ignore(c.ignores)
		report.Ignore(c.ignores) // as when a saved report is printed again
		got := outcome{ruleNames(report.Findings), ruleNames(report.Ignored), len(report.Unchecked), report.Verdict}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestReadReportNamesTheCause(t *testing.T) {
	for document, cause := range map[string]string{
		"":                                    "not a report",
		`{"schema": 1, "verdict": "pass"`:     "not a report",
		`{"schema": 1, "verdict": "pass"} {}`: "not a report",
		`{"fabricprobe_snapshot": 1}`:         "node --from",
		`{"schema": 1}`:                       "lacks a schema or a verdict",
		`{"schema": 2, "verdict": "pass", "findings": {}}`: "use a newer fabricprobe",
		`{"schema": 1, "verdict": "pass", "findings": {}}`: "damaged",
	} {
		if _, err := probe.ReadReport(strings.NewReader(document)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: want %q, got %v", document, cause, err)
		}
	}
	if _, err := probe.ReadReport(strings.NewReader(`{"schema": 1, "verdict": "pass", "later": [1]}`)); err != nil {
		t.Errorf("a field of a later release: %v", err)
	}
}

func TestReadReportTakesEveryForm(t *testing.T) {
	for name, data := range encoded.Forms(t, []byte("{\n\"schema\": 1, \"verdict\": \"pass\", \"host\": \"né\"}\n")) {
		if report, err := probe.ReadReport(bytes.NewReader(data)); err != nil || report.Host != "né" {
			t.Errorf("%s: got %+v, %v", name, report, err)
		}
	}
}
