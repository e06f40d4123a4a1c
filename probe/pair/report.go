package pair

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

func (s *session) report() *probe.Report {
	report := probe.NewReport("pair", s.ends[local].host())
	judged := s.judge(report)
	s.judgeNodes(report)
	if s.job != nil {
		report.Notes = append(report.Notes, s.job.notes...)
		nodes := s.job.settings[:]
		if s.self {
			nodes = nodes[:1]
		}
		judgeJob(report, nodes, s.matched && s.wholeFabric())
	}

	report.Links = []probe.Link{}
	if s.matched {
		for i, t := range railsOf(s.trials) {
			link := s.link(t)
			link.Rail, link.Faults, link.Unjudged = new(i), judged.faults[t], judged.unjudged[t]
			report.Links = append(report.Links, link)
		}
		for _, t := range lists.Filter(s.trials, func(t *trial) bool { return !t.rail }) {
			report.Links = append(report.Links, s.link(t))
		}
		report.Settings = s.settings()
	}
	report.Notes = lists.AddNew(s.notes(), report.Notes...)
	report.Settle()
	return report
}

// judgeNodes adds the node probe's findings, about the ports under test, and those of diff.
func (s *session) judgeNodes(report *probe.Report) {
	ends := s.ends[:]
	if s.self {
		ends = ends[:1]
	}
	var nodes []check.Facts
	for at, e := range ends {
		fabric := s.judgedFabric(at)
		own := probe.NewReport("node", e.host())
		check.Run(&check.Facts{Node: e.node, Fabric: fabric}, suite.Node).AddTo(own)
		own.Settle()
		measured := report.Findings
		for _, f := range own.Findings {
			if !s.supersedes(measured, e.host(), f.Rule) {
				report.Findings = append(report.Findings, f)
			}
		}
		for _, u := range own.Unchecked {
			if u.Host = e.host(); !s.supersedes(measured, e.host(), u.Rule) {
				report.Unchecked = append(report.Unchecked, u)
			}
		}
		nodes = append(nodes, check.Facts{Node: e.node, Fabric: fabric})
	}
	if s.wholeFabric() {
		compareNodes(report, nodes)
	}
}

// supersedes reports whether the test has tried what a rule of the node probe can only forecast.
func (s *session) supersedes(measured []probe.Finding, host, rule string) bool {
	switch rule {
	case rules.RDMAMemlock.Name:
		return slices.ContainsFunc(measured, func(f probe.Finding) bool { return f.Rule == rule && f.Host == host })
	case rules.GPUDirect.Name:
		return s.options.Memory == probe.HostMemory || slices.ContainsFunc(s.trials, func(t *trial) bool { return t.gpus[local] != nil })
	default:
		return false
	}
}

// wholeFabric reports whether two different nodes are tested on all their fabric ports.
func (s *session) wholeFabric() bool { return !s.self && !s.ends[local].named && !s.ends[remote].named }

// judgedFabric narrows an end's fabric to what the user asked about, so that other ports raise nothing.
func (s *session) judgedFabric(at int) facts.Fabric {
	e := s.ends[at]
	if !s.ends[local].named && !s.ends[remote].named {
		return e.fabric(s.options.Fabric)
	}
	var names []string
	for end, other := range s.ends {
		if end != at && !s.self {
			continue
		}
		if other.named {
			names = append(names, other.chosen...)
		}
		for _, t := range railsOf(s.trials) {
			names = append(names, t.sides[end].name())
		}
	}
	return e.fabric(names)
}

func (s *session) link(t *trial) probe.Link {
	link := probe.Link{
		Local: t.linkEnd(local), Remote: t.linkEnd(remote), Status: probe.LinkOK,
		Loopback: t.loopback(), Transport: t.transport(), MTU: t.mtu,
		Bandwidth: []probe.Bandwidth{}, Latency: append([]probe.Latency{}, t.latencies...),
	}
	switch {
	case !t.reached && (t.failure == nil || t.failure.pathDied()):
		link.Status = probe.LinkUnreachable
	case t.failure != nil || t.gpuFailure != nil:
		link.Status = probe.LinkFailed
	case len(s.slowness(t).slow) > 0:
		link.Status = probe.LinkSlow
	}
	link.CeilingGbps, link.LimitedBy = t.ceiling(probe.HostMemory).report()
	if t.gpus[local] != nil {
		link.GPUCeilingGbps, link.GPULimitedBy = t.ceiling(probe.GPUMemory).report()
	}
	for i, r := range t.readings {
		link.Bandwidth = append(link.Bandwidth, r.report())
		if r.duplex && r.sender == remote && i > 0 && t.readings[i-1].sender == local && t.readings[i-1].size == r.size {
			link.Bandwidth = append(link.Bandwidth, sum(t.readings[i-1].report(), r.report()))
		}
	}
	return link
}

func (l limit) report() (*float64, string) {
	if l.gbps == 0 {
		return nil, ""
	}
	return new(rounded(l.gbps)), l.by
}

func (t *trial) linkEnd(at int) probe.LinkEnd {
	side := t.sides[at]
	end := probe.LinkEnd{
		Host: side.end.host(), Device: side.device.Name, Port: side.Number, GIDIndex: side.gid.Index, Address: side.address(),
		PCI: side.device.PCI, CPUs: t.pinning[at].CPUs.String(), MemoryNode: t.memoryNode[at], Registration: t.registration[at],
	}
	if !side.software() {
		end.RateGbps = side.RateGbps
	}
	if side.IsInfiniBand() {
		end.PKeyIndex = new(side.pkeyIndex)
	}
	if gpu := t.gpus[at]; gpu != nil {
		end.GPU = string(gpu.Address)
	}
	return end
}

// perQPGbps gives each QP its own time, so that in a run of a set count the one that ends last shows as slow.
func (r *reading) perQPGbps() []float64 {
	rates := make([]float64, len(r.Flows))
	for i, flow := range r.Flows {
		if !r.counted {
			flow.Elapsed = r.Elapsed
		}
		rates[i] = rounded(flow.Gbps(r.size))
	}
	return rates
}

func (r *reading) report() probe.Bandwidth {
	return probe.Bandwidth{
		Memory: r.memory, Direction: []probe.Direction{local: probe.Send, remote: probe.Receive}[r.sender], Size: r.size, QPs: len(r.Flows),
		Gbps: rounded(r.gbps()), Mpps: rounded(float64(r.Writes()) / r.Elapsed.Seconds() / 1e6), PerQPGbps: r.perQPGbps(),
		AllRails: r.allRails, Writes: r.Writes(), Seconds: r.Elapsed.Seconds(), Verified: r.verified,
		Loop: probe.Loop{
			Threads: r.loop.Threads, TxDepth: r.loop.Window, PostList: r.loop.PostList, CQMod: r.loop.CQMod,
			Inline: r.Inline, RelaxedOrdering: r.relaxed,
		},
	}
}

// sum adds two directions up, as perftest does.
func sum(total, other probe.Bandwidth) probe.Bandwidth {
	total.Direction, total.Loop = probe.Both, probe.Loop{}
	total.Gbps, total.Mpps, total.Writes = rounded(total.Gbps+other.Gbps), rounded(total.Mpps+other.Mpps), total.Writes+other.Writes
	total.Seconds, total.Verified = math.Max(total.Seconds, other.Seconds), total.Verified && other.Verified
	for i := range min(len(total.PerQPGbps), len(other.PerQPGbps)) {
		total.PerQPGbps[i] = rounded(total.PerQPGbps[i] + other.PerQPGbps[i])
	}
	return total
}

// rounded keeps six digits, which is more than any reading is good for.
func rounded(value float64) float64 {
	short, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 6, 64), 64)
	return short
}

func (s *session) notes() (notes []string) {
	for _, t := range railsOf(s.trials) {
		from, to := t.sides[local], t.sides[remote]
		if t.loopback() {
			notes = lists.AddNew(notes, "A loopback link is one NIC talking to itself: it tests no cable and no switch, and has no ceiling.")
		}
		if from.software() || to.software() {
			notes = lists.AddNew(notes, "Soft-RoCE runs on the CPU, so its speed has no ceiling, and says nothing of the network card.")
		}
		if t.mtu < max(from.MTU, to.MTU) && t.mtu != s.options.MTU {
			notes = lists.AddNew(notes, fmt.Sprintf("%v has an MTU of %d and %v of %d, so the test used %d.", from.port, from.MTU, to.port, to.MTU, t.mtu))
		}
		if t.shrunk != "" {
			notes = lists.AddNew(notes, t.shrunk+".")
		}
		unfair := func(r *reading) bool { return !s.fair(r) && s.options.MinGbps == 0 && t.ceiling(r.memory).gbps > 0 }
		if slices.ContainsFunc(t.headlines(false), unfair) {
			notes = lists.AddNew(notes, "Speed is held against the ceiling only for writes of 64 KiB or more, with 1 MiB in flight, for 20 ms or longer.")
		}
		for _, usage := range t.usage {
			if usage.Unlisted != "" && usage.Gbps == nil && len(t.readings) > 0 {
				notes = lists.AddNew(notes, "Whether a job was using a port could not be told: "+usage.Unlisted+".")
			}
		}
	}
	if s.options.SkipVerify {
		notes = append(notes, "Payloads were not checked.")
	}
	return notes
}
