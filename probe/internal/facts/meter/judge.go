package meter

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

const (
	// idleShare is the part of the busiest port's traffic under which a port counts as idle.
	idleShare = 0.01
	// An InfiniBand port carries up to this much a second for the subnet manager and monitoring.
	managementBytes   = 8 << 10
	managementPackets = 16
	// ipShare is the part of a port's bytes from which IP over InfiniBand explains them, headers aside.
	ipShare = 0.75
)

// Job is the command over which the traffic was measured.
type Job struct {
	Status int
	// OneNode and SomeGPUs say what Slurm gave the job: one node, or only some of this one's GPUs.
	OneNode, SomeGPUs bool
}

// Judge adds the findings of the traffic rules to a report. job is nil if none was run.
func (m *Meter) Judge(report *probe.Report, job *Job) {
	rails, unit := m.measuredRails(report, job)
	switch {
	case job != nil && m.noRDMA() && len(report.Unchecked) == 0:
		report.Findings = append(report.Findings, m.noRDMAFinding(job))
	case len(rails) == 0:
	case !slices.ContainsFunc(m.ports, func(p *port) bool { return p.busy }):
		report.Notes = append(report.Notes, "No port was busy, so none is called idle.")
	case m.noRDMA():
		report.Notes = append(report.Notes, "The ports carried only IP over InfiniBand, so none is called idle.")
	default:
		m.idlePorts(report, rails, unit, job)
	}
}

// measuredRails returns the unit to go by, which is bytes if any rail counts them, and the active fabric ports that count it.
func (m *Meter) measuredRails(report *probe.Report, job *Job) (rails []*port, unit quantity) {
	counts := func(p *port, unit quantity) bool {
		_, counted := p.both(unit, nil)
		return counted
	}
	if !slices.ContainsFunc(m.ports, func(p *port) bool { return p.fabric && counts(p, bytesSent) }) {
		unit = packetsSent
	}
	var blind []string
	for _, p := range m.ports {
		switch {
		case !p.fabric || !p.Active():
		case counts(p, unit):
			rails = append(rails, p)
		default:
			blind = append(blind, p.Name())
		}
	}
	if len(blind) > 0 {
		const reason = "the port has no traffic counters, or they could not be read or have stopped at their maximum"
		report.Unchecked = append(report.Unchecked, rules.TrafficIdlePorts.Unchecked(reason, blind...))
		if job != nil && m.noRDMA() {
			report.Unchecked = append(report.Unchecked, rules.TrafficNoRDMA.Unchecked(reason, blind...))
		}
	}
	return rails, unit
}

func (m *Meter) idlePorts(report *probe.Report, rails []*port, unit quantity, job *Job) {
	volume := func(p *port) float64 {
		n, _ := p.both(unit, p.growth)
		return n
	}
	// Storage ports may be far busier than the rails, so they set the mark only when no rail is busy.
	busy := slices.DeleteFunc(slices.Clone(rails), func(p *port) bool { return !p.busy })
	elsewhere := len(busy) == 0
	if elsewhere {
		busy = slices.DeleteFunc(slices.Clone(m.ports), func(p *port) bool { return !p.busy })
	}
	most := 0.0
	for _, p := range busy {
		most = max(most, volume(p))
	}
	var idle []*port
	for _, p := range rails {
		if p.idle = volume(p) < idleShare*most; p.idle {
			idle = append(idle, p)
		}
	}
	if len(idle) == 0 {
		return
	}
	busy = slices.DeleteFunc(busy, func(p *port) bool { return p.idle })
	severity, summary := probe.Warn, fmt.Sprintf("%d of the %d fabric ports sat idle while %s carried the traffic.", len(idle), len(rails), prose.List(names(busy)))
	if elsewhere {
		summary = fmt.Sprintf("The fabric sat idle while %s, outside it, carried the traffic.", prose.List(names(busy)))
		if job == nil {
			severity = probe.Info // as on a node with no job, whose storage is at work
		}
	}
	context := "That is as it should be for a job that was given only some of the node's GPUs."
	switch {
	case job != nil && job.OneNode:
		severity, context = probe.Info, "Slurm gave the job one node, so this may be the traffic of its storage."
	case job != nil && job.SomeGPUs && !elsewhere:
		severity, context = probe.Info, "Slurm gave the job only some of the node's GPUs, and the idle ports may be those of the others."
	}
	finding := rules.TrafficIdlePorts.Finding(severity, summary, names(idle)...)
	finding.Evidence = []string{
		fmt.Sprintf("The busiest port carried %s, and the idle %s.", describeVolume(most, unit), describeIdle(idle, volume, unit)),
		context,
	}
	finding.Fix = []string{
		prose.Advice("See which ports the job's settings take: fabricprobe env --launch 'THE LAUNCH LINE'"),
		prose.Advice("If they take all, see whether the idle rails work: fabricprobe pair --ssh OTHER-NODE"),
		prose.Advice("If they do, see why the library shuns them: NCCL_DEBUG=INFO or UCX_PROTO_INFO=y"),
	}
	report.Findings = append(report.Findings, finding)
}

func describeIdle(idle []*port, volume func(*port) float64, unit quantity) string {
	most := 0.0
	for _, p := range idle {
		most = max(most, volume(p))
	}
	switch {
	case len(idle) == 1:
		return "one " + describeVolume(most, unit)
	case most == 0:
		return "ones nothing"
	}
	return "ones at most " + describeVolume(most, unit)
}

func describeVolume(n float64, unit quantity) string {
	switch {
	case n == 0:
		return "nothing"
	case unit == packetsSent:
		return prose.Count(int(n), "packet")
	}
	return prose.Bytes(int64(min(n, 1<<62)))
}

func names(ports []*port) []string {
	list := make([]facts.Port, len(ports))
	for i, p := range ports {
		list[i] = p.Port
	}
	return facts.PortNames(list)
}

func (m *Meter) noRDMA() bool {
	seconds := max(1, m.Elapsed().Seconds())
	return !slices.ContainsFunc(m.ports, func(p *port) bool {
		bytes, countsBytes := p.both(bytesSent, p.growth)
		packets, _ := p.both(packetsSent, p.growth)
		switch {
		case !p.IsInfiniBand():
			return bytes+packets > 0
		case countsBytes:
			return bytes*ipShare > float64(m.IPBytes[p.Netdev])+managementBytes*seconds || p.busy && m.IPBytes[p.Netdev] < busyBytes/2
		}
		return packets > managementPackets*seconds
	})
}

func (m *Meter) noRDMAFinding(job *Job) probe.Finding {
	finding := rules.TrafficNoRDMA.Finding(probe.Warn, "The job sent nothing over RDMA.", names(slices.DeleteFunc(slices.Clone(m.ports), func(p *port) bool { return !p.fabric }))...)
	for _, netdev := range slices.Sorted(maps.Keys(m.IPBytes)) {
		if n := m.IPBytes[netdev]; n >= busyBytes && netdev != "lo" && !strings.HasPrefix(netdev, "veth") {
			finding.Evidence = append(finding.Evidence, fmt.Sprintf("%s carried %s of IP traffic meanwhile.", netdev, describeVolume(float64(n), bytesSent)))
		}
	}
	context := "That is as it should be for a job on one node, or one whose ranks all ran elsewhere."
	switch {
	case len(m.ports) == 0:
		finding.Severity, context = probe.Info, "No active RDMA port can be seen from here."
	case job.Status != 0:
		finding.Severity, context = probe.Info, fmt.Sprintf("It ended with status %d, perhaps before it had anything to send.", job.Status)
	case job.OneNode:
		finding.Severity, context = probe.Info, "Slurm gave it one node, so it may have had no need to."
	}
	finding.Evidence = append(finding.Evidence, context)
	finding.Fix = []string{
		prose.Advice("While it runs, see its devices and settings: sudo fabricprobe env --pid RANK-PID"),
		prose.Advice("A container needs /dev/infiniband and libibverbs, or NCCL and UCX fall back to TCP."),
	}
	return finding
}
