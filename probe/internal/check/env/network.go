package envcheck

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rules about the network between the nodes.
var (
	CrossNIC = check.Define(check.Rule{
		Name:  "env.cross-nic",
		Title: "the job may connect rails that have no route to each other",
		Checks: "Looks for a route from each RoCE rail to the others' subnets. Without one, NCCL_CROSS_NIC=1 is a warning, " +
			"and the default of 2 is a remark. UCX without UCX_IB_ROCE_LOCAL_SUBNET=y is a warning if one name stands for " +
			"different rails on different nodes, and otherwise a remark.",
		Why: "Rails that are apart are a valid design if NCCL and UCX are told so. Otherwise they connect one rail to another, " +
			"and hang.",
		Fix: "Set NCCL_CROSS_NIC=0 and leave PXN on, and set UCX_IB_ROCE_LOCAL_SUBNET=y. Or route between the rails.",
	})
	_ = Job.Add(jobCheck{Order: 100, Rules: check.Rules{CrossNIC}, Run: judge.crossNIC,
		Needs: needs{needRDMA, needNCCLPorts, when(judge.hasUnroutedRails), known("NCCL_CROSS_NIC")}})
	_ = Job.Add(jobCheck{Order: 105, Rules: check.Rules{CrossNIC}, Run: judge.ucxCrossing,
		Needs: needs{needRDMA.OrSilent(), when(judge.ucxMayCross), known(localSubnet)}})
	TrafficClass = check.Define(check.Rule{
		Name:  "env.traffic-class",
		Title: "RoCE traffic may miss the lossless class",
		Checks: "Warns if NCCL_IB_TC is outside 0 to 255 or differs between nodes. It is a remark if it is unset on RoCE NICs, " +
			"or so low that it looks like a DSCP or a priority.",
		Why: "Switches pause or mark only the classes set up for it. Other traffic is dropped under load, and jobs slow down or " +
			"end with status 12.",
		Fix: "Set NCCL_IB_TC to four times the fabric's RoCE DSCP, plus 2 for ECN: 106 for DSCP 26.",
	})
	_ = Job.Add(jobCheck{Order: 110, Rules: check.Rules{TrafficClass}, Run: judge.trafficClass,
		Needs: needs{needRDMA.OrSilent(), needNCCLPorts, when(judge.hasRoCENICs), known("NCCL_IB_TC")}})
	PKey = check.Define(check.Rule{
		Name:   "env.pkey",
		Title:  "NCCL_IB_PKEY names an empty slot",
		Checks: "Fails if an InfiniBand port that NCCL would take has no partition key at that index.",
		Why:    "The variable is an index into the port's table, not the key itself. With a wrong one no connection works.",
		Fix:    "Set it to the index at which the port holds the job's partition.",
	})
	_ = Job.Add(jobCheck{Order: 120, Rules: check.Rules{PKey}, Run: judge.partitionKey,
		Needs: needs{needRDMA.OrSilent(), needNCCLPorts, known("NCCL_IB_PKEY")}})
)

// unroutedSubnets takes the node's own addresses to stand for those of its peers' rails.
func (j judge) unroutedSubnets(rails []jobenv.Choice) (subnets []string) {
	network, gids := &j.Node.Network, lists.Filter(lists.Map(rails, gidOf), rdma.GID.Routable)
	for _, from := range gids {
		if slices.ContainsFunc(gids, func(to rdma.GID) bool { return !network.Reaches(from, to.Address) }) {
			subnets = lists.AddNew(subnets, network.Prefix(from).Masked().String())
		}
	}
	slices.SortFunc(subnets, rdma.CompareNames)
	return subnets
}

func (j judge) hasUnroutedRails() bool { return len(j.unroutedSubnets(j.roceRails())) > 0 }

func (j judge) crossNIC() {
	const variable, pxn = "NCCL_CROSS_NIC", "NCCL_PXN_DISABLE"
	severity, summary := probe.Info, "The rails have no route to each other, and by default NCCL crosses them where that looks faster."
	switch j.Link().CrossNIC {
	case 0:
		return
	case 1:
		severity, summary = probe.Warn, variable+"=1 lets NCCL connect one rail to another, and the rails have no route to each other."
	}
	subnets, pxnOffIn := prose.List(j.unroutedSubnets(j.roceRails())), ""
	finding := CrossNIC.Finding(severity, summary, variable).
		WithEvidence("No route leads from " + subnets + " to every other rail.").WithFix(j.set(variable, "0")...)
	if j.Node.Network.PrefixesAssumed {
		finding = finding.WithEvidence("The source has no prefixes or routes, so /24 and no routing are assumed.")
	}
	if j.Int(pxn, 0) == 1 {
		finding, pxnOffIn = finding.WithFix(j.unset(pxn), prose.Advice("PXN keeps all-to-all traffic on one rail.")), j.Get(pxn).Origin
	}
	j.report(finding.WithFix(prose.Advice("`fabricprobe pair` measures which rails reach each other.")),
		"unrouted", subnets, j.Node.Network.PrefixesAssumed, j.Get(variable).Origin, pxnOffIn)
}

const localSubnet = "UCX_IB_ROCE_LOCAL_SUBNET"

// ucxMayCross is false where peers are reached through gateways, since the cure keeps each port to its own subnet.
func (j judge) ucxMayCross() bool {
	rails := j.inFabric(j.UCXPorts)
	routed := slices.ContainsFunc(j.Node.Network.Routes, func(route rdma.Route) bool {
		return route.Gateway.IsValid() && slices.ContainsFunc(rails, func(c jobenv.Choice) bool { return c.Netdev == route.Netdev })
	})
	told := j.Has(localSubnet) && !isOff(j.Text(localSubnet)) || j.Text("UCX_IB_ROCE_REACHABILITY_MODE") == "local_subnet"
	return !routed && !told && j.UCXMayPredate(jobenv.RoutesCheckedSince) && len(j.unroutedSubnets(rails)) > 0
}

// railSubnets lists the subnets of UCX's ports in the order in which it pairs them.
func (j judge) railSubnets() []netip.Prefix {
	return lists.Map(j.inFabric(j.UCXPorts), func(c jobenv.Choice) netip.Prefix { return j.Node.Network.Prefix(gidOf(c)).Masked() })
}

func (j judge) ucxCrossing() {
	own := j.railSubnets()
	shuffled := slices.ContainsFunc(j.AllEnvs, func(other *jobenv.Settings) bool {
		theirs := judge{Settings: other}.railSubnets()
		return len(theirs) == len(own) && !slices.Equal(theirs, own) && slices.Contains(theirs, own[0])
	})
	mainlyUCX := j.ucxSeverity() == probe.Warn && (j.Job.Shape.MPI || j.Job.Sets(envnames.UCX))
	if j.Job.Shape.WithoutUCX || !shuffled && !mainlyUCX {
		return
	}
	severity, evidence := probe.Info, "It then hangs, unless each node has its rails in the same order."
	if shuffled {
		severity, evidence = j.ucxSeverity(), "The nodes have their rails in different orders, so it does, and hangs."
	}
	const summary = "The rails have no route to each other, and UCX before 1.19 may connect one to another."
	j.report(CrossNIC.Finding(severity, summary, localSubnet).WithEvidence(evidence).WithFix(j.set(localSubnet, "y")...),
		"ucx", j.Get(localSubnet))
}

func (j judge) hasRoCENICs() bool {
	return slices.ContainsFunc(j.roceRails(), func(c jobenv.Choice) bool { return c.Device.Parent == "" })
}

func (j judge) trafficClass() {
	const variable, ecn, firstOfPriority1 = "NCCL_IB_TC", 2, 32
	finding := func(severity probe.Severity, summary string, evidence ...string) check.Finding {
		return TrafficClass.Finding(severity, summary, variable).WithEvidence(evidence...).
			WithFix(prose.Advice("Set %s to 4 times the switches' RoCE DSCP, plus 2: 106 for DSCP 26.", variable))
	}
	first, here := j.AllEnvs[0], j.Link().TrafficClass
	switch class := j.Int(variable, -1); {
	case class < -1 || class > 255:
		j.report(finding(probe.Warn, j.quote(variable)+" does not fit the one byte of a traffic class."), "range", j.Text(variable))
	case len(first.NCCLPorts) > 0 && here != first.Link().TrafficClass:
		j.report(finding(probe.Warn, "The nodes would send in different traffic classes.",
			fmt.Sprintf("It is %d here, and %d on %s.", here, first.Link().TrafficClass, first.Node.Title())), "differs", here)
	case class == -1:
		j.report(finding(probe.Info, variable+" is not set, so RoCE packets go in class 0 unless the NIC overrides it.",
			"That is fine on a fabric that is lossy by design, or lossless in class 0."), "unset")
	case class > ecn && class < firstOfPriority1:
		summary := fmt.Sprintf("%s gives DSCP %d, which switches usually treat as best effort.", j.quote(variable), class>>2)
		evidence := fmt.Sprintf("DSCP %d would be %s=%d.", class, variable, class<<2|ecn)
		j.report(finding(probe.Info, summary, evidence), "low", j.Text(variable))
	}
}

func (j judge) partitionKey() {
	const variable = "NCCL_IB_PKEY"
	index := j.Link().PKeyIndex
	lacking := lists.Filter(j.inFabric(j.NCCLPorts), func(c jobenv.Choice) bool {
		return c.PKeySlots > 0 && !slices.ContainsFunc(c.PKeys, func(key rdma.PKey) bool { return key.Index == index })
	})
	if !j.Has(variable) || len(lacking) == 0 {
		return
	}
	fix := []string{prose.Advice("Set %s to the index of the job's partition.", variable)}
	for _, key := range lacking[0].PKeys {
		if int(key.Key) == index || int(key.Partition()) == index || len(lacking[0].PKeys) == 1 {
			fix = j.set(variable, strconv.Itoa(key.Index))
		}
	}
	summary := fmt.Sprintf("%s names an empty slot of the partition table on %s.", j.quote(variable), prose.Count(len(lacking), "port"))
	finding := PKey.Finding(probe.Fail, summary, subjects(variable, lacking)...).
		WithEvidence("The variable is an index into each port's table, not a key.").WithFix(fix...)
	keys := lists.Map(lacking[0].PKeys, func(key rdma.PKey) string { return fmt.Sprintf("0x%04x at index %d", key.Key, key.Index) })
	if len(keys) > 0 {
		finding = finding.WithEvidence(lacking[0].Name() + " has " + prose.List(keys) + ".")
	}
	j.report(finding, "empty", j.Get(variable), lacking[0].PKeys)
}
