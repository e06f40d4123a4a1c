package render

import (
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// sections holds a printer for each part that a command adds to the report. Each printer's file
// adds its own, which prints nothing when the report lacks that part.
var sections []func(*page, *probe.Report)

// subjectsShown bounds a list of subjects in text. JSON has them all.
const subjectsShown = 16

func printReport(p *page, r *probe.Report) {
	title := strings.TrimSpace(r.Command + " " + r.Host)
	p.wrap(p.graded(string(r.Verdict), strings.ToUpper(string(r.Verdict)))+"  ", title+": "+tally(r))
	for _, f := range r.Findings {
		printFinding(p, r, f)
	}
	for _, section := range sections {
		section(p, r)
	}
	printUnchecked(p, r)
	if len(r.Ignored) > 0 {
		p.heading("Ignored")
		for _, f := range r.Ignored {
			p.wrap("  - ", f.Rule+": "+f.Summary)
		}
	}
	if len(r.Notes) > 0 {
		p.heading("Notes")
		for _, note := range r.Notes {
			p.wrap("  - ", note)
		}
	}
	// What is to be pasted comes last, where the terminal leaves it in view.
	printSettings(p, r.Settings)
	printBadNodes(p, r)
}

// graded colours text after a verdict or a severity.
func (p *page) graded(grade, text string) string {
	switch grade {
	case string(probe.Fail):
		return p.bad(text)
	case string(probe.Warn):
		return p.warn(text)
	case string(probe.VerdictPass):
		return p.good(text)
	default:
		return p.note(text)
	}
}

func tally(r *probe.Report) string {
	var parts []string
	for _, kind := range []struct {
		count int
		noun  string
	}{{r.Count(probe.Fail), "failure"}, {r.Count(probe.Warn), "warning"}, {r.Count(probe.Info), "remark"}} {
		if kind.count > 0 {
			parts = append(parts, prose.Count(kind.count, kind.noun))
		}
	}
	if len(parts) == 0 {
		parts = []string{"no findings"}
	}
	if n := len(uncheckedRules(r.Unchecked)); n > 0 {
		parts = append(parts, prose.Count(n, "rule")+" not checked")
	}
	return strings.Join(parts, ", ")
}

func printFinding(p *page, r *probe.Report, f probe.Finding) {
	const indent = "      "
	about := shortList(f.Subjects)
	if f.Host != r.Host && f.Host != "" {
		about += " on " + f.Host
	}
	p.linef("")
	p.wrap(p.graded(string(f.Severity), string(f.Severity))+"  ", p.bold(f.Rule)+"  "+strings.TrimSpace(about))
	p.wrap(indent, f.Summary)
	for _, evidence := range f.Evidence {
		p.wrap(indent+"- ", evidence)
	}
	if len(f.Fix) > 0 {
		p.linef("%s%s", indent, p.bold("Fix:"))
	}
	for _, line := range f.Fix {
		if advice, ok := strings.CutPrefix(line, "# "); ok {
			p.wrapUnder(indent+"  # ", indent+"  # ", advice)
		} else {
			p.linef("%s  %s", indent, p.note(line)) // A wrapped command could not be pasted.
		}
	}
}

// printUnchecked groups by reason, since one cause (not root, no driver) usually stops many rules.
func printUnchecked(p *page, r *probe.Report) {
	if len(r.Unchecked) == 0 {
		return
	}
	p.heading("Not checked")
	var reasons []string
	groups := map[string][]probe.Unchecked{}
	for _, u := range r.Unchecked {
		reason := u.Reason
		if u.Host != r.Host && u.Host != "" {
			reason = u.Host + ": " + reason
		}
		if groups[reason] == nil {
			reasons = append(reasons, reason)
		}
		groups[reason] = append(groups[reason], u)
	}
	for _, reason := range reasons {
		what := strings.Join(uncheckedRules(groups[reason]), ", ")
		var subjects []string
		for _, u := range groups[reason] {
			subjects = append(subjects, u.Subjects...)
		}
		if len(subjects) > 0 {
			what += " for " + shortList(sortedOnce(subjects))
		}
		p.wrap("  - ", reason)
		p.wrap("    ", p.dim("("+what+")"))
	}
}

func uncheckedRules(unchecked []probe.Unchecked) []string {
	names := make([]string, len(unchecked))
	for i, u := range unchecked {
		names[i] = u.Rule
	}
	return sortedOnce(names)
}

func sortedOnce(list []string) []string {
	slices.Sort(list)
	return slices.Compact(list)
}

func shortList(items []string) string {
	if len(items) <= subjectsShown {
		return strings.Join(items, ", ")
	}
	return strings.Join(items[:subjectsShown], ", ") + " and " + prose.Count(len(items)-subjectsShown, "other")
}
