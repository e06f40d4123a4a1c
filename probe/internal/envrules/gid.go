package envrules

import (
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

const (
	ncclGIDVariable = "NCCL_IB_GID_INDEX"
	emptySlot       = "an empty slot"
)

// gidFault says what is wrong with a port's GID, or returns "". A port with nothing better to
// offer is the node's fault, not the job's.
func gidFault(choice jobenv.Choice) string {
	gid, found := choice.GID()
	best, _ := choice.BestGID()
	switch {
	case !found && choice.Forced:
		return emptySlot
	case !best.Routable():
	case !found:
		return emptySlot
	case gid.Address.IsLinkLocalUnicast():
		return "a link-local GID"
	case gid.Type == rdma.GIDRoCEv1:
		return "a RoCE v1 GID"
	}
	return ""
}

// judgeGIDs reports the ports with each kind of fault together. It returns whether there was any.
func (j *judge) judgeGIDs(library, variable string, choices []jobenv.Choice, why string, fix []string) bool {
	var faults, blind []string
	ports := map[string][]jobenv.Choice{}
	for _, choice := range choices {
		if choice.GIDSlots == 0 {
			blind = append(blind, choice.Name())
		} else if fault := gidFault(choice); fault != "" {
			if ports[fault] == nil {
				faults = append(faults, fault)
			}
			ports[fault] = append(ports[fault], choice)
		}
	}
	if len(blind) > 0 {
		j.skip(rules.EnvGIDIndex, "the source has no GID tables", blind...)
	}
	for _, fault := range faults {
		names := facts.PortNames(portsOf(ports[fault]))
		severity, summary := probe.Warn, fmt.Sprintf("%s would use %s, which does not cross routers, on %s.", library, fault, prose.Count(len(names), "port"))
		if fault == emptySlot {
			severity, summary = probe.Fail, fmt.Sprintf("%s would use an empty slot of the GID table on %s, and fail to connect.", library, prose.Count(len(names), "port"))
		}
		evidence := append([]string{why}, describeBest(ports[fault])...)
		j.add(rules.EnvGIDIndex.Finding(severity, summary, append([]string{variable}, names...)...), evidence, fix...)
	}
	return len(faults) > 0
}

func describeBest(choices []jobenv.Choice) []string {
	var indices []int
	names := map[int][]string{}
	for _, choice := range choices {
		if best, _ := choice.BestGID(); best.Routable() {
			if names[best.Index] == nil {
				indices = append(indices, best.Index)
			}
			names[best.Index] = append(names[best.Index], choice.Name())
		}
	}
	var lines []string
	for _, index := range indices {
		lines = append(lines, fmt.Sprintf("The routable RoCE v2 GID is at index %d on %s.", index, prose.List(names[index])))
	}
	return lines
}

// bestGIDs sums up the routable GIDs of every node's rails: the index if all share one, or else
// -1, and whether any is IPv6.
func (j *judge) bestGIDs() (index int, ipv6 bool) {
	var indices []int
	for _, node := range j.all {
		for _, port := range node.rails {
			if best, _ := port.BestGID(); best.Routable() {
				indices, ipv6 = append(indices, best.Index), ipv6 || best.Address.Is6()
			}
		}
	}
	if indices = slices.Compact(indices); len(indices) == 1 {
		return indices[0], ipv6
	}
	return -1, ipv6
}

func (j *judge) ncclGIDs() {
	choices := j.onRoCERails(j.nccl)
	if len(choices) == 0 || !j.known(rules.EnvGIDIndex, ncclGIDVariable, "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM") {
		return
	}
	why, fix := "", []string(nil)
	if slices.ContainsFunc(choices, func(c jobenv.Choice) bool { return gidFault(c) != "" }) {
		why, fix = j.explainNCCLGID(choices[0].Forced)
	}
	if !j.judgeGIDs("NCCL", ncclGIDVariable, choices, why, fix) {
		j.mixedFamilies(choices)
	}
}

func (j *judge) explainNCCLGID(forced bool) (why string, fix []string) {
	index, ipv6 := j.bestGIDs()
	searches := j.Version.Minor >= jobenv.AutoGIDSince
	why = "The job has " + j.quote(ncclGIDVariable) + "."
	switch {
	case !forced && !searches:
		why = fmt.Sprintf("NCCL %s takes index 0 unless it is told another.", j.Version)
	case !forced:
		why = "NCCL looks for an IPv4 GID of RoCE v2, and stays at index 0 if it finds none."
		for _, name := range []string{"NCCL_IB_ROCE_VERSION_NUM", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE"} {
			if j.Text(name) != "" {
				why = "NCCL's search of the table is narrowed by " + j.quote(name) + "."
				fix = append(fix, j.unset(name))
			}
		}
	}
	switch {
	case index >= 0 && (forced || !searches):
		fix = j.set(ncclGIDVariable, strconv.Itoa(index))
		if searches && !ipv6 {
			fix = append(fix, prose.Advice("Or leave it unset: from 2.21, NCCL finds that GID by itself."))
		}
		return why, fix
	case !searches:
		return why, []string{prose.Advice("No one index fits every port. Upgrade to NCCL 2.21 or later, and leave %s unset.", ncclGIDVariable)}
	case forced:
		fix = append(fix, j.unset(ncclGIDVariable), prose.Advice("From 2.21, NCCL finds each port's GID by itself."))
	}
	if ipv6 {
		fix = append(fix, j.set("NCCL_IB_ADDR_FAMILY", "AF_INET6")...)
	}
	return why, fix
}

// mixedFamilies holds a node's GIDs against the job's first, since IPv4 and IPv6 ends cannot connect.
func (j *judge) mixedFamilies(choices []jobenv.Choice) {
	first := j.all[0].onRoCERails(j.all[0].nccl)
	if len(first) == 0 {
		return
	}
	reference, _ := first[0].GID()
	odd := slices.DeleteFunc(slices.Clone(choices), func(c jobenv.Choice) bool {
		gid, _ := c.GID()
		return !gid.Routable() || !reference.Routable() || gid.Address.Is4() == reference.Address.Is4()
	})
	if len(odd) == 0 {
		return
	}
	family := map[bool]string{true: "IPv4", false: "IPv6"}
	names := facts.PortNames(portsOf(odd))
	evidence := fmt.Sprintf("It is %s on %s of %s, and %s on %s.", family[reference.Address.Is4()], first[0].Name(), j.all[0].Node.Title(),
		family[!reference.Address.Is4()], prose.List(names))
	fix := prose.Advice("Give every rail an address of one family, and name that in NCCL_IB_ADDR_FAMILY.")
	if odd[0].Forced {
		fix = j.unset(ncclGIDVariable)
	}
	j.add(rules.EnvGIDIndex.Finding(probe.Warn, "NCCL would use IPv4 GIDs on some ports and IPv6 ones on others.", append([]string{ncclGIDVariable}, names...)...),
		[]string{evidence}, fix)
}

func (j *judge) ucxGIDs() {
	const variable = "UCX_IB_GID_INDEX"
	forced := slices.DeleteFunc(j.onRails(j.ucx), func(c jobenv.Choice) bool { return !c.Forced })
	if j.known(rules.EnvGIDIndex, variable) {
		j.judgeGIDs("UCX", variable, forced, "The job has "+j.quote(variable)+".", []string{j.unset(variable), prose.Advice("UCX finds each port's GID by itself.")})
	}
}
