// Package trafficcheck judges what the ports carried.
package trafficcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/rdma"
)

// Ports holds the checks of what a node's ports carried.
var Ports = &check.Group[traffic]{Needs: []check.Need{check.NeedTraffic}, View: newTraffic}

// The rules about ports that carried too little.
var (
	IdlePorts = check.Define(check.Rule{
		Name:  "traffic.idle-ports",
		Title: "fabric ports sat idle while others were busy",
		Checks: "Warns of each active fabric port that carried under 1% of what the busiest did, " +
			"once any port has carried 1 MiB in a second. It goes by packets (256 in a second) where the driver counts no bytes. " +
			"IP over InfiniBand alone does not count, and for a job that Slurm gave one node or only some GPUs it is a remark.",
		Why: "The job gets only part of the node's bandwidth. The fabric is usually fine: a NIC list, a library's own choice, " +
			"or the placement of ranks leaves the other ports out.",
		Fix: "Run `fabricprobe env` on the job's settings. If they take every port, " +
			"`fabricprobe pair` tells a dead rail from a library that does not use it.",
	})
	_      = Ports.Add(check.Check[traffic]{Order: 10, Rules: check.Rules{IdlePorts}, Run: traffic.idlePorts})
	NoRDMA = check.Define(check.Rule{
		Name:  "traffic.no-rdma",
		Title: "a job sent nothing over RDMA",
		Checks: "Warns if no port carried more than management traffic, or than IP over InfiniBand explains, while the command ran. " +
			"It is a remark if the command failed, if Slurm gave it one node, or if the node has no RDMA port.",
		Why: "NCCL and UCX fall back to TCP in silence when they find no usable device, as in a container without /dev/infiniband.",
		Fix: "Run `fabricprobe env --pid` on a rank. With NCCL_DEBUG=INFO, NCCL says NET/IB or NET/Socket.",
	})
	_ = Ports.Add(check.Check[traffic]{Order: 20, Rules: check.Rules{NoRDMA}, Applies: traffic.ranJob, Run: traffic.noRDMA})
)

const (
	// idleShare is the part of the busiest port's traffic under which a port counts as idle.
	idleShare = 0.01
	// An InfiniBand port carries up to this much a second for the subnet manager and monitoring.
	managementBytes   = 8 << 10
	managementPackets = 16
	// ipShare is the part of a port's bytes from which IP over InfiniBand explains them, headers aside.
	ipShare = 0.75

	noCounters = "the port has no traffic counters, or they could not be read or have stopped at their maximum"
)

// traffic is the sums under judgement.
type traffic struct {
	*check.Pass
	*meter.Meter
	// unit is bytes if any fabric port counts them, or else packets.
	unit rdma.CounterKind
	// rails are the active fabric ports that count the unit, and uncounted those that do not.
	fabric, rails, uncounted []*meter.Port
	carriedRDMA              bool
}

func newTraffic(pass *check.Pass) traffic {
	t := traffic{Pass: pass, Meter: pass.Traffic, unit: meter.Packets}
	t.fabric = lists.Filter(t.Ports, func(p *meter.Port) bool { return p.InFabric })
	if slices.ContainsFunc(t.fabric, func(p *meter.Port) bool { return p.Counts(meter.Bytes) }) {
		t.unit = meter.Bytes
	}
	t.rails = lists.Filter(t.fabric, func(p *meter.Port) bool { return p.Active() && p.Counts(t.unit) })
	t.uncounted = lists.Filter(t.fabric, func(p *meter.Port) bool { return p.Active() && !p.Counts(t.unit) })
	t.carriedRDMA = slices.ContainsFunc(t.Ports, t.showsRDMA)
	return t
}

func (t traffic) showsRDMA(p *meter.Port) bool {
	bytes, packets := float64(p.Amount(meter.Bytes, p.Growth)), float64(p.Amount(meter.Packets, p.Growth))
	switch seconds, ip := max(1, t.Elapsed.Seconds()), float64(t.IPBytes[p.Netdev]); {
	case !p.IsInfiniBand():
		return bytes+packets > 0
	case p.Counts(meter.Bytes):
		return bytes*ipShare > ip+managementBytes*seconds || p.WasBusy && ip < meter.BusyBytes/2
	default:
		return packets > managementPackets*seconds
	}
}

func (t traffic) ranJob() bool { return t.Job != nil }

// wasBusy leaves out a port that only repeats what its receiver refuses.
func wasBusy(p *meter.Port) bool {
	return p.WasBusy && float64(p.Growth.Largest(rdma.NotReady)) <= rdma.NotReadyShare*float64(p.Growth.Packets())
}

func names(ports []*meter.Port) []string { return lists.Map(ports, (*meter.Port).Name) }

func (t traffic) mostCarried(ports ...*meter.Port) (most uint64) {
	for _, p := range ports {
		most = max(most, p.Amount(t.unit, p.Growth))
	}
	return most
}

func (t traffic) idlePorts() {
	t.skipUnread()
	if len(t.uncounted) > 0 {
		t.Skip(IdlePorts, noCounters, names(t.uncounted)...)
	}
	switch {
	case len(t.rails) == 0:
	case t.ranJob() && !t.carriedRDMA && len(t.uncounted) == 0: // NoRDMA says it all.
	case !slices.ContainsFunc(t.Ports, wasBusy):
		t.Notef("No port was busy, so none is called idle.")
	case !t.carriedRDMA:
		t.Notef("The ports carried only IP over InfiniBand, so none is called idle.")
	default:
		t.compareRails()
	}
}

// skipUnread is for the ports of which not even the state is known, and which so are in no list.
func (t traffic) skipUnread() {
	if t.Node == nil {
		return
	}
	for _, device := range t.Node.RDMA {
		stateless := slices.ContainsFunc(device.Ports, func(p rdma.Port) bool { return p.State == "" })
		if stateless || len(device.Ports) == 0 && device.Unread != "" {
			t.Skip(IdlePorts, cmp.Or(device.Unread, "the source has no port state"), device.Name)
		}
	}
}

func (t traffic) compareRails() {
	// Storage ports may be far busier than the rails, so they set the mark only when no rail is busy.
	busy := lists.Filter(t.rails, wasBusy)
	elsewhere := len(busy) == 0
	if elsewhere {
		busy = lists.Filter(t.Ports, wasBusy)
	}
	most := t.mostCarried(busy...)
	idle := lists.Filter(t.rails, func(p *meter.Port) bool { return float64(t.mostCarried(p)) < idleShare*float64(most) })
	if len(idle) == 0 {
		return
	}
	carriers := prose.List(names(lists.Filter(busy, func(p *meter.Port) bool { return !slices.Contains(idle, p) })))
	summary := fmt.Sprintf("%d of the %d fabric ports sat idle while %s carried the traffic.", len(idle), len(t.rails), carriers)
	if elsewhere {
		summary = fmt.Sprintf("The fabric sat idle while %s, outside it, carried the traffic.", carriers)
	}
	severity, context := probe.Info, "That is as it should be for a job that was given only some of the node's GPUs."
	switch {
	case !t.ranJob() && elsewhere: // as on a node with no job, whose storage is at work
	case t.ranJob() && t.Job.OneNode:
		context = "Slurm gave the job one node, so this may be the traffic of its storage."
	case t.ranJob() && t.Job.SomeGPUs && !elsewhere:
		context = "Slurm gave the job only some of the node's GPUs, and the idle ports may be those of the others."
	default:
		severity = probe.Warn
	}
	ones, little := "ones at most", t.mostCarried(idle...)
	if len(idle) == 1 {
		ones = "one"
	} else if little == 0 {
		ones = "ones"
	}
	amounts := fmt.Sprintf("The busiest port carried %s, and the idle %s %s.", inWords(most, t.unit), ones, inWords(little, t.unit))
	t.Report(IdlePorts.Finding(severity, summary, names(idle)...).WithEvidence(amounts, context).WithFix(
		prose.Advice("See which ports the job's settings take: fabricprobe env --launch 'THE LAUNCH LINE'"),
		prose.Advice("If they take all, see whether the idle rails work: fabricprobe pair --ssh OTHER-NODE"),
		prose.Advice("If they do, see why the library shuns them: NCCL_DEBUG=INFO or UCX_PROTO_INFO=y")))
}

func inWords(amount uint64, unit rdma.CounterKind) string {
	switch {
	case amount == 0:
		return "nothing"
	case unit == meter.Packets:
		return prose.Count(int(amount), "packet")
	}
	return prose.Bytes(int64(min(amount, 1<<62)))
}

func (t traffic) noRDMA() {
	if t.carriedRDMA {
		return
	}
	if len(t.uncounted) > 0 {
		t.Skip(NoRDMA, noCounters, names(t.uncounted)...)
		return
	}
	finding := NoRDMA.Finding(probe.Info, "The job sent nothing over RDMA.", names(t.fabric)...)
	for _, netdev := range slices.Sorted(maps.Keys(t.IPBytes)) {
		if n := t.IPBytes[netdev]; n >= meter.BusyBytes && netdev != "lo" && !strings.HasPrefix(netdev, "veth") {
			finding = finding.WithEvidence(fmt.Sprintf("%s carried %s of IP traffic meanwhile.", netdev, inWords(n, meter.Bytes)))
		}
	}
	var context string
	switch {
	case len(t.Ports) == 0:
		context = "No active RDMA port can be seen from here."
	case t.Job.Status != 0:
		context = fmt.Sprintf("It ended with status %d, perhaps before it had anything to send.", t.Job.Status)
	case t.Job.OneNode:
		context = "Slurm gave it one node, so it may have had no need to."
	default:
		finding.Severity, context = probe.Warn, "That is as it should be for a job on one node, or one whose ranks all ran elsewhere."
	}
	t.Report(finding.WithEvidence(context).WithFix(
		prose.Advice("While it runs, see its devices and settings: sudo fabricprobe env --pid RANK-PID"),
		prose.Advice("A container needs /dev/infiniband and libibverbs, or NCCL and UCX fall back to TCP.")))
}
