package judge

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/rules"
)

const maxEvidence = 6

// fault is one kind of trouble with one cause. Members with the same fault share a finding,
// so that 128 ranks with the same library make one and not 128.
type fault struct {
	rule     rules.Rule
	severity probe.Severity
	// summary has {who} where the members' names go.
	summary string
	fix     []string
}

type finding struct {
	fault
	members  []*member
	evidence []string
	// remarks follow the evidence, however long that is.
	remarks []string
}

// blame adds members to the fault's finding.
func (j *judge) blame(with fault, members ...*member) *finding {
	i := slices.IndexFunc(j.findings, func(f *finding) bool {
		return f.rule.Name == with.rule.Name && f.severity == with.severity && f.summary == with.summary
	})
	if i < 0 {
		i = len(j.findings)
		j.findings = append(j.findings, &finding{fault: with})
	}
	f := j.findings[i]
	for _, m := range members {
		m.faulty = m.faulty || with.severity != probe.Info
		if !slices.Contains(f.members, m) {
			f.members = append(f.members, m)
		}
	}
	return f
}

// blameChange adds a member to the fault's finding, with a change as the evidence.
func (j *judge) blameChange(with fault, m *member, c *history.Change) *finding {
	f := j.blame(with, m)
	if !slices.Contains(m.blamed, c) {
		m.blamed = append(m.blamed, c)
	}
	return f.addf("%s, at %.2f s: %s.", capital(m.subject()), j.seconds(c.Time), j.describeChange(m, c))
}

func (f *finding) addf(format string, args ...any) *finding {
	if line := fmt.Sprintf(format, args...); !slices.Contains(f.evidence[:min(len(f.evidence), maxEvidence)], line) {
		f.evidence = append(f.evidence, line)
	}
	return f
}

func (f *finding) remark(text string) {
	if !slices.Contains(f.remarks, text) {
		f.remarks = append(f.remarks, text)
	}
}

func (f *finding) finish() probe.Finding {
	slices.SortFunc(f.members, inOrder)
	var subjects []string
	for _, m := range f.members {
		if !slices.Contains(subjects, m.subject()) {
			subjects = append(subjects, m.subject())
		}
	}
	summary := strings.Replace(f.summary, "{who}", names(f.members), 1)
	if strings.HasPrefix(f.summary, "{who}") {
		summary = capital(summary)
	}
	result := f.rule.Finding(f.severity, summary, subjects...)
	result.Evidence = f.evidence
	for _, line := range f.fix {
		// A library's name could hold a line break, and so end the comment that it stands in.
		result.Fix = append(result.Fix, safetext.Terminal(line))
	}
	if len(f.evidence) > maxEvidence {
		result.Evidence = f.evidence[:maxEvidence]
		result.Evidence[maxEvidence-1] = fmt.Sprintf("%d more like these.", len(f.evidence)-maxEvidence+1)
	}
	result.Evidence = append(result.Evidence, f.remarks...)
	return result
}

// names returns "rank 3", "ranks 0 and 1" or "12 ranks".
func names(members []*member) string {
	noun := "ranks"
	if members[0].Rank == nil {
		noun = "processes"
	}
	var numbers []string
	for _, m := range members {
		if _, number, _ := strings.Cut(m.subject(), " "); len(numbers) <= 4 && !slices.Contains(numbers, number) {
			numbers = append(numbers, number)
		}
	}
	switch last := len(numbers) - 1; {
	case last == 0:
		return members[0].subject()
	case last < 4:
		return noun + " " + strings.Join(numbers[:last], ", ") + " and " + numbers[last]
	}
	return fmt.Sprintf("%d %s", len(members), noun)
}

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
