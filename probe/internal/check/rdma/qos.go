package rdmacheck

import (
	"fmt"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about lossless Ethernet.
var (
	QoS = check.Define(check.Rule{
		Name:  "rdma.qos",
		Title: "RoCE traffic is not kept lossless, or a port's QoS is unlike the others'",
		Checks: "Reads PFC, trust and the DSCP map of each RoCE fabric port. Warns if a port differs from most of the node's, or if " +
			"the job's traffic class (`env`, or /etc/nccl.conf) leads to a priority without PFC while another has it. A fabric with " +
			"no PFC at all may be meant so, and is a remark. With --since, warns on pause storms, and on packets discarded for " +
			"want of buffer.",
		Why: "Under load the switches or the NIC drop packets, and RC sends again all that followed. Two nodes test well, and a " +
			"large job is slow or ends with status 12.",
		Fix: "Give every port the fabric's settings with mlnx_qos or dcb, at each boot, and set NCCL_IB_TC to a lossless class.",
	})
	_ = Health.Add(portCheck{Order: 100, Rules: check.Rules{QoS}, Run: judge.unevenQoS})
	_ = Health.Add(portCheck{Order: 110, Rules: check.Rules{QoS}, Run: judge.configuredClass})
	_ = Health.Add(portCheck{Rules: check.Rules{QoS, Cable}, Needs: needEarlierOfThisBoot, Run: judge.ethernetGrowth})

	// ForJob holds the check of a job's own traffic class.
	ForJob = &check.Group[judge]{Needs: []check.Need{check.NeedEnv}, View: newJudge, NamesHost: true}
	_      = ForJob.Add(portCheck{Rules: check.Rules{QoS}, Run: judge.jobsClass})
)

var needEarlierOfThisBoot = []check.Need{check.NeedEarlier, check.Need(needSameBoot).OrSilent()}

// wire is a physical Ethernet port, and the RDMA port above it.
type wire struct {
	port facts.Port
	*rdma.Netdev
}

func (j judge) wires(ports []facts.Port) (wires []wire) {
	for _, port := range lists.Filter(ports, facts.Port.IsEthernet) {
		for _, netdev := range j.Node.Network.Beneath(port.Netdev) {
			wires = append(wires, wire{port, netdev})
		}
	}
	return wires
}

func portsOf(wires []wire) []facts.Port {
	return slices.CompactFunc(lists.Map(wires, func(w wire) facts.Port { return w.port }),
		func(a, b facts.Port) bool { return a.Port == b.Port })
}

func (j judge) unevenQoS() {
	known := lists.Filter(j.wires(j.Fabric.Active()), func(w wire) bool { return w.Link.QoS.String() != "" })
	groups := lists.GroupBy(known, func(w wire) rdma.QoS { return w.Link.QoS })
	if len(groups) < 2 {
		return
	}
	// Of two halves, the one that has lost its settings is the likelier to be wrong.
	merit := func(g []wire) []int {
		return []int{len(g), bits.OnesCount8(g[0].Link.QoS.PFC), len(g[0].Link.QoS.DSCP)}
	}
	usual := slices.MaxFunc(groups, func(a, b []wire) int { return slices.Compare(merit(a), merit(b)) })
	for _, group := range groups {
		if own := group[0].Link.QoS; own.Differs(usual[0].Link.QoS) {
			summary := agree(portsOf(group), "has", "have") + " other QoS settings than the node's other fabric ports."
			j.add(QoS.Finding(probe.Warn, summary, facts.PortNames(portsOf(group))...),
				[]string{fmt.Sprintf("%s has %v.", group[0].Name, own), fmt.Sprintf("%s has %v.", usual[0].Name, usual[0].Link.QoS)},
				qosFix(group, usual[0].Link.QoS)...)
		}
	}
}

func qosFix(wires []wire, want rdma.QoS) []string {
	fix := []string{"# If the others are right, set the same, now and at each boot:"}
	for _, w := range wires {
		command := prose.Command("mlnx_qos -i %s", w.Name)
		if want.Trust != "" {
			command += prose.Command(" --trust %s", string(want.Trust))
		}
		if want.HasPFC {
			command += " --pfc " + strings.Join(strings.Split(fmt.Sprintf("%08b", bits.Reverse8(want.PFC)), ""), ",")
		}
		if !w.port.Device.IsMLX5() {
			command = prose.Command("dcb pfc show dev %s; dcb app show dev %s", w.Name, w.Name)
		}
		fix = append(fix, command)
	}
	if own := wires[0].Link.QoS; own.DSCP != "" && own.DSCP != want.DSCP {
		fix = append(fix, "# Move each code point that differs with --dscp2prio set,DSCP,PRIORITY.")
	}
	return fix
}

const classVariable = "NCCL_IB_TC"

func (j judge) configuredClass() {
	if class, _, ok := jobenv.ParseInt(j.Node.Host.NCCLSetting(classVariable)); ok && class > 0 {
		level, _, _ := jobenv.ParseInt(j.Node.Host.NCCLSetting("NCCL_IB_SL"))
		j.judgeClass(j.Fabric.Active(), class, level)
	}
}

func (j judge) jobsClass() {
	if env := j.Env; env.Job.MayUseNCCL() && env.Job.Shape.Nodes != 1 && len(env.Unknown(classVariable, "NCCL_IB_SL")) == 0 {
		j.judgeClass(lists.Map(env.NCCLPorts, func(c jobenv.Choice) facts.Port { return c.Port }), env.Link().TrafficClass, env.Link().SL)
	}
}

// judgeClass follows a traffic class to its priority. Where DSCP is not trusted, the service level is the priority.
func (j judge) judgeClass(ports []facts.Port, class, level int) {
	known := lists.Filter(j.wires(ports), func(w wire) bool { return w.Link.QoS.HasPFC && class <= math.MaxUint8 })
	for _, group := range lists.GroupBy(known, func(w wire) rdma.QoS { return w.Link.QoS }) {
		qos, names := group[0].Link.QoS, facts.PortNames(portsOf(group))
		priority, byDSCP := qos.Priority(class)
		finding := QoS.Finding(probe.Warn, "", names...).WithEvidence(fmt.Sprintf("%s has %v.", group[0].Name, qos))
		switch {
		case qos.PFC == 0 && class > 0 && !qos.GlobalPause:
			finding.Severity, finding.Summary = probe.Info,
				fmt.Sprintf("%s is %d, yet PFC is off on %s.", classVariable, class, prose.List(names))
			finding.Fix = []string{"# That is right only if the fabric is meant to be lossy."}
		case qos.PFC == 0 || byDSCP && qos.Lossless(priority) || !byDSCP && (qos.Trust != rdma.TrustPCP || qos.Lossless(level)):
			continue
		case byDSCP:
			finding.Summary = fmt.Sprintf("On %s, the job's traffic (class %d, DSCP %d) gets priority %d, which has no PFC.",
				prose.List(names), class, class>>2, priority)
			finding.Fix = losslessClass(qos)
		default:
			finding.Summary = fmt.Sprintf("%s DSCP, so the job's traffic gets priority %d, which PFC does not keep lossless.",
				agree(portsOf(group), "ignores", "ignore"), level&7)
			finding.Fix = qosFix(group, rdma.QoS{Trust: rdma.TrustDSCP})
			finding.Fix[0] = prose.Advice("On a VLAN, set NCCL_IB_SL=%d. If the fabric goes by DSCP, run at each boot:",
				bits.TrailingZeros8(qos.PFC))
		}
		j.Report(finding)
	}
}

func losslessClass(qos rdma.QoS) []string {
	const usualDSCP, ecn = 26, 2
	for dscp := usualDSCP; dscp < usualDSCP+64; dscp++ {
		if priority, _ := qos.Priority(dscp % 64 << 2); qos.Lossless(priority) {
			return []string{"# This class is lossless on the NIC. Check that it is the one that the switches expect:",
				fmt.Sprintf("export %s=%d", classVariable, dscp%64<<2|ecn)}
		}
	}
	return []string{"# No code point leads to a lossless priority. Map the fabric's with mlnx_qos --dscp2prio."}
}

func (j judge) ethernetGrowth() {
	// As in rdma.counter-errors.
	const toleratedLoss = 1e-5
	for _, w := range j.wires(j.Fabric.Ports) {
		before := j.Earlier.Network.Netdev(w.Name)
		if before == nil {
			continue
		}
		growth, name := w.Link.Counters.Since(before.Link.Counters), w.port.Name()
		evidence := func(word string) (lines []string, most uint64) {
			for _, counter := range slices.Sorted(maps.Keys(growth)) {
				if strings.Contains(counter, word) {
					lines, most = append(lines, fmt.Sprintf("%s's %s +%d.", w.Name, counter, growth[counter])), max(most, growth[counter])
				}
			}
			return lines, most
		}
		if lines, storms := evidence("pause_storm_error"); storms > 0 {
			j.add(QoS.Finding(probe.Warn, name+" has stalled and caused a pause storm since the earlier snapshot.", name), lines,
				"# The NIC could not hand packets to the host. Look for PCIe errors, and for a hang of the host or a GPU.")
		}
		if lines, discards := evidence("discard"); discards > 0 {
			finding := QoS.Finding(probe.Warn, name+" has discarded packets for want of buffer since the earlier snapshot.", name)
			if float64(discards) < toleratedLoss*float64(growth["rx_packets_phy"]) {
				finding.Severity = probe.Info
			}
			j.add(finding, lines, "# Check that the job's traffic class is lossless here and on the switch, and the NIC's PCIe link.")
		}
		if lines, blocks := evidence(rdma.FECUncorrectable); blocks > 0 {
			summary := name + " has received blocks that FEC could not correct since the earlier snapshot."
			j.add(Cable.Finding(probe.Warn, summary, name), lines, cableFix(w.port, reseatCable)...)
		}
	}
}
