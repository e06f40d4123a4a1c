package diffcheck

import (
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// The rule about the Ethernet layer beneath RoCE.
var (
	QoS = check.Define(check.Rule{
		Name:  "diff.qos",
		Title: "RoCE ports differ in PFC, trust, the DSCP map or FEC",
		Checks: "Warns if a RoCE fabric port's lossless priorities, trusted field or DSCP map is not that of the reference's port in " +
			"the same role. Remarks if its FEC mode is not, which another cable can explain. What a source does not show is not compared.",
		Why: "These are set by a script at boot, and a node that missed it drops packets under load while every small test passes.",
		Fix: "Give every node the same settings, at each boot.",
	})
	_ = eachNode.Add(matchCheck{Order: 65, Rules: check.Rules{QoS}, Applies: match.hasPorts, Run: match.qos})
)

func (m match) qos() {
	f := QoS.Finding(probe.Warn, "RoCE's QoS settings differ from those of "+m.Reference.Name+".").
		WithFix(prose.Advice("Set the same on all nodes with mlnx_qos or dcb, at each boot."))
	m.contrast(f, "qos", m.differing(func(theirs, ours rail) bool { return theirs.QoS.Differs(ours.QoS) }),
		func(r rail) string { return r.QoS.String() })

	f = QoS.Finding(probe.Info, "the FEC mode differs from that of "+m.Reference.Name+".").
		WithFix(prose.Advice("If the cables are alike, set the same with ethtool --set-fec."))
	m.contrast(f, "fec", m.differing(func(theirs, ours rail) bool { return bothSetAndUnequal(theirs.FEC, ours.FEC) }),
		func(r rail) string { return r.FEC })
}
