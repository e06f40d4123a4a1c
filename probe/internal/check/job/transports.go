package jobcheck

import (
	"math/bits"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	envcheck "fabricprobe/probe/internal/check/env"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rules about which way the data took.
var (
	MixedTransports = check.Define(check.Rule{
		Name:  "job.mixed-transports",
		Title: "some ranks use RDMA, and others TCP",
		Checks: "Fails if ranks of one job chose different networks, or say that their peer did. The nodes on TCP are blamed. " +
			"Warns if a job that did not finish has nodes with another plugin, or another number of ports.",
		Why: "A rank that finds no RDMA device takes TCP in silence, and cannot connect to those that found one. Both ends report it.",
		Fix: "Give those nodes' ranks their devices: the driver, an active port, and /dev/infiniband in a container.",
	})
	TCPFallback = check.Define(check.Rule{
		Name:   "job.tcp-fallback",
		Title:  "the job ran over TCP between its nodes",
		Checks: "Warns if NCCL used sockets between nodes that show signs of an RDMA device. Without such signs it is a remark.",
		Why:    "The job works, at a small part of the fabric's speed.",
		Fix:    "Give the ranks their devices and libibverbs, and remove NCCL_IB_DISABLE or a list of NICs that matches none.",
	})
	_ = Job.Add(jobCheck{Order: 15, Rules: check.Rules{MixedTransports}, Run: (*view).mixedTransports})
	_ = Job.Add(jobCheck{Order: 85, Rules: check.Rules{TCPFallback, envcheck.HCASelection}, Run: (*view).tcpFallback})
	_ = Job.Add(jobCheck{Order: 86, Rules: check.Rules{envcheck.HCASelection, pciecheck.PortsExceedLink}, Run: (*view).nicChoice})
)

const giveDevices = "See that the driver is loaded and a port is active, and that a container has /dev/infiniband and libibverbs."

func (v *view) onSockets() []*joblog.Process {
	return lists.Filter(v.Processes, func(p *joblog.Process) bool { return p.Network == "Socket" })
}

func (v *view) mixedTransports() {
	said, sockets := v.of(joblog.OtherTransport), v.onSockets()
	onRDMA, anyRDMA := lists.Find(v.Processes, func(p *joblog.Process) bool { return p.Network != "" && p.Network != "Socket" })
	who := lists.Map(sockets, func(p *joblog.Process) joblog.Who { return p.Who })
	if len(said) == 0 && (!anyRDMA || len(sockets) == 0 || v.finished || onRDMA.Host == sockets[0].Host) {
		return
	}
	if len(who) == 0 { // The message gives the peer's type first, and 3 is that of sockets.
		who = whoOf(lists.Filter(said, func(e *joblog.Event) bool { return e.Detail == "4 != 3" || e.Detail == "ob1" }))
	}
	d := absentee(probe.Shown, who, "the job died because %s used TCP, while the others used RDMA.")
	if d.Rule, d.tier = MixedTransports.Name, setUp; len(who) == 0 || len(said) == 0 {
		d.confidence = probe.Likely
	}
	if len(sockets) > 0 && sockets[0].NoNIC {
		d.notef("%s found no RDMA device (%v)", sockets[0].Host, sockets[0].Place)
	}
	v.claim(d.cite(said, nil).cite(v.Of(joblog.WrongProvider, joblog.CannotOpenNIC), nil).advise(giveDevices).settle(d.Host, probeNode))
}

func (v *view) tcpFallback() {
	sockets := v.onSockets()
	if len(sockets) == 0 || len(v.hosts) < 2 && sockets[0].Used == 0 {
		return
	}
	p := sockets[0]
	node := v.nodeOf(p.Host)
	var sign string
	off, _ := v.setting(p.Host, "NCCL_IB_DISABLE")
	switch list, listed := v.setting(p.Host, "NCCL_IB_HCA"); {
	case listed && off != "1" && v.listMatchesNone(p, list):
		return
	case slices.ContainsFunc(node.Ports(node.Tree()), facts.Port.Active):
		sign = "The node has an active RDMA port."
	case len(v.Of(joblog.WrongProvider, joblog.CannotOpenNIC)) > 0:
		sign = "It has RDMA devices that could not be opened."
	case listed && off != "1":
		sign = "It has NCCL_IB_HCA=" + list + ", which matches no active port."
	}
	d := propose(TCPFallback, degraded, probe.Likely, joblog.Nobody, "the job runs over TCP between its nodes, and not over RDMA.")
	d.notef("%s uses the network Socket (%v)", p.Host, p.Place)
	if off == "1" {
		d.about("NCCL_IB_DISABLE").notef("It has NCCL_IB_DISABLE=1.").run("unset NCCL_IB_DISABLE")
	}
	switch d.advise(giveDevices); {
	case sign != "":
		v.claim(d.severity(probe.Warn).notef("%s", sign).settle(p.Host, probeNode, probeSettings))
	case !v.failed():
		v.Report(d.severity(probe.Info).notef("Nothing shows that the nodes have an RDMA NIC.").Finding)
	}
}

// listMatchesNone claims that a list of NICs is why a process found none, if its node has active ports that it does not name.
func (v *view) listMatchesNone(p *joblog.Process, list string) bool {
	node, names := v.nodeOf(p.Host), jobenv.ParseNameList(list)
	active := lists.Filter(node.Ports(node.Tree()), facts.Port.Active)
	if len(active) == 0 || names.Exclude || slices.ContainsFunc(active, func(port facts.Port) bool {
		return slices.ContainsFunc(names.Entries, func(e jobenv.NameEntry) bool { return strings.HasPrefix(port.Device.Name, e.Name) })
	}) {
		return false
	}
	v.claim(propose(envcheck.HCASelection, degraded, probe.Shown, joblog.Nobody,
		"the job runs over TCP, because NCCL_IB_HCA=%s matches no active port.", list).
		severity(probe.Warn).about("NCCL_IB_HCA").notef("%s uses the network Socket (%v)", p.Host, p.Place).
		notef("Its active ports are %s.", prose.List(facts.PortNames(active))).advise("Name those of the fabric, or unset it."))
	return true
}

func (v *view) nicChoice() {
	for _, p := range v.Processes {
		list := jobenv.ParseNameList(p.Settings["NCCL_IB_HCA"])
		unmeant := lists.Filter(p.NICs, func(nic joblog.NIC) bool {
			named := slices.ContainsFunc(list.Entries, func(e jobenv.NameEntry) bool { return e.Name == nic.Device })
			return !named && !list.Exclude && slices.ContainsFunc(list.Entries, func(e jobenv.NameEntry) bool {
				return strings.HasPrefix(nic.Device, e.Name) &&
					slices.ContainsFunc(p.NICs, func(own joblog.NIC) bool { return own.Device == e.Name })
			})
		})
		if len(unmeant) > 0 {
			v.claim(takenByPrefix(p, unmeant))
			break
		}
	}
	v.unusedNICs()
}

func takenByPrefix(p *joblog.Process, unmeant []joblog.NIC) *draft {
	ports, list := lists.Map(unmeant, func(nic joblog.NIC) string { return rdma.PortName(nic.Device, nic.Port) }), p.Settings["NCCL_IB_HCA"]
	return propose(envcheck.HCASelection, degraded, probe.Shown, joblog.Nobody, "NCCL_IB_HCA=%s is a prefix, and so also took %s.", list,
		prose.List(ports)).
		severity(probe.Warn).about("NCCL_IB_HCA").about(ports...).notef("%s uses %s (%v)", p.Host, prose.Count(len(p.NICs), "port"),
		p.Place).
		run(prose.Command("export NCCL_IB_HCA=%s", "="+list))
}

// unusedNICs remarks on a node whose channels all go through one of two ports that look like one card's.
func (v *view) unusedNICs() {
	for _, onHost := range lists.GroupBy(v.Processes, func(p *joblog.Process) string { return p.Host }) {
		used := uint64(0)
		for _, p := range onHost {
			used |= p.Used
		}
		listing := &v.nodeOf(onHost[0].Host).Listing
		nics := listing.NICs
		if bits.OnesCount64(used) != 1 || len(nics) != 2 || listing.Class(nics[0], nics[1]) != "PIX" || onHost[0].Network == "Socket" {
			continue
		}
		d := propose(pciecheck.PortsExceedLink, suspected, probe.Possible, joblog.Nobody,
			"NCCL uses only one of the two NICs %s and %s, which look like the two ports of one card.", nics[0], nics[1])
		d.severity(probe.Info).about(nics...).notef("Every channel of %s goes through NIC %d (%v)", onHost[0].Host,
			bits.TrailingZeros64(used),
			onHost[0].Place).
			notef("nvidia-smi shows the two as PIX to each other, with the same path to each GPU.").
			advise("If one PCIe link feeds both ports, one fills it already, and the second would add nothing.")
		v.claim(d.settle(onHost[0].Host, probeNode))
		return
	}
}
