package nic

import (
	"cmp"
	"slices"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/verbs"
)

// describe runs in a worker. What libibverbs says is what a test can use, so sysfs only adds to it.
func describe(name string) (facts.VerbsDevice, error) {
	opened, err := verbs.Open(name)
	if err != nil {
		return facts.VerbsDevice{}, err
	}
	defer opened.Close()
	device := facts.VerbsDevice{Name: name, Place: rdmadev.Locate(machine, name), Model: opened.Model(), QueueDepth: opened.QueueDepth()}
	for number := 1; number <= opened.Ports(); number++ {
		port, err := opened.Port(number)
		if err != nil {
			return facts.VerbsDevice{}, err
		}
		inSysfs, _ := rdmadev.ReadPort(machine, name, number) // A device need have no entry.
		device.Ports = append(device.Ports, mergePort(number, port, inSysfs))
	}
	return device, nil
}

func mergePort(number int, port verbs.Port, inSysfs rdma.Port) facts.VerbsPort {
	merged := facts.VerbsPort{Port: inSysfs, MTU: port.MTU, MaxMessage: port.MaxMessage, NeedsGRH: port.NeedsGRH}
	merged.Number, merged.State, merged.LID = number, port.State, uint32(port.LID)
	merged.RateGbps = cmp.Or(inSysfs.RateGbps, port.RateGbps)
	merged.LinkLayer = rdma.InfiniBand
	types := map[int]rdma.GIDType{0: rdma.GIDInfiniBand}
	if port.Ethernet {
		merged.LinkLayer, types = rdma.Ethernet, map[int]rdma.GIDType{1: rdma.GIDRoCEv1, 2: rdma.GIDRoCEv2}
	}
	merged.GIDs, merged.PKeys = nil, nil
	for _, gid := range port.GIDs {
		var known rdma.GID
		if i := slices.IndexFunc(inSysfs.GIDs, func(g rdma.GID) bool { return g.Index == gid.Index }); i >= 0 {
			known = inSysfs.GIDs[i]
		}
		merged.GIDs = append(merged.GIDs, rdma.GID{
			Index: gid.Index, Address: gid.Address, Type: cmp.Or(types[gid.RoCE], known.Type), Netdev: known.Netdev,
		})
	}
	for _, pkey := range port.PKeys {
		merged.PKeys = append(merged.PKeys, rdma.PKey{Index: pkey.Index, Key: pkey.Key})
	}
	return merged
}
