// Package paircheck judges the record of a pair test. Its findings are to be merged with check.MergeLinks.
package paircheck

import (
	"cmp"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/pairrun"
)

const local, remote = pairrun.Local, pairrun.Remote

type (
	trial     = pairrun.Trial
	failure   = pairrun.Failure
	finding   = check.LinkFinding
	railCheck = check.Check[*rail]
	runCheck  = check.Check[*check.Pass]
)

// OnRail holds the checks of one rail, and its view has that rail's grade. Whole holds those of the run as a whole.
var (
	OnRail = &check.Group[*rail]{Needs: []check.Need{check.NeedPairRail}, View: func(p *check.Pass) *rail { return &rail{Pass: p} }}
	Whole  = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedPairRun}, View: check.Plain}
)

type rail struct {
	*check.Pass
	pairrun.Grade
}

// fault reports what broke or slowed the rail.
func (j *rail) fault(f *finding) {
	j.Report(f.Finding)
	j.Faults = append(j.Faults, check.MergeLinks([]check.Finding{f.Finding}).LinkFault(f.GPUOnly))
}

// skipSpeed leaves the rail's own speed unchecked, and not just its speed beside the others.
func (j *rail) skipSpeed(reason string) {
	j.Unjudged = cmp.Or(j.Unjudged, reason)
	j.SkipApart(Slow.Unchecked(reason, j.Rail.PortNames()...))
}

const kernelLog = "dmesg | tail -n 30"
