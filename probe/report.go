package probe

import (
	"cmp"
	"slices"
	"time"
)

// Schema is the version of the report format.
const Schema = 1

// Verdict sums up a report.
type Verdict string

// A report's verdict is the first of these that applies.
const (
	VerdictFail       Verdict = "fail"
	VerdictWarn       Verdict = "warn"
	VerdictIncomplete Verdict = "incomplete"
	VerdictPass       Verdict = "pass"
)

// Report is the result of one command.
type Report struct {
	Schema  int     `json:"schema"`
	Command string  `json:"command"`
	Verdict Verdict `json:"verdict"`
	// Host is the node that was inspected, or the caller of a test. It is empty where the source does not say.
	Host string    `json:"host,omitempty"`
	Time time.Time `json:"time,omitzero"`
	// Version is the fabricprobe build that wrote the report.
	Version   string      `json:"version,omitempty"`
	Findings  []Finding   `json:"findings"`
	Unchecked []Unchecked `json:"unchecked"`
	// Ignored holds the findings that the user accepted. They do not count towards the verdict.
	Ignored []Finding `json:"ignored,omitempty"`
	// Notes say what was picked or assumed.
	Notes []string `json:"notes,omitempty"`

	Inventory
	Topology
	Fabric
	Allocation
	Binding
	GPUTests
	Environment
	PortUsage
	Diagnosis
}

// NewReport starts the report of a command.
func NewReport(command, host string) *Report {
	return &Report{Schema: Schema, Command: command, Host: host, Time: time.Now().UTC().Truncate(time.Second)}
}

// Settle puts the worst findings first and works out the verdict. Call it after any change.
func (r *Report) Settle() {
	r.Findings, r.Unchecked = neverNil(r.Findings), neverNil(r.Unchecked)
	for i := range r.Findings {
		f := &r.Findings[i]
		f.Host = cmp.Or(f.Host, r.Host)
		f.Subjects, f.Evidence, f.Fix = neverNil(f.Subjects), neverNil(f.Evidence), neverNil(f.Fix)
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return b.Severity.rank() - a.Severity.rank() })
	switch {
	case r.Count(Fail) > 0:
		r.Verdict = VerdictFail
	case r.Count(Warn) > 0:
		r.Verdict = VerdictWarn
	case len(r.Unchecked) > 0:
		r.Verdict = VerdictIncomplete
	default:
		r.Verdict = VerdictPass
	}
}

// Count returns how many findings have that severity.
func (r *Report) Count(severity Severity) int {
	n := 0
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// neverNil keeps a list from turning into null in JSON.
func neverNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
