package rdmacheck

import (
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about InfiniBand partitions.
var (
	PKey = check.Define(check.Rule{
		Name:  "rdma.pkey",
		Title: "index 0 of the partition table does not work between nodes",
		Checks: "Warns if an active InfiniBand fabric port is a full member of some partition, but not at index 0; that is a remark " +
			"once /etc/nccl.conf names the index. Fails if it is a full member of none.",
		Why: "NCCL and most benchmarks use index 0. Two limited members cannot talk, and their packets are dropped without an error.",
		Fix: "Set NCCL_IB_PKEY to the index of the job's partition, or have the subnet manager put that partition first.",
	})
	_ = Ports.Add(portCheck{Order: 70, Rules: check.Rules{PKey}, Run: judge.partitions})
)

func (j judge) partitions() {
	var faulty []facts.Port
	for _, port := range j.Fabric.Active() {
		switch {
		case !port.IsInfiniBand():
		case port.PKeySlots == 0:
			j.skipPort(PKey, port, "partition tables")
		case firstFullMember(port) != 0:
			faulty = append(faulty, port)
		}
	}
	for _, ports := range lists.GroupBy(faulty, firstFullMember) {
		names, index := facts.PortNames(ports), firstFullMember(ports[0])
		evidence := []string{describePKeys(ports[0])}
		if index < 0 {
			j.add(PKey.Finding(probe.Fail, agree(ports, "is a full member", "are full members")+" of no partition.", names...), evidence,
				prose.Advice("In the subnet manager (partitions.conf, or UFM), add the port's GUID to the job's partition as \"full\"."))
			continue
		}
		summary := fmt.Sprintf("%s the working partition at index %d, and jobs use index 0.", agree(ports, "has", "have"), index)
		severity, fix := probe.Warn, prose.SetInNCCLConf("NCCL_IB_PKEY", strconv.Itoa(index))
		if j.Node.Host.NCCLSetting("NCCL_IB_PKEY") == strconv.Itoa(index) {
			severity, fix = probe.Info, nil
			evidence = append(evidence, "NCCL_IB_PKEY in /etc/nccl.conf already tells NCCL so.")
		}
		j.add(PKey.Finding(severity, summary, names...), evidence,
			append(fix, prose.Advice("For all programs, have the subnet manager put it at index 0 (indx0 in partitions.conf)."))...)
	}
}

// firstFullMember returns the lowest index at which the port is a full member, or -1.
func firstFullMember(port facts.Port) int {
	if i := slices.IndexFunc(port.PKeys, rdma.PKey.FullMember); i >= 0 {
		return port.PKeys[i].Index
	}
	return -1
}

func describePKeys(port facts.Port) string {
	if len(port.PKeys) == 0 {
		return port.Name() + "'s partition table is empty."
	}
	membership := map[bool]string{true: "full", false: "limited"}
	return port.Name() + " has " + prose.List(lists.Map(port.PKeys, func(key rdma.PKey) string {
		return fmt.Sprintf("0x%04x (%s) at index %d", key.Key, membership[key.FullMember()], key.Index)
	})) + "."
}
