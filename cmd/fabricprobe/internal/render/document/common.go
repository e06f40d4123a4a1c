package document

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

var bullet = left("", "- ").terminalOnly()

// Tally sums up a report, as in "2 failures, 1 rule not checked".
func Tally(r *probe.Report) string {
	count := func(severity probe.Severity, noun string) string {
		return when(r.Count(severity) > 0, prose.Count(r.Count(severity), noun))
	}
	found := joinNonEmpty(", ", count(probe.Fail, "failure"), count(probe.Warn, "warning"), count(probe.Info, "remark"))
	return joinNonEmpty(", ", cmp.Or(found, "no findings"), when(len(r.Unchecked) > 0, UncheckedTally(r)))
}

// UncheckedTally returns such as "2 rules not checked".
func UncheckedTally(r *probe.Report) string {
	return prose.Count(len(uncheckedRules(r.Unchecked)), "rule") + " not checked"
}

func uncheckedRules(unchecked []probe.Unchecked) []string {
	return distinct(lists.Map(unchecked, func(u probe.Unchecked) string { return u.Rule }))
}

// unchecked groups by reason, since one cause (not root, no driver) usually stops many rules.
func (b *builder) unchecked(r *probe.Report) {
	reason := func(u probe.Unchecked) string { return when(u.Host != r.Host && u.Host != "", u.Host+": ") + u.Reason }
	b.tableSection("Not checked", "Not checked", Labelled, lists.Map(lists.GroupBy(r.Unchecked, reason), func(group []probe.Unchecked) row {
		subjects := slices.Concat(lists.Map(group, func(u probe.Unchecked) []string { return u.Subjects })...)
		what := strings.Join(uncheckedRules(group), ", ")
		what += when(len(subjects) > 0, " for "+b.medium.List(distinct(subjects)))
		return row{bullet, left("Reason", reason(group[0])), left("Rules", toned(Faint, "("+what+")"))}
	}))
}

func (b *builder) ignored(r *probe.Report) {
	b.tableSection("Ignored", "Ignored", Labelled, lists.Map(r.Ignored, func(f probe.Finding) row {
		return row{
			bullet, left("Finding", f.Rule+": "+f.Summary),
			left("Node", when(f.Host != r.Host, f.Host)).pageOnly(), left("Parts", b.medium.List(f.Subjects)).pageOnly(),
		}
	}))
}

func (b *builder) notes(r *probe.Report) {
	b.tableSection("Notes", "Notes", Labelled, lists.Map(r.Notes, func(note string) row { return row{bullet, left("", note)} }))
}

// RuleList has a line for each rule.
func RuleList(all []rules.Rule) []Section {
	b := &builder{medium: Terminal}
	b.section("", "")
	b.table(Grid, lists.Map(all, func(rule rules.Rule) row {
		return row{left("rule", toned(Strong, rule.Name)), left("fires when", rule.Title)}
	}))
	return b.sections
}

// RuleTexts has the whole text of each rule.
func RuleTexts(chosen []rules.Rule) []Section {
	b := &builder{medium: Terminal}
	for _, rule := range chosen {
		b.section("", "").Heading = joined(toned(Strong, rule.Name), cell(": "+rule.Title))
		b.table(Labelled, []row{labelled("Checks  ", rule.Checks), labelled("Why     ", rule.Why), labelled("Fix     ", rule.Fix)})
	}
	return b.sections
}

func labelled[T content](label T, text string) row { return row{left("", label), left("", text)} }
