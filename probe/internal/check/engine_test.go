package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
)

var first, second, third = Rule{Name: "a.first"}, Rule{Name: "a.second"}, Rule{Name: "a.third"}

func raising(rules ...Rule) Check[*Pass] {
	return Check[*Pass]{Rules: rules, Run: func(p *Pass) {
		for _, rule := range rules {
			p.Report(rule.Finding(probe.Warn, ""))
		}
	}}
}

func groupOf(checks ...Check[*Pass]) *Group[*Pass] {
	group := &Group[*Pass]{View: func(p *Pass) *Pass { return p }}
	for _, c := range checks {
		group.Add(c)
	}
	return group
}

func outcome(r *Result) string {
	found := lists.Map(r.Findings, func(f Finding) string { return f.Rule })
	skipped := lists.Map(r.Unchecked, func(u probe.Unchecked) string { return fmt.Sprintf("%s?%s%v", u.Rule, u.Reason, u.Subjects) })
	return strings.Join(append(found, skipped...), " ")
}

func TestAMissingNeedIsUncheckedOrDoesNotApply(t *testing.T) {
	unread := &Facts{Node: &facts.Node{PCIUnread: "no bus"}}
	for name, c := range map[string]struct {
		need  Need
		facts *Facts
		want  string
	}{
		"met":             {NeedPart(facts.PartRDMA), unread, "a.first a.second"},
		"unread":          {NeedPart(facts.PartPCI), unread, "a.first?no bus[] a.second?no bus[]"},
		"unread, silent":  {NeedPart(facts.PartPCI).OrSilent(), unread, ""},
		"never asked for": {NeedEarlier, unread, ""},
		"no node":         {NeedPart(facts.PartPCI), &Facts{}, ""},
	} {
		own, whole := raising(first, second), groupOf(raising(first), raising(first, second))
		own.Needs, whole.Needs = []Need{c.need}, []Need{c.need}
		if got := outcome(Run(c.facts, groupOf(own))); got != c.want {
			t.Errorf("%s, as a check's: got %q, want %q", name, got, c.want)
		}
		if got := strings.Replace(outcome(Run(c.facts, whole)), "a.first a.first", "a.first", 1); got != c.want {
			t.Errorf("%s, as a group's: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheViewIsMadeOnceAndOnlyForACheckThatRuns(t *testing.T) {
	views := 0
	group := groupOf(raising(first), raising(second))
	group.View = func(p *Pass) *Pass {
		views++
		return p
	}
	if _, view := group.Judge(Selection{}, &Facts{}); view == nil || views != 1 {
		t.Errorf("made %d views, and returned %v", views, view)
	}
	group.Needs = []Need{NeedNode}
	if _, view := group.Judge(Selection{}, &Facts{}); view != nil || views != 1 {
		t.Errorf("made a view without its facts")
	}
}

func TestChecksRunInOrderWhereTheyApply(t *testing.T) {
	early, late, never := raising(third), raising(second), raising(first)
	early.Order, late.Order, never.Applies = 1, 2, func(*Pass) bool { return false }
	if got := outcome(Run(&Facts{}, groupOf(raising(first), late, never, early))); got != "a.third a.second a.first" {
		t.Errorf("got %q", got)
	}
}

func TestASelectionRunsNoOtherCheck(t *testing.T) {
	unwanted := Check[*Pass]{Rules: Rules{third}, Run: func(*Pass) { t.Error("an unwanted check ran") }}
	for _, selection := range []Selection{{Only: Rules{second}}, {Without: Rules{first, third}}} {
		result := selection.Run(&Facts{}, groupOf(raising(first, second), unwanted))
		if got := outcome(result); got != "a.second" || !slices.Equal(result.Ran, Rules{second}) {
			t.Errorf("%v gives %q, and ran %v", selection, got, result.Ran)
		}
	}
}

func TestSubjectsOfOneReasonAreListedTogether(t *testing.T) {
	group := groupOf(Check[*Pass]{Rules: Rules{first}, Run: func(p *Pass) {
		p.Skip(first, "dark", "x")
		p.Skip(first, "late", "y")
		p.Skip(first, "dark", "z", "x")
	}})
	group.NamesHost = true
	result := Run(&Facts{Node: &facts.Node{Name: "n1"}}, group)
	if got := outcome(result); got != "a.first?dark[x z] a.first?late[y]" || result.Unchecked[0].Host != "n1" {
		t.Errorf("got %q in %+v", got, result.Unchecked)
	}
}

func TestFindingsMergeByKeyAndNeverByWording(t *testing.T) {
	at := func(place, key, summary string, severity probe.Severity, position int) Finding {
		f := first.Finding(severity, summary)
		f.Place, f.Key, f.Position = place, key, position
		return f
	}
	result := &Result{Findings: []Finding{
		at("a", "loss", "one wording", probe.Warn, 1), at("b", "", "same", probe.Warn, 1), at("c", "", "same", probe.Warn, 1),
		at("d", "loss", "another", probe.Warn, 1), at("e", "loss", "one wording", probe.Fail, 0), at("f", "mtu", "one wording", probe.Warn, 1),
	}}
	result.Merge(func(same []Finding) Finding {
		same[0].Place = strings.Join(lists.Map(same, func(f Finding) string { return f.Place }), "")
		return same[0]
	})
	got := lists.Map(result.Findings, func(f Finding) string { return f.Place })
	if want := []string{"e", "ad", "b", "c", "f"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUncheckedEntriesOfSeveralRunsMerge(t *testing.T) {
	result := &Result{Unchecked: []probe.Unchecked{
		first.Unchecked("x", "n1"), second.Unchecked("x", "n1"), first.Unchecked("y", "n2"), first.Unchecked("x", "n1", "n3"),
	}}
	result.MergeUnchecked()
	if got, want := fmt.Sprint(result.Unchecked), "[{a.first x  [n1 n3]} {a.second x  [n1]} {a.first y  [n2]}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestGapsJoinUnlessTheyAreApart(t *testing.T) {
	for apart, want := range map[bool]string{false: "a.first?unknown[x y]", true: "a.first?unknown[x] a.first?unknown[y]"} {
		lacking := func(subject string) Check[*Pass] {
			need := func(*Facts) *Gap { return &Gap{Reason: "unknown", Subjects: []string{subject}, Apart: apart} }
			return Check[*Pass]{Rules: Rules{first}, Needs: []Need{need}}
		}
		if got := outcome(Run(&Facts{}, groupOf(lacking("x"), lacking("y")))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
