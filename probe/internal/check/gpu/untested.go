package gpucheck

import (
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// Untested keeps a run that tested none of a machine's GPUs from passing.
var Untested = &check.Group[*judge]{Needs: []check.Need{check.NeedGPURun}, View: newJudge}

var testRules = check.Rules{CopySlow, CopyFailed, Direct}

var _ = Untested.Add(gpuCheck{Rules: testRules, Applies: (*judge).testedNone, Run: (*judge).untested})

func (j *judge) testedNone() bool { return len(j.GPURun.Host) == 0 && !j.Node.HasNoGPU(j.tree) }

func (j *judge) untested() {
	reason, onBus := "the driver shows this process no GPU", j.tree.GPUs()
	switch {
	case len(onBus) > 0 && len(facts.NVIDIAOnBus(j.tree)) == 0:
		reason = "only NVIDIA GPUs that this kernel drives can be tested"
	case !j.Listed:
		reason = whyUnlisted(j.Node)
	}
	for _, rule := range testRules {
		j.Skip(rule, reason, facts.Addresses(onBus)...)
	}
}
