package envcheck

import (
	"fmt"
	"regexp"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about the interface over which ranks find each other.
var (
	SocketIfname = check.Define(check.Rule{
		Name:  "env.socket-ifname",
		Title: "NCCL would start up over the wrong interface",
		Checks: "Fails if NCCL_SOCKET_IFNAME matches no interface with an address. Warns if it leads to the loopback, a " +
			"container bridge or an address of 169.254.0.0/16, which is often a BMC's. Unset, with several interfaces to choose from, it " +
			"is a remark.",
		Why: "Ranks find each other over TCP first. A list such as ^docker0 replaces NCCL's own exclusions, which lets the loopback in.",
		Fix: "Name the interface over which all nodes reach each other: NCCL_SOCKET_IFNAME==eth0.",
	})
	_ = Job.Add(jobCheck{Order: 70, Rules: check.Rules{SocketIfname}, Run: judge.socketInterface,
		Needs: needs{needRDMA.OrSilent(), needNCCL, known("NCCL_SOCKET_IFNAME")}})
)

// localOnly finds the interfaces whose addresses mean nothing to another node.
var localOnly = regexp.MustCompile(`^(lo$|docker|virbr|podman|lxcbr)`)

func (j judge) socketInterface() {
	const variable = "NCCL_SOCKET_IFNAME"
	names := j.SocketNames()
	found, ordered := j.SocketInterfaces()
	list, named := j.SocketList()
	finding := func(severity probe.Severity, summary string, evidence ...string) check.Finding {
		return SocketIfname.Finding(severity, summary, variable).WithEvidence(evidence...).WithFix(j.socketFix()...)
	}
	switch setting, quoted := j.Get(variable), j.quote(variable); {
	case ordered && len(found) > 0 && found[0].Address.Is4() && found[0].Address.IsLinkLocalUnicast():
		summary := fmt.Sprintf("NCCL would start up over %s, whose address %s is link-local.", names[0], found[0].Address)
		j.report(finding(probe.Warn, summary, "It comes first. Such an interface often leads only to the node's own BMC."),
			"link-local", setting, names[0])
	case !named && len(names) > 1 && len(j.NCCLPorts) > 0:
		summary := variable + " is not set, so NCCL starts up over whichever of " + prose.Count(len(names), "interface") + " comes first."
		evidence := "They are " + prose.List(names) + ". That is fine if the first is on the same network on every node."
		j.report(finding(probe.Info, summary, evidence), "unset", prose.List(names), setting.Origin)
	case !named:
	case len(names) > 0 && names[0] == jobenv.Loopback && list.Exclude:
		j.report(finding(probe.Warn, quoted+" lets NCCL start up over the loopback, which other nodes cannot reach.",
			"A list replaces NCCL's own exclusions, and the kernel lists lo first."), "loopback", setting)
	case len(names) > 0 && (names[0] == jobenv.Loopback || len(lists.Filter(names, localOnly.MatchString)) == len(names)):
		j.report(finding(probe.Warn, quoted+" makes NCCL start up over "+names[0]+", which other nodes cannot reach.",
			"That suits a job on one node only."), "local", setting, names[0])
	case len(names) > 0:
	case len(j.Node.Network.Netdevs) == 0:
		j.Skip(SocketIfname, "the source has no network interfaces", variable)
	default:
		none := finding(probe.Fail, quoted+" matches no interface that is up and has an address, so NCCL cannot start.")
		addressed := lists.Filter(j.Node.Network.Netdevs, func(n rdma.Netdev) bool { return len(n.Addresses) > 0 })
		others := prose.List(slices.DeleteFunc(lists.Map(addressed, func(n rdma.Netdev) string { return n.Name }), localOnly.MatchString))
		if others != "" {
			none = none.WithEvidence("The node has addresses on " + others + ".")
		}
		j.report(none, stopsTheJob, setting, others)
	}
}

// socketFix proposes the interface of the default route, if it has one name on every node.
func (j judge) socketFix() []string {
	own := defaultInterface(j.Settings)
	if own == "" || slices.ContainsFunc(j.AllEnvs, func(other *jobenv.Settings) bool { return defaultInterface(other) != own }) {
		return []string{prose.Advice("Name the interface over which all nodes reach each other: NCCL_SOCKET_IFNAME==NAME")}
	}
	return j.set("NCCL_SOCKET_IFNAME", "="+own)
}

func defaultInterface(s *jobenv.Settings) string {
	route, _ := lists.Find(s.Node.Network.Routes, func(r rdma.Route) bool { return r.To.Bits() == 0 && r.Table == rdma.MainTable })
	return route.Netdev
}
