package jobcheck

import (
	"cmp"
	"net/netip"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	envcheck "fabricprobe/probe/internal/check/env"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about ranks that did not find each other.
var (
	Bootstrap = check.Define(check.Rule{
		Name:  "job.bootstrap",
		Title: "the ranks could not find each other at the start",
		Checks: "Fails if TCP connections between ranks cannot be made, if not all ranks join, if a port is taken, if the launcher " +
			"has too " +
			"few slots, or if the ranks run different releases of NCCL.",
		Why: "Ranks meet over TCP before any RDMA is used. A wrong interface, a firewall or a wrong count of ranks stops the job there.",
		Fix: "Name the interface over which all nodes reach each other, and start as many ranks as the job is told that it has.",
	})
	_ = Job.Add(jobCheck{Order: 70, Rules: check.Rules{Bootstrap, envcheck.SocketIfname}, Run: (*view).bootstrap})
)

const interfaceVariable = "NCCL_SOCKET_IFNAME"

func (v *view) bootstrap() {
	if events := v.of(joblog.NoInterface); len(events) > 0 {
		d := blame(envcheck.SocketIfname, setUp, probe.Shown, events,
			"the job died because %s has no interface that "+interfaceVariable+" allows.")
		if value, set := v.setting(anyHost(events), interfaceVariable); set {
			d.notef("It has %s=%s.", interfaceVariable, value)
		}
		v.claim(v.interfaceFix(d, anyHost(events)))
	}
	refused := v.of(joblog.NoConnection)
	stuck := v.stuckStarting()
	if local := v.unreachableInterface(); local != nil &&
		(len(refused)+len(stuck) > 0 || v.has(joblog.NotAllJoined, joblog.TimedOut, joblog.PeerClosed)) {
		d := propose(envcheck.SocketIfname, setUp, probe.Likely, joblog.Nobody,
			"the job could not start because NCCL took the interface %s, whose address %s other nodes cannot reach.", local.Interface,
			local.Address)
		d.notef("%s starts up over %s:%s (%v)", local.Host, local.Interface, local.Address, local.Place).cite(refused, nil)
		v.claim(v.interfaceFix(d, local.Host).settle(local.Host, probeSettings))
	}
	switch joining := v.of(joblog.NotAllJoined); {
	case len(refused) > 0:
		v.claim(v.noConnection(refused))
	case len(joining) > 0:
		d := propose(Bootstrap, unreached, probe.Likely, joblog.Nobody,
			"the job died because not all of its ranks joined it.").cite(joining, nil)
		d.advise("Look at the output of the ranks that are not here. See that the count of ranks, and the first node's address, are the " +
			"same on all.")
		v.claim(v.askForMore(d).settle("", probeSettings))
	case len(stuck) > 0 && !v.failed():
		d := propose(Bootstrap, suspected, probe.Possible, joblog.Nobody, "the log ends while %s waits for the others to join.",
			nameAll(stuck))
		v.claim(v.interfaceFix(d.advise("If the job stands still there, a rank has not started, or cannot be reached."), "").settle("",
			probeSettings))
	}
}

// stuckStarting returns the ranks that began to make a communicator, if none finished.
func (v *view) stuckStarting() (stuck []joblog.Who) {
	for _, p := range v.Processes {
		if p.Stage > joblog.Starting {
			return nil
		} else if p.Stage == joblog.Starting {
			stuck = append(stuck, p.Who)
		}
	}
	return stuck
}

var containerBridge = pattern.New(`^(docker|virbr|podman|lxcbr|br-)`)

// unreachableInterface finds a rank of a job on several nodes whose address means nothing to the others.
func (v *view) unreachableInterface() *joblog.Process {
	owners := map[string]string{}
	found, _ := lists.Find(v.Processes, func(p *joblog.Process) bool {
		address, err := netip.ParseAddr(p.Address)
		shared := cmp.Or(owners[p.Address], p.Host) != p.Host
		owners[p.Address] = p.Host
		return err == nil && p.Stage < joblog.Running &&
			(shared || address.Is4() && address.IsLinkLocalUnicast() || containerBridge.In(p.Interface) || p.Interface == "lo" &&
				len(v.hosts) > 1)
	})
	if v.oneNode() {
		return nil
	}
	return found
}

// interfaceFix names the interface, where a listing shows only one that could serve.
func (v *view) interfaceFix(d *draft, host string) *draft {
	usable := lists.Filter(v.nodeOf(host).Network.Netdevs, func(n rdma.Netdev) bool {
		return len(n.Addresses) > 0 && n.Name != "lo" && !containerBridge.In(n.Name)
	})
	if d.about(interfaceVariable); len(usable) == 1 {
		return d.run(prose.Command("export "+interfaceVariable+"=%s", "="+usable[0].Name))
	}
	return d.advise("Set %s to the interface over which all nodes reach each other. `fabricprobe env` names it.", interfaceVariable)
}

func (v *view) noConnection(events []*joblog.Event) *draft {
	// A refusal is what a peer that has already died gives.
	blocked := lists.Filter(events, func(e *joblog.Event) bool { return noRoute.In(e.Detail) })
	confidence := probe.Likely
	if len(blocked) > 0 {
		events = blocked
	} else {
		confidence = probe.Possible
	}
	peer := cmp.Or(events[0].Peer, "another rank")
	d := blame(Bootstrap, unreached, confidence, events, "the job died because %s could not connect to %s over TCP.", peer)
	if d.who, d.Host = joblog.Nobody, ""; len(blocked) > 0 {
		d.tier = path
	}
	d.advise("See that the rank there had not died first, and that no firewall stands between the nodes.")
	if events[0].Library == "MPI" {
		return d.advise("Keep MPI to the interface over which all nodes reach each other: --mca btl_tcp_if_include, or -iface in MPICH.").
			settle(anyHost(events), probeNode)
	}
	return v.askForMore(v.interfaceFix(d, anyHost(events))).settle(anyHost(events), probeSettings)
}
