package history

import (
	"slices"
	"time"

	"fabricprobe/affinity"
)

// maxSteps keeps a path short, however many calls a thread makes.
const maxSteps = 16

// Excursion is time spent on a mask that was later given up.
type Excursion struct {
	*Change
	Length time.Duration
}

// path is the way from a thread's first mask to its latest, with the loops cut out.
type path struct {
	// LongExcursions holds the steps that lasted long before the next one.
	LongExcursions []Excursion
	// Undone is a library's call that took back a binding that the program had made itself.
	Undone *Change

	first affinity.Set
	steps []*Change
	// sealed counts the steps up to the last exec. A later call cannot take those back, only override them.
	sealed int
	// sweep is the first of the latest calls, if they all came from one library and named one CPU each.
	// A sweep passes through every CPU, and so perhaps through an earlier mask: beforeSweep has the steps
	// that this would cut out.
	sweep       *Change
	beforeSweep []*Change
}

func (p *path) maskAfter(steps int) affinity.Set {
	if steps == 0 {
		return p.first
	}
	return p.steps[steps-1].To
}

// push adds a step, or closes an excursion if the step leads back to an earlier mask.
func (p *path) push(c *Change) {
	p.noteIfLongHeld(c.Time)
	if p.endsSweep(c) {
		p.steps = append(p.steps[:0], p.beforeSweep...)
		if c.To.Len() > 1 {
			p.sweep = nil
		}
		return
	}
	for i := len(p.steps) - 1; i >= p.sealed; i-- {
		if p.maskAfter(i) != c.To {
			continue
		}
		if !undoes(c, p.steps[i]) {
			p.steps = slices.Delete(p.steps, i, len(p.steps))
			return
		}
		p.Undone, p.steps = c, append(p.steps[:i+1], c)
		p.seal()
		return
	}
	p.steps = append(p.steps, c)
	if len(p.steps) > maxSteps {
		const middle = maxSteps / 2
		p.steps = slices.Delete(p.steps, middle, middle+1)
		if p.sealed > middle {
			p.sealed--
		}
	}
}

// endsSweep keeps track of sweeps, and reports whether c is back where the latest began.
func (p *path) endsSweep(c *Change) bool {
	continues := p.sweep != nil && c.Cause == ByCall && sameLibrary(p.sweep, c)
	switch {
	case continues && c.To == p.sweep.From:
		return true
	case c.Cause != ByCall || c.To.Len() > 1:
		p.sweep = nil
	case !continues:
		p.sweep, p.beforeSweep = c, append(p.beforeSweep[:0], p.steps...)
	}
	return false
}

// sameLibrary gives a caller that could not be named the benefit of the doubt.
func sameLibrary(a, b *Change) bool {
	return a.Library == b.Library || a.Library == "" || b.Library == ""
}

func (p *path) noteIfLongHeld(now time.Duration) {
	if len(p.steps) == p.sealed {
		return
	}
	last := p.steps[len(p.steps)-1]
	if last.Cause == ByCall && now-last.Time > startupTime {
		others := slices.DeleteFunc(p.LongExcursions, func(e Excursion) bool { return e.Change == last })
		p.LongExcursions = appendBounded(others, Excursion{last, now - last.Time})
	}
}

// undoes tells a lost binding from the end of an excursion. Both return to an earlier mask, but
// here the program bound itself, and a library that had just started a thread unbound it.
func undoes(c, binding *Change) bool {
	byProgram := binding.Cause == ByCall && binding.Library != "" && !isForeignCode(binding.Library) && !pinsBriefly(binding.Library)
	return byProgram && c.JustCreated != nil && isForeignCode(c.Library) && c.From.SubsetOf(c.To)
}

// seal makes the steps so far permanent, and returns the last that was not, if there is one.
func (p *path) seal() (last *Change) {
	if len(p.steps) > p.sealed {
		last = p.steps[len(p.steps)-1]
	}
	p.sealed, p.sweep = len(p.steps), nil
	return last
}

// takeBack undoes the latest sweep, if it was still under way.
func (p *path) takeBack(underWay func(*Change) bool) {
	if p.sweep != nil && len(p.steps) > p.sealed && underWay(p.steps[len(p.steps)-1]) {
		p.steps, p.sweep = append(p.steps[:0], p.beforeSweep...), nil
	}
}
