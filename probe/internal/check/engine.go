// Package check is the one engine that runs rules. The folders below it hold the rules, one for each
// prefix: each rule's help text, the checks that raise it, and their tests.
//
// A check is a pure function of the facts. docs/extending.md shows how to add one.
package check

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"fabricprobe/internal/lists"
)

// Check is one function of the facts, which it reads through its group's view V.
type Check[V any] struct {
	// Rules are those that it can raise, or leave unchecked.
	Rules Rules
	// Needs are the facts that it takes besides its group's. Run is called only if all are there.
	Needs []Need
	// Applies, if set, says whether there is anything of the check's kind to judge.
	Applies func(V) bool
	Run     func(V)
	// Order places it among its group's checks, and so its findings in a report. Without one, it comes last.
	Order int
}

// Group is the checks that read the same facts in the same way. Commands select groups.
type Group[V any] struct {
	// Needs are the facts that each of its checks takes.
	Needs []Need
	// View works out what the checks share. It is called at most once in a run, when their needs are met.
	View func(*Pass) V
	// NamesHost marks what the checks say with the node's name.
	NamesHost bool
	// Merge, if set, words the findings that share a key as one. See Result.Merge.
	Merge func(view V, same []Finding) Finding

	checks []Check[V]
}

// Add puts a check in the group. Call it from a package-level variable, beside the check's rule.
func (g *Group[V]) Add(c Check[V]) Check[V] {
	g.checks = append(g.checks, c)
	slices.SortStableFunc(g.checks, func(a, b Check[V]) int {
		return cmp.Compare(cmp.Or(a.Order, math.MaxInt), cmp.Or(b.Order, math.MaxInt))
	})
	return c
}

// Judge runs the selected checks of this group. It also returns their view, which is the zero value if no need was met.
func (g *Group[V]) Judge(selection Selection, facts *Facts) (result *Result, view V) {
	pass := &Pass{Facts: facts, selection: selection, result: &Result{}}
	if g.NamesHost && facts.Node != nil {
		pass.host = facts.Node.Name
	}
	groupGap, makeView := firstGap(g.Needs, facts), sync.OnceFunc(func() { view = g.View(pass) })
	for _, c := range g.checks {
		rules, gap := lists.Filter(c.Rules, func(rule Rule) bool { return selection.takes(rule.Name) }), groupGap
		if gap == nil && len(rules) > 0 {
			gap = firstGap(c.Needs, facts)
		}
		if gap != nil || len(rules) == 0 {
			pass.leaveUnchecked(rules, gap)
			continue
		}
		makeView()
		if c.Applies == nil || c.Applies(view) {
			pass.result.Ran = append(pass.result.Ran, rules...)
			c.Run(view)
		}
	}
	if g.Merge != nil {
		pass.result.Merge(func(same []Finding) Finding { return g.Merge(view, same) })
	}
	return pass.result.InPods(facts), view
}

func (g *Group[V]) run(selection Selection, facts *Facts) *Result {
	result, _ := g.Judge(selection, facts)
	return result
}

// Runner is a group of any view, or a Suite.
type Runner interface {
	run(Selection, *Facts) *Result
}

// Suite is groups that run one after the other.
type Suite []Runner

func (s Suite) run(selection Selection, facts *Facts) *Result { return selection.Run(facts, s...) }

// Selection narrows a run to some rules. The zero value takes all.
type Selection struct{ Only, Without Rules }

func (s Selection) takes(rule string) bool {
	return (len(s.Only) == 0 || s.Only.Has(rule)) && !s.Without.Has(rule)
}

// Run runs the groups' checks of the selected rules.
func (s Selection) Run(facts *Facts, groups ...Runner) *Result {
	result := &Result{}
	for _, group := range groups {
		result.Append(group.run(s, facts))
	}
	return result
}

// Run runs every check of the groups.
func Run(facts *Facts, groups ...Runner) *Result { return Selection{}.Run(facts, groups...) }
