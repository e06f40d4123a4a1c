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
	"fabricprobe/probe/internal/read/pasted"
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
	// The three run apart, so that a device stuck in one leaves the others their time.
	var bus, ports, system *facts.Node
	var readers sync.WaitGroup
	readers.Go(func() { bus = readBus(ctx, host).Only(facts.PartPCI | facts.PartHost) })
	readers.Go(func() { ports = readPorts(ctx, view).Only(facts.PartRDMA | facts.PartNetwork) })
	readers.Go(func() {
		system = readSystem(host, view, libraryPath).Only(facts.PartHost | facts.PartCPUs | facts.PartNVIDIA | facts.PartProcesses)
	})
	readers.Wait()
	// The bus leads, since a hypervisor's bridge proves a guest whatever the CPU's flags say.
	return facts.Merge(bus, ports, system)
}

func readBus(ctx context.Context, fsys fs.FS) *facts.Node {
	switch inventory, err := pcie.ReadSysfs(fsys); {
	case ctx.Err() != nil:
		return &facts.Node{PCIUnread: "time ran out while reading the PCI bus"}
	case errors.Is(err, fs.ErrNotExist):
		return &facts.Node{PCIUnread: "the source has no sys/bus/pci/devices"}
	case err != nil:
		return &facts.Node{PCIUnread: err.Error()}
	default:
		return pasted.BusFacts(inventory)
	}
}

func readPorts(ctx context.Context, fsys fs.FS) *facts.Node {
	devices, err := rdmadev.Read(fsys)
	node := &facts.Node{RDMA: devices, Network: rdmadev.ReadNetwork(fsys, devices)}
	switch {
	case ctx.Err() != nil:
		node.RDMAUnread = "time ran out while reading the RDMA devices"
	case err != nil:
		node.RDMAUnread = err.Error()
	}
	return node
}

func readSystem(host, view fs.FS, libraryPath []string) *facts.Node {
	node := &facts.Node{Name: readHostName(host), Host: readHost(host), NVIDIA: facts.NVIDIA{Flavour: readModuleFlavour(host)}}
	readLibraries(view, libraryPath, &node.Host)
	node.Host.NCCLConf = readNCCLConf(view)
	node.CPU, _ = affinity.ReadTopology(host) // no rule depends on it
	if slurmd, found := findSlurmd(host); found {
		node.Processes = []facts.Process{slurmd.Process}
	}
	return node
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
		node.Host.Providers = facts.Names{}
		node.Stuck = append(node.Stuck, facts.Stuck{Action: "reading the node"})
	}
}
