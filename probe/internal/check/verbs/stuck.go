// Package verbscheck judges calls into libibverbs.
package verbscheck

import (
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// Survey holds the checks of how libibverbs answered while the node's devices were listed.
var Survey = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedNode}, View: check.Plain, NamesHost: true}

// The rule about calls that never returned.
var (
	Stuck = check.Define(check.Rule{
		Name:  "verbs.stuck",
		Title: "a libibverbs call never returned, or crashed",
		Checks: "Verbs calls run in a worker process that reports each call as it enters it. " +
			"Fails if the worker dies, or stays in one call past the deadline. The finding names the call and the device.",
		Why: "A job hangs in the same call, often where it cannot be killed. The usual cause is firmware that no longer answers commands.",
		Fix: "Read the kernel log for command time-outs from the NIC's driver. Drain the node, then reset the NIC or reboot.",
	})
	_ = Survey.Add(check.Check[*check.Pass]{Rules: check.Rules{Stuck}, Run: stuck})
)

func stuck(p *check.Pass) {
	for _, call := range p.Node.Access.StuckCalls {
		finding := Stuck.Finding(probe.Fail, "libibverbs hung or crashed while listing the devices.")
		if call.Device != "" {
			finding = Stuck.Finding(probe.Fail, "libibverbs hung or crashed on "+call.Device+".", call.Device)
		}
		p.Report(finding.WithEvidence(call.Action + ".").WithFix(prose.ResetDevice()...))
	}
}
