// Package nodecheck judges the node as a whole.
package nodecheck

import (
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// Reads holds the checks of how the node answered while it was read.
var Reads = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedNode}, View: check.Plain, NamesHost: true}

// The rule about reads that never returned.
var (
	Unresponsive = check.Define(check.Rule{
		Name:  "node.unresponsive",
		Title: "a device does not answer the kernel",
		Checks: "Fails if a read of a device's sysfs files has not returned after 5 s (less under a short --timeout, down to 0.5 s). " +
			"The rest of the node is still read.",
		Why: "Those reads are firmware commands or config-space accesses. A job that touches the device hangs too, often where it " +
			"cannot be killed.",
		Fix: "Read the kernel log for the driver's time-outs. Drain the node, then reset the device or reboot.",
	})
	_ = Reads.Add(check.Check[*check.Pass]{Rules: check.Rules{Unresponsive}, Run: unresponsive})
)

func unresponsive(p *check.Pass) {
	for _, stuck := range p.Node.Stuck {
		if stuck.Device == "" {
			p.Skip(Unresponsive, stuck.Action+" did not finish in time")
			continue
		}
		p.Report(Unresponsive.Finding(probe.Fail, stuck.Device+" does not answer.", stuck.Device).
			WithEvidence("The kernel never returned from " + stuck.Action + ".").WithFix(prose.ResetDevice()...))
	}
}
