package source

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/guardfs"
	"fabricprobe/probe/internal/rdma"
)

// maxPatience is how long one read may take. A healthy one takes milliseconds.
const maxPatience = 5 * time.Second

// patience leaves time to read the other devices after a few have not answered.
func patience(ctx context.Context) time.Duration {
	const share = 4
	if deadline, ok := ctx.Deadline(); ok {
		return min(maxPatience, time.Until(deadline)/share)
	}
	return maxPatience
}

// gather reads what files alone can tell. view is the machine as a job sees it, which is host
// itself unless the job is in a container.
func gather(host, view fs.FS, libraryPath []string) *facts.Node {
	node := &facts.Node{}
	var inventory pcie.Inventory
	var pciErr error
	// The three run apart, so that a device stuck in one leaves the others their time.
	var readers sync.WaitGroup
	readers.Go(func() { inventory, pciErr = pcie.ReadSysfs(host) })
	readers.Go(func() {
		var err error
		if node.RDMA, err = rdma.Read(view); err != nil {
			node.RDMAUnread = err.Error()
		}
		node.Network = rdma.ReadNetwork(view, node.RDMA)
	})
	readers.Go(func() {
		node.Name = readHostName(host)
		node.Host = readHost(host)
		readLibraries(view, libraryPath, &node.Host)
		node.CPU, _ = affinity.ReadTopology(host) // no rule depends on it
		if slurmd, found := findSlurmd(host); found {
			node.Processes = append(node.Processes, slurmd.Process)
		}
	})
	readers.Wait()

	switch {
	case errors.Is(pciErr, fs.ErrNotExist):
		node.PCIUnread = "the source has no sys/bus/pci/devices"
	case pciErr != nil:
		node.PCIUnread = pciErr.Error()
	default:
		setPCI(node, inventory)
	}
	return node
}

// setPCI keeps only the functions that rules consult, which makes snapshots a tenth of the size.
func setPCI(node *facts.Node, inventory pcie.Inventory) {
	node.PCI, node.PCIUnread = inventory.Trim(), ""
	if inventory.Emulated {
		node.Host.Platform = facts.VM
	}
	node.PCI.Emulated = node.Host.Platform == facts.VM
}

func stuckReads(guards ...*guardfs.FS) []facts.Stuck {
	var stuck []facts.Stuck
	for _, guard := range guards {
		for _, read := range guard.Stuck() {
			stuck = append(stuck, facts.Stuck{Device: read.Device, Action: "reading /" + read.Path})
		}
	}
	return stuck
}
