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

// Judge runs the selected checks of this group alone. It also returns their view, which is the zero value if none ran.
func (g *Group[V]) Judge(selection Selection, facts *Facts) (*Result, V) {
	result := &Result{}
	return result, g.judge(Pass{Facts: facts, selection: selection, result: result})
}

func (g *Group[V]) run(pass Pass) { g.judge(pass) }

func (g *Group[V]) judge(pass Pass) (view V) {
	if g.NamesHost && pass.Node != nil {
		pass.host = pass.Node.Name
	}
	makeView := sync.OnceFunc(func() { view = g.View(&pass) })
	for _, c := range g.checks {
		rules := lists.Filter(c.Rules, func(rule Rule) bool { return pass.selection.takes(rule.Name) })
		if len(rules) == 0 || !pass.meets(g.Needs, rules) || !pass.meets(c.Needs, rules) {
			continue
		}
		makeView()
		if c.Applies == nil || c.Applies(view) {
			pass.result.Ran = append(pass.result.Ran, rules...)
			c.Run(view)
		}
	}
	return view
}

// Runner is a group of any view, or a Suite.
type Runner interface{ run(Pass) }

// Suite is groups that run one after the other.
type Suite []Runner

func (s Suite) run(pass Pass) {
	for _, group := range s {
		group.run(pass)
	}
}

// Selection narrows a run to some rules. The zero value takes all.
type Selection struct{ Only, Without Rules }

func (s Selection) takes(rule string) bool {
	return (len(s.Only) == 0 || s.Only.Has(rule)) && !s.Without.Has(rule)
}

// Run runs the groups' checks of the selected rules.
func (s Selection) Run(facts *Facts, groups ...Runner) *Result {
	result := &Result{}
	Suite(groups).run(Pass{Facts: facts, selection: s, result: result})
	return result
}

// Run runs every check of the groups.
func Run(facts *Facts, groups ...Runner) *Result { return Selection{}.Run(facts, groups...) }
