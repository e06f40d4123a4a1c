package check

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// LinkFinding is what a check of a pair test found on one link or port. Until MergeLinks has named
// the places, its summary is only the end of a sentence.
type LinkFinding struct {
	Finding
	// GPUOnly is set when the fabric is not at fault.
	GPUOnly bool
}

// Between starts a finding whose cause lies somewhere on a link.
func (r Rule) Between(t *pairrun.Trial, severity probe.Severity) *LinkFinding {
	f := &LinkFinding{Finding: r.Finding(severity, "", t.PortNames()...)}
	f.Place = t.String()
	return f
}

// AtPort starts a finding whose cause lies at one port.
func (r Rule) AtPort(side pairrun.Side, severity probe.Severity) *LinkFinding {
	f := &LinkFinding{Finding: r.Finding(severity, "", side.Name())}
	f.Host, f.Place = side.End.Host, side.String()
	return f
}

// Is says what is wrong. Findings are one cause if they agree in their host, the kind and the values.
func (f *LinkFinding) Is(kind, format string, values ...any) *LinkFinding {
	f.Key, f.Summary = fmt.Sprintf("%s %q %v", kind, f.Host, values), fmt.Sprintf(format, values...)
	return f
}

// Notef adds a line of evidence.
func (f *LinkFinding) Notef(format string, args ...any) *LinkFinding {
	f.Evidence = append(f.Evidence, fmt.Sprintf(format, args...))
	return f
}

// Advise adds a line of advice to the fix.
func (f *LinkFinding) Advise(format string, args ...any) *LinkFinding {
	return f.Run(prose.Advice(format, args...))
}

// Run adds a command to the fix.
func (f *LinkFinding) Run(command string) *LinkFinding {
	f.Fix = append(f.Fix, command)
	return f
}

// NoteCounters adds each end's events, and the growth of every counter that is no mere count of traffic.
func (f *LinkFinding) NoteCounters(t *pairrun.Trial) *LinkFinding {
	for at, side := range t.Sides {
		if len(t.Events[at]) > 0 {
			f.Notef("%v raised the events %s.", side, prose.List(t.Events[at]))
		}
		const kinds = rdma.Damaged | rdma.Resent | rdma.ResentEarly | rdma.Dropped | rdma.Flap | rdma.Congestion
		if grown := t.Growth(at).Describe(kinds); len(grown) > 0 {
			f.Notef("%v counted %s.", side, strings.Join(slices.Sorted(slices.Values(grown)), ", "))
		}
	}
	return f
}

// MergeLinks words one cause of LinkFindings. The fix is the first link's, which stands as the example.
func MergeLinks(same []Finding) Finding {
	const evidenceShown = 24
	f := same[0]
	f.Subjects, f.Evidence = nil, nil
	var places []string
	for _, one := range same {
		places = lists.AddNew(places, one.Place)
		f.Subjects, f.Evidence = lists.AddNew(f.Subjects, one.Subjects...), lists.AddNew(f.Evidence, one.Evidence...)
	}
	if extra := len(f.Evidence) - evidenceShown; extra > 1 {
		f.Evidence = append(f.Evidence[:evidenceShown], fmt.Sprintf("%d more lines are left out.", extra))
	}
	opening, many := "Between ", "pairs of ports"
	if f.Host != "" {
		opening, many = "On ", "ports of "+f.Host
	}
	if len(places) > 1 {
		f.Place = fmt.Sprintf("%d %s", len(places), many)
	}
	f.Summary = opening + f.Place + ", " + f.Summary + "."
	return f
}

// LinkFault returns a finding that is about one link, as that link's own.
func (f Finding) LinkFault(gpuOnly bool) probe.LinkFault {
	return probe.LinkFault{Rule: f.Rule, Severity: f.Severity, GPUOnly: gpuOnly, Summary: f.Summary, Evidence: f.Evidence}
}
