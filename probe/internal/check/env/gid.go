package envcheck

import (
	"fmt"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about the address that each port would use.
var (
	GIDIndex = check.Define(check.Rule{
		Name:  "env.gid-index",
		Title: "the job would use a GID that does not work",
		Checks: "Works out each RoCE port's GID as NCCL and UCX do. Fails on a forced index whose slot is empty, " +
			"or warns where UCX then runs without the port. " +
			"Warns on a link-local or RoCE v1 GID beside a routable one, and on a mix of IPv4 and IPv6 GIDs.",
		Why: "Such a GID does not cross a router, so connections succeed and the first transfer ends with status 12. " +
			"Indices move with addresses and containers, so one that is right on one node can be wrong on the next.",
		Fix: "From NCCL 2.21, leave NCCL_IB_GID_INDEX unset. Before that, set it to the index of the routable RoCE v2 GID.",
	})
	_ = Job.Add(jobCheck{Order: 90, Rules: check.Rules{GIDIndex}, Run: judge.ncclGIDs,
		Needs: needs{needRDMA, needNCCLPorts, when(judge.hasRoCERails), known(ncclGID, gidFamily, gidRange, gidVersion)}})
	_ = Job.Add(jobCheck{Order: 160, Rules: check.Rules{GIDIndex}, Run: judge.ucxGIDs, Needs: needs{needRDMA, known(ucxGID)}})
)

// The variables that force a GID, and those that narrow NCCL's search for one.
const (
	ncclGID, ucxGID                 = "NCCL_IB_GID_INDEX", jobenv.UCXGID
	gidFamily, gidRange, gidVersion = "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM"
)

// gidFault is what is wrong with a port's GID.
type gidFault string

const emptySlot, linkLocal, roceV1 gidFault = "empty", "link-local", "RoCE v1"

// faultOf returns "" for a good GID. A port with nothing better to offer is the node's fault, not the job's.
func faultOf(choice jobenv.Choice) gidFault {
	gid, found := choice.GID()
	switch hasBetter := routableIndex(choice) >= 0; {
	case choice.GIDSlots == 0:
	case !found && (choice.Forced || hasBetter):
		return emptySlot
	case hasBetter && gid.Address.IsLinkLocalUnicast():
		return linkLocal
	case hasBetter && gid.Type == rdma.GIDRoCEv1:
		return roceV1
	}
	return ""
}

func gidOf(choice jobenv.Choice) rdma.GID {
	gid, _ := choice.GID()
	return gid
}

// routableIndex returns the index of a port's best GID, or -1 if even that does not cross routers.
func routableIndex(choice jobenv.Choice) int {
	if best, _ := choice.BestGID(); best.Routable() {
		return best.Index
	}
	return -1
}

// gidCause says why a library takes the GIDs that it does, how to change that, and from which values both are made.
type gidCause struct {
	why    string
	fix    []string
	values []any
}

// judgeGIDs reports the ports with each kind of fault together. It returns whether there was any.
func (j judge) judgeGIDs(library, variable string, choices []jobenv.Choice, explain func() gidCause) bool {
	if unread := lists.Filter(choices, func(c jobenv.Choice) bool { return c.GIDSlots == 0 }); len(unread) > 0 {
		j.SkipApart(GIDIndex.Unchecked("the source has no GID tables", namesOf(unread)...))
	}
	faulty := lists.Filter(choices, func(c jobenv.Choice) bool { return faultOf(c) != "" })
	for _, ports := range lists.GroupBy(faulty, faultOf) {
		fault, count, cause := faultOf(ports[0]), prose.Count(len(ports), "port"), explain()
		severity, summary := probe.Warn, fmt.Sprintf("%s would use a %s GID, which does not cross routers, on %s.", library, fault, count)
		if fault == emptySlot && variable == ucxGID {
			summary = "UCX would find an empty slot of the GID table on " + count + ", and run without RDMA there."
		} else if fault == emptySlot {
			severity, summary = probe.Fail, library+" would use an empty slot of the GID table on "+count+", and fail to connect."
		}
		finding := GIDIndex.Finding(severity, summary, subjects(variable, ports)...).WithEvidence(cause.why).WithFix(cause.fix...)
		for _, same := range lists.GroupBy(ports, routableIndex) {
			if index, names := routableIndex(same[0]), prose.List(namesOf(same)); index >= 0 {
				finding = finding.WithEvidence(fmt.Sprintf("The routable RoCE v2 GID is at index %d on %s.", index, names))
			}
		}
		j.report(finding, "fault", fault, cause.values, lists.Map(ports, routableIndex))
	}
	return len(faulty) > 0
}

// bestGIDs sums up the routable GIDs of every node's rails: the index if all share one, or else
// -1, and whether any is IPv6.
func (j judge) bestGIDs() (index int, ipv6 bool) {
	var indices []int
	for _, node := range j.AllEnvs {
		for _, port := range node.Rails {
			if best, _ := port.BestGID(); best.Routable() {
				indices, ipv6 = lists.AddNew(indices, best.Index), ipv6 || best.Address.Is6()
			}
		}
	}
	if len(indices) == 1 {
		return indices[0], ipv6
	}
	return -1, ipv6
}

func (j judge) hasRoCERails() bool { return len(j.roceRails()) > 0 }

func (j judge) ncclGIDs() {
	if !j.judgeGIDs("NCCL", ncclGID, j.roceRails(), j.explainNCCLGID) {
		j.mixedFamilies()
	}
}

func (j judge) explainNCCLGID() (c gidCause) {
	index, ipv6 := j.bestGIDs()
	forced, searches := j.roceRails()[0].Forced, j.Version.Minor >= jobenv.AutoGIDSince
	switch {
	case forced:
		c.why, c.values = "The job has "+j.quote(ncclGID)+".", []any{j.Get(ncclGID), searches}
	case !searches:
		c.why = fmt.Sprintf("NCCL %s takes index 0 unless it is told another.", j.Version)
		c.values = []any{j.Version.Minor, j.Get(ncclGID).Origin}
	default:
		c.why = "NCCL looks for an IPv4 GID of RoCE v2, and stays at index 0 if it finds none."
		for _, name := range []string{gidVersion, gidFamily, gidRange} {
			if j.Text(name) != "" {
				c.why = "NCCL's search of the table is narrowed by " + j.quote(name) + "."
				c.fix, c.values = append(c.fix, j.unset(name)), append(c.values, j.Get(name))
			}
		}
	}
	switch {
	case index >= 0 && !searches:
		c.fix = j.set(ncclGID, strconv.Itoa(index))
		return c
	case !searches:
		c.fix = []string{prose.Advice("No one index fits every port. Upgrade to NCCL 2.21 or later, and leave %s unset.", ncclGID)}
		return c
	case forced:
		c.fix = []string{j.unset(ncclGID), prose.Advice("From 2.21, NCCL finds each port's GID by itself.")}
		if index >= 0 {
			c.fix = append(c.fix, prose.Advice("An older one needs %s=%d.", ncclGID, index))
		}
	}
	if ipv6 {
		c.fix, c.values = append(c.fix, j.set(gidFamily, "AF_INET6")...), append(c.values, j.Get(gidFamily).Origin)
	}
	return c
}

// mixedFamilies holds a node's GIDs against the job's first, since IPv4 and IPv6 ends cannot connect.
func (j judge) mixedFamilies() {
	first := judge{Settings: j.AllEnvs[0]}.roceRails()
	if len(first) == 0 || !gidOf(first[0]).Routable() {
		return
	}
	ipv4, family := gidOf(first[0]).Address.Is4(), map[bool]string{true: "IPv4", false: "IPv6"}
	odd := lists.Filter(j.roceRails(), func(c jobenv.Choice) bool { return gidOf(c).Routable() && gidOf(c).Address.Is4() != ipv4 })
	if len(odd) == 0 {
		return
	}
	evidence := fmt.Sprintf("It is %s on %s of %s, and %s on %s.",
		family[ipv4], first[0].Name(), j.AllEnvs[0].Node.Title(), family[!ipv4], prose.List(namesOf(odd)))
	fix, forcedIn := prose.Advice("Give every rail an address of one family, and name that in NCCL_IB_ADDR_FAMILY."), ""
	if odd[0].Forced {
		fix, forcedIn = j.unset(ncclGID), j.Get(ncclGID).Origin
	}
	finding := GIDIndex.Finding(probe.Warn, "NCCL would use IPv4 GIDs on some ports and IPv6 ones on others.", subjects(ncclGID, odd)...)
	j.report(finding.WithEvidence(evidence).WithFix(fix), "mixed", forcedIn)
}

func (j judge) ucxGIDs() {
	if j.killsUCX(ucxGID) {
		return
	}
	forced := lists.Filter(j.inFabric(j.UCXPorts), func(c jobenv.Choice) bool { return c.Forced })
	j.judgeGIDs("UCX", ucxGID, forced, func() gidCause {
		fix := []string{j.unset(ucxGID), prose.Advice("UCX finds each port's GID by itself.")}
		return gidCause{"The job has " + j.quote(ucxGID) + ".", fix, []any{j.Get(ucxGID)}}
	})
}
