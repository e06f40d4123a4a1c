package nic

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"sync"

	"fabricprobe/internal/lists"
	"fabricprobe/verbs"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/local"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/probe/internal/remote/wire"
)

// machine is the running system's files.
var machine = local.Files()

// Survey asks libibverbs for this node's devices and ports. Whatever fails
// (a missing library, a device that will not open, a call that is stuck) is a Fault in the result.
func Survey(ctx context.Context) facts.VerbsInventory {
	agent := NewAgent(StallLimit(ctx))
	defer agent.Close()
	return agent.Survey(ctx)
}

// Survey is like the function of that name. An agent surveys once, and must before it opens a lane.
func (a *Agent) Survey(ctx context.Context) facts.VerbsInventory {
	a.surveyed.Do(func() { a.inventory = a.survey(ctx) })
	return a.inventory
}

func (a *Agent) survey(ctx context.Context) facts.VerbsInventory {
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	inventory := facts.VerbsInventory{Host: local.Name(), Kernel: strings.TrimSpace(string(bootID))}

	shared, err := a.workerFor(surveyor)
	var names []string
	if err == nil {
		names, err = listDevices.Ask(ctx, shared, wire.Nothing{})
	}
	if err != nil {
		inventory.Fault = facts.AsFault(err)
		return inventory
	}
	slices.SortFunc(names, rdma.CompareNames)
	a.mutex.Lock()
	a.devices = names
	a.mutex.Unlock()

	inventory.Devices = make([]facts.VerbsDevice, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		group.Go(func() {
			device, err := describeDevice.Ask(ctx, shared, name)
			if err != nil && !shared.Alive() && facts.AsFault(err).Device != name {
				// Another device may have brought the shared worker down.
				device, err = describeDevice.Ask(ctx, deviceEnd{a, name}, name)
			}
			if err != nil {
				device = facts.VerbsDevice{Name: name, Place: rdmadev.Locate(machine, name), Fault: facts.AsFault(err)}
			}
			inventory.Devices[i] = device
		})
	}
	group.Wait()
	return inventory
}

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
	merged.GIDs = nil
	for _, gid := range port.GIDs {
		known, _ := lists.Find(inSysfs.GIDs, func(g rdma.GID) bool { return g.Index == gid.Index })
		merged.GIDs = append(merged.GIDs, rdma.GID{
			Index: gid.Index, Address: gid.Address, Type: cmp.Or(types[gid.RoCE], known.Type), Netdev: known.Netdev,
		})
	}
	merged.PKeys = lists.Map(port.PKeys, func(pkey verbs.PKey) rdma.PKey { return rdma.PKey{Index: pkey.Index, Key: pkey.Key} })
	return merged
}
