package source

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/deadline"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/rdmadev"
)

// How long one read may take. A healthy one takes milliseconds, or longer if it wakes its device.
const (
	minFileWait = 500 * time.Millisecond
	MaxFileWait = 5 * time.Second
)

// fileWait leaves time to read the other devices after a few have not answered.
func fileWait(ctx context.Context) time.Duration {
	const share = 4
	longest := deadline.Shorten(MaxFileWait)
	if end, ok := ctx.Deadline(); ok {
		return min(longest, max(minFileWait, time.Until(end)/share))
	}
	return longest
}

// gather reads what files alone can tell. view is the machine as a job sees it, which is host
// itself unless the job is in a container.
func gather(ctx context.Context, host, view fs.FS, libraryPath []string) *facts.Node {
	node := &facts.Node{}
	var inventory pcie.Inventory
	var pciErr error
	// The three run apart, so that a device stuck in one leaves the others their time.
	var readers sync.WaitGroup
	readers.Go(func() {
		if inventory, pciErr = pcie.ReadSysfs(host); ctx.Err() != nil {
			pciErr = errors.New("time ran out while reading the PCI bus")
		}
	})
	readers.Go(func() {
		var err error
		if node.RDMA, err = rdmadev.Read(view); err != nil {
			node.RDMAUnread = err.Error()
		}
		if node.Network = rdmadev.ReadNetwork(view, node.RDMA); ctx.Err() != nil {
			node.RDMAUnread = "time ran out while reading the RDMA devices"
		}
	})
	readers.Go(func() {
		node.Name = readHostName(host)
		node.Host, node.NVIDIA.Flavour = readHost(host), readModuleFlavour(host)
		readLibraries(view, libraryPath, &node.Host)
		node.Host.NCCLConf = readNCCLConf(view)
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

// noteAbandoned records the reads that were given up. Once time has run out every file looks
// absent, so what was read last is dropped.
func noteAbandoned(ctx context.Context, node *facts.Node, guards ...*guardfs.FS) {
	for _, guard := range guards {
		for _, read := range guard.Stuck() {
			node.Stuck = append(node.Stuck, facts.Stuck{Device: read.Device, Action: "reading /" + read.Path})
		}
	}
	if ctx.Err() != nil {
		node.Access, node.Host.PeerMemory, node.Host.NetPlugins = facts.Access{}, facts.Names{}, facts.Names{}
		node.Stuck = append(node.Stuck, facts.Stuck{Action: "reading the node"})
	}
}
