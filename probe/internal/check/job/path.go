package jobcheck

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	envcheck "fabricprobe/probe/internal/check/env"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about connections that failed.
var (
	PathFailed = check.Define(check.Rule{
		Name:  "job.path-failed",
		Title: "RDMA traffic between the job's nodes stopped, or never flowed",
		Checks: "Fails on connections that ran out of retries, or could not be made, unless their peer had died first. " +
			"If they share one end, that end is blamed. A single one blames the path.",
		Why: "Both ends of a dead path report each other, and the other ranks then time out.",
		Fix: "Run the `fabricprobe pair` that the report names, which tells a dead port from a wrong GID, route or MTU.",
	})
	_ = Job.Add(jobCheck{Order: 40, Run: (*view).paths,
		Rules: check.Rules{PathFailed, envcheck.GIDIndex, envcheck.HCASelection, pciecheck.ACSRedirect, RankMissing}})
)

var noRoute = pattern.New(`timed out|unreachable|No route`)

// pathFailures returns the events that say that packets did not get through, each with its peer where that can be told.
func (v *view) pathFailures() (failures []*joblog.Event) {
	for _, e := range v.of(joblog.BadCompletion, joblog.QPRefused, joblog.Undelivered) {
		if e.Kind == joblog.BadCompletion && e.Number != joblog.RetriesExceeded || e.Kind == joblog.QPRefused && !noRoute.In(e.Detail) {
			continue
		}
		failure := *e
		if address, err := netip.ParseAddr(e.Peer); e.Peer == "localhost" || err == nil && address.IsLoopback() {
			failure.Peer = ""
		}
		if failure.Peer == "" && e.Kind != joblog.Undelivered {
			failure.Peer = v.onlyPeer(e)
		}
		// UCX gives a rail's address, which no other line ties to a host.
		if own := slices.Index(v.hosts, e.Host); len(v.hosts) == 2 && own >= 0 &&
			(failure.Peer == "" || (v.allRanksSeen() || e.Library == "UCX") && !slices.Contains(v.hosts, e.Peer)) {
			failure.Peer = v.hosts[1-own]
		}
		failures = append(failures, &failure)
	}
	// One that names no writer is a launcher's or PyTorch's copy.
	if named := lists.Filter(failures, func(e *joblog.Event) bool { return e.Host != "" }); len(named) > 0 {
		return named
	}
	return failures
}

// onlyPeer returns the host to which all of a rank's channels lead, in the direction that failed.
func (v *view) onlyPeer(e *joblog.Event) string {
	own := v.byRank[e.Rank]
	if own == nil {
		return ""
	}
	peers := map[string][]int{"Send": own.SendsTo, "Recv": own.ReceivesFrom,
		"": lists.AddNew(slices.Clone(own.SendsTo), own.ReceivesFrom...)}[e.Request]
	if len(peers) != 1 || v.byRank[peers[0]] == nil {
		return ""
	}
	return v.byRank[peers[0]].Host
}

func (v *view) allRanksSeen() bool { return v.Size > 0 && len(v.Processes) >= v.Size }

func (v *view) paths() {
	v.refusedQPs()
	v.otherStatuses()
	if failed := v.of(joblog.OFIFailed); len(failed) > 0 {
		v.claim(blame(PathFailed, path, probe.Likely, failed, "the job died because libfabric could not carry a transfer of %s.").
			advise("See that the peer's rank had not died first. On EFA, the security group must allow all traffic to and from itself.").
			advise("`fabricprobe pair` cannot test EFA or Slingshot: run nccl-tests between these nodes.").
			settle(anyHost(failed), probeNode))
	}
	failures := v.pathFailures()
	if down := slices.Concat(v.Of(joblog.PortWentDown), v.of(joblog.DeviceFatal)); len(down) > 0 && v.failed() {
		v.claim(v.deadDevice(down, failures))
	}
	if len(failures) == 0 {
		return
	}
	if d := v.linkLocalGID(failures); d != nil {
		v.claim(d)
	}
	nameAddress(failures)
	v.claim(v.sharedEnd(failures).cite(failures, func(e *joblog.Event) string {
		how := cmp.Or(e.Detail, fmt.Sprint("status ", e.Number))
		return fmt.Sprintf("%s could not reach %s (%s)", cmp.Or(e.Host, "A rank"), cmp.Or(e.Peer, "its peer"), how)
	}))
}

func (v *view) deadDevice(down, failures []*joblog.Event) *draft {
	e, what := down[0], "went down"
	if e.Kind == joblog.DeviceFatal {
		what = "failed: " + e.Detail
	}
	d := propose(PathFailed, path, probe.Likely, onHost(e.Host), "the job died because %s %s.", portName(e.Host, e.Device), what)
	d.about(portSubject(e.Device)).cite(slices.Concat(down[:1], failures), nil)
	return d.advise("Read the node's kernel log and the switch port's. If the link flapped, reseat its cable.").settle(e.Host, probeNode)
}

func portName(host, device string) string {
	return cmp.Or(host, "a node") + "'s " + cmp.Or(device, "RDMA port")
}

func portSubject(device string) string {
	if device == "" {
		return ""
	}
	return rdma.PortName(device, 1)
}

// nameAddress is for a log that does not say which host has which address. A node whose port has died fails with several
// peers, and they with it. So if all failures are from one host or to one address, the two are one node.
func nameAddress(failures []*joblog.Event) {
	unnamed := lists.Filter(failures, func(e *joblog.Event) bool { return joblog.IsAddress(e.Peer) && e.Host != "" })
	unnamed = lists.Map(lists.GroupBy(unnamed, func(e *joblog.Event) [2]string { return [2]string{e.Host, e.Peer} }),
		func(same []*joblog.Event) *joblog.Event { return same[0] })
	if len(unnamed) < 3 {
		return
	}
	commonest := func(events []*joblog.Event, of func(*joblog.Event) string) []*joblog.Event {
		return slices.MaxFunc(append(lists.GroupBy(events, of), nil), func(a, b []*joblog.Event) int { return len(a) - len(b) })
	}
	host, peer := func(e *joblog.Event) string { return e.Host }, func(e *joblog.Event) string { return e.Peer }
	from, to := commonest(unnamed, host), commonest(unnamed, peer)
	if len(from) > len(to) {
		to = commonest(lists.Filter(unnamed, func(e *joblog.Event) bool { return e.Host != from[0].Host }), peer)
	} else {
		from = commonest(lists.Filter(unnamed, func(e *joblog.Event) bool { return e.Peer != to[0].Peer }), host)
	}
	if len(from) == 0 || len(to) == 0 || len(from)+len(to) != len(unnamed) ||
		slices.ContainsFunc(to, func(e *joblog.Event) bool { return e.Host == from[0].Host }) {
		return
	}
	for address, i := to[0].Peer, 0; i < len(failures); i++ {
		if failures[i].Peer == address {
			failures[i].Peer = from[0].Host
		}
	}
}

// sharedEnd blames the host that the failed connections have in common, or else the path.
func (v *view) sharedEnd(failures []*joblog.Event) *draft {
	pairs := lists.GroupBy(lists.Filter(failures, func(e *joblog.Event) bool { return e.Host != "" && e.Peer != "" }),
		func(e *joblog.Event) [2]string { return [2]string{min(e.Host, e.Peer), max(e.Host, e.Peer)} })
	involved, worst := map[string]int{}, ""
	for _, pair := range pairs {
		for _, host := range lists.AddNew(nil, pair[0].Host, pair[0].Peer) {
			if involved[host]++; involved[host] > involved[worst] {
				worst = host
			}
		}
	}
	// Once a rank has given up, its other peers fail too, so a few pairs may stand aside.
	switch {
	case len(pairs) >= 2 && 4*involved[worst] >= 3*len(pairs):
		return v.deadEnd(worst, failures)
	case len(pairs) == 1:
		return v.deadPath(pairs[0])
	case len(pairs) == 0:
		d := propose(PathFailed, path, probe.Likely, joblog.Nobody, "the job died because %s could not reach a peer over RDMA.",
			name(failures))
		d.about(portSubject(failures[0].Device)).advise("The log does not name the peer. Test each pair, and see that the peer's rank " +
			"had not died first.")
		return v.testFabric(d)
	}
	d := propose(PathFailed, path, probe.Likely, joblog.Nobody,
		"the job died because RDMA failed between %d pairs of nodes, which share no one end.", len(pairs))
	if slices.ContainsFunc(failures, func(e *joblog.Event) bool { return joblog.IsAddress(e.Peer) }) {
		d.Summary = fmt.Sprintf("The job died because RDMA failed on %d connections, and the log does not say whose addresses those are.",
			len(pairs))
		return v.testFabric(v.askForMore(d.advise("Look the addresses up. A node that is in all of them is the one to test.")))
	}
	d.advise("Suspect what they do share: a switch, the traffic class, or rails that the job crosses and that have no route to each other.")
	return v.testFabric(d)
}

// deviceOf returns the device that a host's failures were all on, or else its only one.
func (v *view) deviceOf(host string, failures []*joblog.Event) string {
	var devices []string
	for _, e := range failures {
		if e.Host == host && e.Device != "" {
			devices = lists.AddNew(devices, e.Device)
		} else if e.Peer == host && e.PeerDevice != "" {
			devices = lists.AddNew(devices, e.PeerDevice)
		}
	}
	if nics := v.processOn(host).NICs; len(devices) == 0 && len(nics) == 1 {
		return nics[0].Device
	} else if len(devices) != 1 {
		return ""
	}
	return devices[0]
}

func (v *view) deadEnd(host string, failures []*joblog.Event) *draft {
	device := v.deviceOf(host, failures)
	var partners []string
	for _, e := range failures {
		if e.Host == host && e.Peer != "" && e.Peer != host {
			partners = append(partners, e.Peer)
		} else if e.Peer == host && e.Host != host {
			partners = append(partners, e.Host)
		}
	}
	from := slices.MinFunc(append(partners, "~"), rdma.CompareNames)
	command := pairCommand(host, v.deviceOf(from, failures))
	if v.deviceOf(from, failures) == "" && safeName.In(device) {
		command += prose.Command(" --remote-device %s", device)
	}
	return propose(PathFailed, path, probe.Likely, onHost(host), "the job died because %s stopped passing traffic.",
		portName(host, device)).
		about(portSubject(device)).advise("If the test fails too, check that port's cable and its switch port.").settle(from, command)
}

func (v *view) deadPath(failures []*joblog.Event) *draft {
	ends := []string{failures[0].Host, failures[0].Peer}
	if slices.Contains(v.hosts, ends[1]) {
		slices.SortFunc(ends, rdma.CompareNames)
	}
	what := "stopped carrying RDMA traffic"
	if v.neverWorked(failures) {
		what = "carries no RDMA traffic, from the first message on"
	}
	d := propose(PathFailed, path, probe.Likely, joblog.Nobody, "the job died because the path between %s and %s %s.", ends[0], ends[1],
		what)
	d.about(ends[0], ends[1], portSubject(v.deviceOf(ends[0], failures)), portSubject(v.deviceOf(ends[1], failures)))
	d.advise("One connection cannot show which end is at fault. The test tells a dead port from a wrong GID, route or MTU.")
	if gids := failures[0].GIDs; len(gids) >= 2 {
		d.notef("The connection was from the GID %s to %s.", gids[0], gids[1])
	}
	if ends[0] == ends[1] {
		return d.settle(ends[0], "fabricprobe pair --self")
	}
	return d.settle(ends[0], pairCommand(ends[1], v.deviceOf(ends[0], failures)))
}

func (v *view) neverWorked(failures []*joblog.Event) bool {
	return failures[0].Kind == joblog.QPRefused ||
		len(v.Progress) > 0 && !slices.ContainsFunc(v.Progress, func(p joblog.Progress) bool { return p.Completed > 0 })
}
