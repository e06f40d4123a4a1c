// Package rdmacheck judges a node's RDMA ports, and whether a job could use them.
package rdmacheck

import (
	"cmp"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// Ports holds the checks of one moment's facts.
var Ports = &check.Group[judge]{
	Needs: []check.Need{check.NeedNode, mayHavePorts, check.NeedPart(facts.PartRDMA)}, View: newJudge, NamesHost: true,
}

// With the bus in view and no NIC on it, a source that says nothing of ports leaves nothing to judge.
var mayHavePorts = check.Given(func(f *check.Facts) bool {
	return f.Node.RDMAUnread == "" || f.Node.PCIUnread != "" || len(nics(f.Fabric)) > 0 || f.Fabric.Named || f.Node.Origin == facts.Live
})

type portCheck = check.Check[judge]

// judge is one node's ports.
type judge struct{ *check.Pass }

func newJudge(pass *check.Pass) judge { return judge{pass} }

func (j judge) add(finding check.Finding, evidence []string, fix ...string) {
	j.Report(finding.WithEvidence(evidence...).WithFix(fix...))
}

// skipPort is Skip for a port of which something is missing, through a failure or from the source.
func (j judge) skipPort(rule check.Rule, port facts.Port, missing string) {
	j.Skip(rule, cmp.Or(port.Device.Unread, "the source has no "+missing), port.Name())
}

// nics returns the RDMA-capable NICs that are this kernel's to drive.
func nics(fabric facts.Fabric) []*pcie.Function {
	return slices.DeleteFunc(slices.Clone(fabric.Tree().NICs()), (*pcie.Function).PassedThrough)
}

// agree returns the ports' names as the subject of a verb, in the form that fits their number.
func agree(ports []facts.Port, one, many string) string {
	if len(ports) == 1 {
		return ports[0].Name() + " " + one
	}
	return prose.List(facts.PortNames(ports)) + " " + many
}
