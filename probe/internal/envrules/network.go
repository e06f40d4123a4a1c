package envrules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

// crossNIC takes the node's own addresses to stand for those of its peers' rails.
func (j *judge) crossNIC() {
	const variable = "NCCL_CROSS_NIC"
	var gids []rdma.GID
	for _, choice := range j.onRoCERails(j.nccl) {
		if gid, _ := choice.GID(); gid.Routable() {
			gids = append(gids, gid)
		}
	}
	network := &j.Node.Network
	var apart []string
	for _, from := range gids {
		if slices.ContainsFunc(gids, func(to rdma.GID) bool { return !network.Reaches(from, to.Address) }) {
			apart = append(apart, network.Prefix(from).Masked().String())
		}
	}
	setting := j.Link().CrossNIC
	if len(apart) == 0 || !j.known(rules.EnvCrossNIC, variable) || setting == 0 {
		return
	}
	slices.SortFunc(apart, rdma.CompareNames)
	evidence := []string{"No route leads from " + prose.List(slices.Compact(apart)) + " to every other rail."}
	if network.PrefixesAssumed {
		evidence = append(evidence, "The source has no prefixes or routes, so /24 and no routing are assumed.")
	}
	severity, summary := probe.Info, "The rails have no route to each other, and by default NCCL crosses them where that looks faster."
	if setting == 1 {
		severity, summary = probe.Warn, variable+"=1 lets NCCL connect one rail to another, and the rails have no route to each other."
	}
	fix := j.set(variable, "0")
	if j.Int("NCCL_PXN_DISABLE", 0) == 1 {
		fix = append(fix, j.unset("NCCL_PXN_DISABLE"), prose.Advice("PXN keeps all-to-all traffic on one rail."))
	}
	j.add(rules.EnvCrossNIC.Finding(severity, summary, variable), evidence,
		append(fix, prose.Advice("`fabricprobe pair` measures which rails reach each other."))...)
}

func (j *judge) trafficClass() {
	const variable, ecn, firstOfPriority1 = "NCCL_IB_TC", 2, 32
	onHardware := func(c jobenv.Choice) bool { return c.Device.Parent == "" }
	if !slices.ContainsFunc(j.onRoCERails(j.nccl), onHardware) || !j.known(rules.EnvTrafficClass, variable) {
		return
	}
	advice := prose.Advice("Set %s to 4 times the switches' RoCE DSCP, plus 2: 106 for DSCP 26.", variable)
	report := func(severity probe.Severity, summary string, evidence ...string) {
		j.add(rules.EnvTrafficClass.Finding(severity, summary, variable), evidence, advice)
	}
	first := j.all[0]
	switch class := j.Int(variable, -1); {
	case class < -1 || class > 255:
		report(probe.Warn, j.quote(variable)+" does not fit the one byte of a traffic class.")
	case len(first.nccl) > 0 && j.Link().TrafficClass != first.Link().TrafficClass:
		report(probe.Warn, "The nodes would send in different traffic classes.",
			fmt.Sprintf("It is %d here, and %d on %s.", j.Link().TrafficClass, first.Link().TrafficClass, first.Node.Title()))
	case class == -1:
		report(probe.Info, variable+" is not set, so RoCE packets go in class 0 unless the NIC overrides it.",
			"That is fine on a fabric that is lossy by design, or lossless in class 0.")
	case class > ecn && class < firstOfPriority1:
		report(probe.Info, fmt.Sprintf("%s gives DSCP %d, which switches usually treat as best effort.", j.quote(variable), class>>2),
			fmt.Sprintf("DSCP %d would be %s=%d.", class, variable, class<<2|ecn))
	}
}

func (j *judge) partitionKey() {
	const variable = "NCCL_IB_PKEY"
	if _, set := j.Get(variable); !set || !j.known(rules.EnvPKey, variable) {
		return
	}
	index := j.Link().PKeyIndex
	lacking := slices.DeleteFunc(portsOf(j.onRails(j.nccl)), func(p facts.Port) bool {
		return p.PKeySlots == 0 || slices.ContainsFunc(p.PKeys, func(key rdma.PKey) bool { return key.Index == index })
	})
	if len(lacking) == 0 {
		return
	}
	var keys []string
	fix := []string{prose.Advice("Set %s to the index of the job's partition.", variable)}
	for _, key := range lacking[0].PKeys {
		keys = append(keys, fmt.Sprintf("0x%04x at index %d", key.Key, key.Index))
		if int(key.Key) == index || int(key.Partition()) == index || len(lacking[0].PKeys) == 1 {
			fix = j.set(variable, strconv.Itoa(key.Index))
		}
	}
	evidence := []string{"The variable is an index into each port's table, not a key."}
	if len(keys) > 0 {
		evidence = append(evidence, lacking[0].Name()+" has "+prose.List(keys)+".")
	}
	summary := fmt.Sprintf("%s names an empty slot of the partition table on %s.", j.quote(variable), prose.Count(len(lacking), "port"))
	j.add(rules.EnvPKey.Finding(probe.Fail, summary, append([]string{variable}, facts.PortNames(lacking)...)...), evidence, fix...)
}

// isLocalOnly knows the interfaces whose addresses mean nothing to another node.
func isLocalOnly(name string) bool {
	return name == jobenv.Loopback || slices.ContainsFunc([]string{"docker", "virbr", "podman", "lxcbr"}, func(p string) bool { return strings.HasPrefix(name, p) })
}

func (j *judge) socketInterface() {
	const variable = "NCCL_SOCKET_IFNAME"
	if !j.known(rules.EnvSocketIfname, variable) {
		return
	}
	names := j.SocketInterfaces()
	list, named := j.SocketList()
	report := func(severity probe.Severity, summary string, evidence ...string) {
		j.add(rules.EnvSocketIfname.Finding(severity, summary, variable), evidence, j.socketFix()...)
	}
	switch {
	case !named && len(names) > 1 && len(j.nccl) > 0:
		report(probe.Info, variable+" is not set, so NCCL starts up over whichever of "+prose.Count(len(names), "interface")+" comes first.",
			"They are "+prose.List(names)+". That is fine if the first is on the same network on every node.")
	case !named:
	case len(names) > 0 && names[0] == jobenv.Loopback && list.Exclude:
		report(probe.Warn, j.quote(variable)+" lets NCCL start up over the loopback, which other nodes cannot reach.",
			"A list replaces NCCL's own exclusions, and the kernel lists lo first.")
	case len(names) > 0 && (names[0] == jobenv.Loopback || !slices.ContainsFunc(names, func(name string) bool { return !isLocalOnly(name) })):
		report(probe.Warn, j.quote(variable)+" makes NCCL start up over "+names[0]+", which other nodes cannot reach.", "That suits a job on one node only.")
	case len(names) > 0:
	case len(j.Node.Network.Netdevs) == 0:
		j.skip(rules.EnvSocketIfname, "the source has no network interfaces", variable)
	default:
		report(probe.Fail, j.quote(variable)+" matches no interface that is up and has an address, so NCCL cannot start.", j.describeInterfaces()...)
	}
}

func (j *judge) describeInterfaces() []string {
	var names []string
	for _, netdev := range j.Node.Network.Netdevs {
		if len(netdev.Addresses) > 0 && !isLocalOnly(netdev.Name) {
			names = append(names, netdev.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{"The node has addresses on " + prose.List(names) + "."}
}

// socketFix proposes the interface of the default route, if it has one name on every node.
func (j *judge) socketFix() []string {
	own := j.defaultInterface()
	if own == "" || slices.ContainsFunc(j.all, func(other *judge) bool { return other.defaultInterface() != own }) {
		return []string{prose.Advice("Name the interface over which all nodes reach each other: NCCL_SOCKET_IFNAME==NAME")}
	}
	return j.set("NCCL_SOCKET_IFNAME", "="+own)
}

func (j *judge) defaultInterface() string {
	for _, route := range j.Node.Network.Routes {
		if route.To.Bits() == 0 && route.Table == rdma.MainTable {
			return route.Netdev
		}
	}
	return ""
}
