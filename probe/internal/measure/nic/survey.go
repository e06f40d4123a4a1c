package nic

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/probe/internal/remote/wire"
)

// machine is the running system's files.
var machine = os.DirFS("/")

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
	host, _ := os.Hostname()
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	inventory := facts.VerbsInventory{Host: host, Kernel: strings.TrimSpace(string(bootID))}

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
