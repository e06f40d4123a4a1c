package describe

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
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
	}
	if from.IsInfiniBand() {
		link.Transport = rdma.InfiniBand
	}
	switch {
	case t.Unreachable():
		link.Status = probe.LinkUnreachable
	case t.Failure != nil || t.GPUFailure != nil:
		link.Status = probe.LinkFailed
	case grade.Slow:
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
		Memory: r.Memory, Direction: []probe.Direction{pairrun.Local: probe.Send, pairrun.Remote: probe.Receive}[r.Sender],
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

func jobSettings(run *pairrun.Run) (settings []probe.NodeSettings) {
	works := func(t *pairrun.Trial) bool {
		return t.Carries && t.Failure == nil && !t.SharesPort || t.Alternative != nil
	}
	rails := lists.Filter(run.Rails(), works)
	if !run.WholeFabric() || len(rails) == 0 {
		return nil
	}
	rails = pairrun.Fastest(rails)
	crossNIC := "2"
	if isolated, broken := run.Crossings(); len(isolated)+len(broken) > 0 {
		crossNIC = "0"
		if pairrun.KnownOutOfOrder(rails) {
			return nil // No setting lines such rails up.
		}
	}
	paths := lists.Map(rails, func(t *pairrun.Trial) *pairrun.Path { return cmp.Or(t.Alternative, &t.Path) })
	for at, e := range run.Ends {
		var ports []string
		var gids, pkeys []int
		for _, path := range paths {
			side := path.Sides[at]
			ports, gids, pkeys = lists.AddNew(ports, side.Name()), lists.AddNew(gids, side.GID.Index), lists.AddNew(pkeys, side.PKeyIndex)
		}
		list := strings.Join(ports, ",")
		variables := []probe.Variable{{Name: "NCCL_IB_HCA", Value: "=" + list}, {Name: "NCCL_CROSS_NIC", Value: crossNIC}}
		setIf := func(needed bool, name string, value int) {
			if needed {
				variables = append(variables, probe.Variable{Name: name, Value: strconv.Itoa(value)})
			}
		}
		// Each of these holds for all of a node's NICs, so where they differ the library must be left to choose.
		setIf(len(gids) == 1 && paths[0].Sides[at].IsEthernet(), "NCCL_IB_GID_INDEX", gids[0])
		setIf(len(pkeys) == 1 && pkeys[0] != 0, "NCCL_IB_PKEY", pkeys[0])
		setIf(paths[0].TrafficClass != 0, "NCCL_IB_TC", paths[0].TrafficClass)
		setIf(paths[0].SL != 0, "NCCL_IB_SL", paths[0].SL)
		variables = append(variables, probe.Variable{Name: "UCX_NET_DEVICES", Value: list})
		settings = append(settings, probe.NodeSettings{Host: e.Host, Variables: variables})
	}
	return settings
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
		noteIf(t.ShrunkSize > 0, "Writes of at most %s, %d at a time, were all that fitted the memory that could be locked.",
			prose.Bytes(int64(t.ShrunkSize)), t.ShrunkDepth)
		noteIf(slices.ContainsFunc(t.Judged(false), unfair),
			"Speed is held against the ceiling only for writes of 64 KiB or more, with 1 MiB in flight, for 20 ms or longer.")
		for _, usage := range t.Usage {
			noteIf(usage.Unlisted != "" && usage.Gbps == nil && len(t.Readings) > 0,
				"Whether a job was using a port could not be told: %s.", usage.Unlisted)
		}
	}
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
