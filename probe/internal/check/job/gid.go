package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	envcheck "fabricprobe/probe/internal/check/env"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
)

const gidVariable = "NCCL_IB_GID_INDEX"

// linkLocalGID goes by the GID in the message, else by that which a listing shows at NCCL's index. With neither, NCCL's old
// default, index 0, is link-local on nearly every RoCE port.
func (v *view) linkLocalGID(failures []*joblog.Event) *draft {
	e, quoted := lists.Find(failures, func(e *joblog.Event) bool { return len(e.GIDs) > 0 })
	e = cmp.Or(e, failures[0])
	nics, index, node := v.processOn(e.Host).NICs, v.gidIndex(e.Host), v.nodeOf(e.Host)
	if slices.ContainsFunc(nics, func(nic joblog.NIC) bool { return !nic.RoCE }) || e.Kind == joblog.Undelivered ||
		len(v.Progress) > 0 && !v.neverWorked(failures) {
		return nil
	}
	listed := lists.Filter(node.Ports(node.Tree()), func(p facts.Port) bool { return !p.IsInfiniBand() && len(p.GIDs) > 0 })
	d := propose(envcheck.GIDIndex, path, probe.Likely, joblog.Nobody, "the job died because NCCL uses a GID that crosses no router.")
	switch {
	case quoted && strings.HasPrefix(e.GIDs[0], "fe80:"):
	case !quoted && len(listed) > 0 &&
		slices.ContainsFunc(listed[0].GIDs, func(gid rdma.GID) bool { return gid.Index == index && !gid.Routable() }):
		d.notef("The GID at index %d of %s is link-local, or of RoCE v1.", index, listed[0].Name())
	case !quoted && len(listed) == 0 && len(nics) > 0 && index == 0:
		d.tier, d.confidence = degraded, probe.Possible
		d.Summary = "NCCL takes GID index 0, which on RoCE is nearly always link-local, and then crosses no router."
	default:
		return nil
	}
	return v.gidFix(d.about(gidVariable).cite([]*joblog.Event{e}, nil), e.Host).
		settle(e.Host, probeSettings, pairCommand(e.Peer, e.Device)+" --from-env")
}

// gidFix names the right index, where a listing shows the GIDs.
func (v *view) gidFix(d *draft, host string) *draft {
	node := v.nodeOf(host)
	for _, port := range node.Ports(node.Tree()) {
		if best, _ := port.BestGID(); best.Routable() {
			d.notef("The routable RoCE v2 GID of %s is at index %d.", port.Name(), best.Index)
			return d.run(fmt.Sprintf("export %s=%d", gidVariable,
				best.Index)).advise("Or use NCCL 2.26.2 or later with it unset, which finds each port's.")
		}
	}
	return d.advise("With NCCL 2.21 or later, unset %s. Before that, set it to the RoCE v2 index that `show_gids` gives the port's "+
		"address.",
		gidVariable)
}

// refusedQPs judges a connection that the driver would not even set up.
func (v *view) refusedQPs() {
	refused := lists.Filter(v.of(joblog.QPRefused), func(e *joblog.Event) bool { return !noRoute.In(e.Detail) })
	if len(refused) == 0 && !v.has(joblog.OtherLinkLayer) {
		return
	}
	layers := map[bool]bool{}
	for _, p := range v.Processes {
		for _, nic := range p.NICs {
			layers[nic.RoCE] = true
		}
	}
	if said := v.of(joblog.OtherLinkLayer); len(said) > 0 || len(layers) == 2 {
		events := slices.Concat(said, refused)
		v.claim(blame(envcheck.HCASelection, setUp, probe.Likely, events,
			"the job died because %s tried to connect an InfiniBand port to a RoCE one.").
			about("NCCL_IB_HCA").advise("Name only the fabric's ports in NCCL_IB_HCA. `fabricprobe env` prints the "+
			"list.").settle(anyHost(events),
			probeSettings))
		return
	}
	host := anyHost(refused)
	d := blame(envcheck.GIDIndex, setUp, probe.Likely, refused, "the job died because %s could not set up a connection with its GID.")
	if index, node := v.gidIndex(host), v.nodeOf(host); index >= 0 && slices.ContainsFunc(node.Ports(node.Tree()), func(p facts.Port) bool {
		return p.GIDSlots > 0 && !slices.ContainsFunc(p.GIDs, func(gid rdma.GID) bool { return gid.Index == index })
	}) {
		d.Summary, d.confidence = fmt.Sprintf("The job died because NCCL takes GID index %d, whose slot is empty.", index), probe.Shown
	}
	v.claim(v.gidFix(d.about(gidVariable), host).settle(host, probeSettings))
}

// gidIndex returns the one that NCCL is known to take, or -1.
func (v *view) gidIndex(host string) int {
	if text, set := v.setting(host, gidVariable); set {
		index, _, _ := jobenv.ParseInt(text)
		return index
	}
	if len(v.Versions) > 0 && v.Versions[0][1] < jobenv.AutoGIDSince {
		return 0
	}
	return -1
}
