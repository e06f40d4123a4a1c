package describe

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// Pair returns the links of a pair test, and the settings that make a job use the rails that work.
func Pair(run *pairrun.Run, grades map[*pairrun.Trial]pairrun.Grade) probe.Fabric {
	fabric := probe.Fabric{Links: []probe.Link{}, Settings: jobSettings(run)}
	others := lists.Filter(run.Trials, func(t *pairrun.Trial) bool { return run.Matched && !t.IsRail })
	for i, t := range append(run.Rails(), others...) {
		fabric.Links = append(fabric.Links, pairLink(t, grades[t]))
		fabric.Links[i].Rail = ifKnown(t.IsRail, i)
	}
	return fabric
}

func pairLink(t *pairrun.Trial, grade pairrun.Grade) probe.Link {
	from, to := t.Sides[pairrun.Local], t.Sides[pairrun.Remote]
	link := probe.Link{
		Local: linkEnd(t, pairrun.Local), Remote: linkEnd(t, pairrun.Remote), Loopback: t.Loopback(), MTU: t.MTU,
		Status: probe.LinkOK, Faults: grade.Faults, Unjudged: grade.Unjudged, Transport: string(cmp.Or(from.GID.Type, to.GID.Type, "RoCE")),
		Bandwidth: []probe.Bandwidth{}, Latency: append([]probe.Latency{}, t.Latencies...),
		SL: t.SL, TrafficClass: t.TrafficClass, Routes: routes(t), Soak: soak(t),
	}
	if from.IsInfiniBand() {
		link.Transport = rdma.InfiniBand
	}
	switch {
	case t.Unreachable():
		link.Status = probe.LinkUnreachable
	case t.Failure != nil || t.GPUFailure != nil || t.Routes.Faulty() && t.Routes.Failed() > 0:
		link.Status = probe.LinkFailed
	case grade.Slow || t.Routes.Faulty():
		link.Status = probe.LinkSlow
	}
	if ceiling := t.Ceiling(probe.HostMemory); ceiling.Gbps > 0 {
		link.CeilingGbps, link.LimitedBy = new(pairrun.Rounded(ceiling.Gbps)), ceiling.By
	}
	if ceiling := t.Ceiling(probe.GPUMemory); ceiling.Gbps > 0 && t.GPUs[pairrun.Local] != nil {
		link.GPUCeilingGbps, link.GPULimitedBy = new(pairrun.Rounded(ceiling.Gbps)), ceiling.By
	}
	for i, r := range t.Readings {
		link.Bandwidth = append(link.Bandwidth, bandwidth(r))
		if sent := t.Readings[max(i-1, 0)]; r.Duplex && r.Sender == pairrun.Remote && sent.Sender == pairrun.Local && sent.Size == r.Size {
			link.Bandwidth = append(link.Bandwidth, bothWays(bandwidth(sent), bandwidth(r)))
		}
	}
	return link
}

func linkEnd(t *pairrun.Trial, at int) probe.LinkEnd {
	side := t.Sides[at]
	end := probe.LinkEnd{
		Host: side.End.Host, Device: side.Device.Name, Port: side.Number, GIDIndex: side.GID.Index, PCI: side.Device.PCI,
		CPUs: t.Pinning[at].CPUs.String(), MemoryNode: t.MemoryNode[at], Registration: t.Registration[at],
	}
	if !side.Software() {
		end.RateGbps = side.RateGbps
	}
	if side.IsInfiniBand() {
		end.Address, end.PKeyIndex = fmt.Sprintf("LID %d", side.LID), new(side.PKeyIndex)
	} else if side.GID.Address.IsValid() {
		end.Address = side.GID.Address.String()
	}
	if gpu := t.GPUs[at]; gpu != nil {
		end.GPU = string(gpu.Address)
	}
	return end
}

func bandwidth(r *pairrun.Reading) probe.Bandwidth {
	return probe.Bandwidth{
		Op: cmp.Or(r.Op, probe.OpWrite), Memory: r.Memory, Direction: pairrun.Direction(r.Sender),
		Size: r.Size, QPs: len(r.Flows), AllRails: r.AllRails, Writes: r.Writes(), Seconds: r.Elapsed.Seconds(), Verified: r.Verified,
		Gbps: pairrun.Rounded(r.Gbps()), Mpps: pairrun.Rounded(float64(r.Writes()) / r.Elapsed.Seconds() / 1e6), PerQPGbps: r.PerQPGbps(),
		Loop: probe.Loop{
			Threads: r.Loop.Threads, TxDepth: r.Loop.Window, PostList: r.Loop.PostList, CQMod: r.Loop.CQMod,
			Inline: r.Inline, RelaxedOrdering: r.Relaxed,
		},
	}
}

// bothWays adds two directions up, as perftest does.
func bothWays(total, other probe.Bandwidth) probe.Bandwidth {
	total.Direction, total.Loop, total.Writes = probe.Both, probe.Loop{}, total.Writes+other.Writes
	total.Gbps, total.Mpps = pairrun.Rounded(total.Gbps+other.Gbps), pairrun.Rounded(total.Mpps+other.Mpps)
	total.Seconds, total.Verified = max(total.Seconds, other.Seconds), total.Verified && other.Verified
	for i := range min(len(total.PerQPGbps), len(other.PerQPGbps)) {
		total.PerQPGbps[i] = pairrun.Rounded(total.PerQPGbps[i] + other.PerQPGbps[i])
	}
	return total
}

// PairNotes say what was picked and assumed in a pair test.
func PairNotes(run *pairrun.Run) (notes []string) {
	noteIf := func(holds bool, format string, args ...any) {
		if holds {
			notes = lists.AddNew(notes, fmt.Sprintf(format, args...))
		}
	}
	for _, t := range run.Rails() {
		from, to := t.Sides[pairrun.Local], t.Sides[pairrun.Remote]
		unfair := func(r *pairrun.Reading) bool { return !run.Fair(r) && run.MinGbps == 0 && t.Ceiling(r.Memory).Gbps > 0 }
		noteIf(t.Loopback(), "A loopback link is one NIC talking to itself: it tests no cable and no switch, and has no ceiling.")
		noteIf(from.Software() || to.Software(),
			"Soft-RoCE runs on the CPU, so its speed has no ceiling, and says nothing of the network card.")
		noteIf(t.MTU < max(from.MTU, to.MTU) && t.MTU != run.MTU,
			"%v has an MTU of %d and %v of %d, so the test used %d.", from, from.MTU, to, to.MTU, t.MTU)
		noteIf(run.TooOldToRead && t.GPUs[pairrun.Local] != nil && run.Bandwidth,
			"The fabricprobe on %s is too old for the read of GPU memory, which was left out.", to.End.Host)
		noteIf(t.Routes.Faulty() && len(t.Readings) > 0, "Where a route is bad, the readings are those of flows that work.")
		noteIf(t.ShrunkSize > 0, "Writes of at most %s, %d at a time, were all that fitted the memory that could be locked.",
			prose.Bytes(int64(t.ShrunkSize)), t.ShrunkDepth)
		noteIf(slices.ContainsFunc(t.Judged(false), unfair),
			"Speed is held against the ceiling only for writes of 64 KiB or more, with 1 MiB in flight, for 20 ms or longer.")
		for at, side := range t.Sides {
			path, _ := t.PCIePath(at, probe.GPUMemory)
			unsure := t.GPUs[at] != nil && !facts.Beside(path.Distance)
			noteIf(unsure, "GPU memory has no pass mark where its way to the NIC leads through a CPU, or is not known.")
			noteIf(unsure && run.GPU == "" && len(side.End.Tree.GPUs()) > 1,
				"On %s no GPU is seen to be beside the NIC, so the choice of GPU is a guess. --gpu names one.", side.End.Host)
		}
		for _, usage := range t.Usage {
			noteIf(usage.Unlisted != "" && usage.Gbps == nil && len(t.Readings) > 0,
				"Whether a job was using a port could not be told: %s.", usage.Unlisted)
		}
	}
	isolated, _ := run.Crossings()
	noteIf(len(isolated) > 0, "The probes between rails that are apart have raised the ports' retry and time-out counters.")
	noteIf(run.SparedBusy, "A port that a job is using was not tried against the other rails, which would raise its error counters.")
	noteIf(run.TooOldToSweep && run.Sweep,
		"The fabricprobe on %s is too old for the route sweep, so each rail was tried on a few flows only.", run.Ends[pairrun.Remote].Host)
	noteIf(run.SkipVerify, "Payloads were not checked.")
	if run.Ends[pairrun.Local].Job == nil {
		return notes
	}
	for _, e := range run.Ends {
		noteIf(!e.Named && len(e.Job.Ports) == 0, "NCCL would use no RDMA port on %s, so the test took its fabric ports.", e.Host)
	}
	const used = "The test used the job's NICs and GIDs, with traffic class %d, SL %d and a QP count of %d."
	return append(notes, fmt.Sprintf(used, *run.TrafficClass, *run.SL, run.QPs))
}
