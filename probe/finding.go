// Package probe holds what every fabricprobe command produces: a Report of findings.
//
// The JSON form of these types is the output of --json. Fields are only ever added.
package probe

// Severity says how much a finding matters.
type Severity string

// The severities, from least to most serious.
const (
	Info Severity = "info"
	Warn Severity = "warn"
	Fail Severity = "fail"
)

func (s Severity) rank() int {
	switch s {
	case Fail:
		return 2
	case Warn:
		return 1
	default:
		return 0
	}
}

// Finding is one thing that a rule found.
type Finding struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	// Host is the node that the finding is about. Report.Settle fills in the report's own.
	Host string `json:"host"`
	// Pod is the Kubernetes pod from which Host was seen, as NAMESPACE/NAME or NAME.
	Pod string `json:"pod,omitempty"`
	// Subjects are the parts to blame: full PCI addresses, ports (mlx5_0:1), variable names or "rank N".
	Subjects []string `json:"subjects"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence"`
	// Fix can be pasted into a shell whole: each line is a command, or advice that starts with "# ".
	Fix []string `json:"fix"`
}

// Unchecked is a rule that had something to judge and could not judge it.
type Unchecked struct {
	Rule     string   `json:"rule"`
	Reason   string   `json:"reason"`
	Host     string   `json:"host,omitempty"`
	Subjects []string `json:"subjects,omitempty"`
}
