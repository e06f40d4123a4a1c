// Package portwatch reads the counters of a node's ports again and again.
package portwatch

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/rdmadev"
)

const (
	// readTimeout is how long a counter may take to read. A device that overruns it is not asked again.
	readTimeout = 1500 * time.Millisecond
	// cacheLife outlasts the time for which the kernel keeps a driver's counters.
	cacheLife     = 25 * time.Millisecond
	parallelReads = 32
)

// Watcher adds its readings of one node to a meter.
type Watcher struct {
	Meter  *meter.Meter
	Node   *facts.Node
	Fabric facts.Fabric

	files        *guardfs.FS
	firstIPBytes rdma.Counters
}

// Start takes the first reading of the node whose sys/ is in root.
func Start(ctx context.Context, root fs.FS, node *facts.Node, fabric facts.Fabric) *Watcher {
	// The last reading comes after ctx has ended.
	w := &Watcher{Node: node, Fabric: fabric, files: guardfs.New(context.WithoutCancel(ctx), root, readTimeout)}
	first := w.read(slices.Concat(fabric.Ports, fabric.Others), true)
	node.Taken, w.Meter, w.firstIPBytes = first.At, meter.New(node, fabric, first), w.readIPBytes()
	return w
}

// Follow takes a reading at each interval until done is closed. After each it calls show, unless that is nil.
func (w *Watcher) Follow(done <-chan struct{}, interval time.Duration, show func()) {
	ports := lists.Map(w.Meter.Ports, func(p *meter.Port) facts.Port { return p.Port })
	for ticks := time.Tick(interval); ; {
		select {
		case <-done:
			return
		case <-ticks:
		}
		// Each counter is a firmware command, so unless someone is looking only the few for throughput are read.
		w.Meter.Add(w.read(ports, show != nil))
		if show != nil {
			show()
		}
	}
}

func (w *Watcher) read(ports []facts.Port, everything bool) meter.Reading {
	reading := meter.Reading{At: time.Now(), Ports: map[string]rdma.Counters{}}
	counters := make([]rdma.Counters, len(ports))
	slots := make(chan struct{}, parallelReads)
	var readers sync.WaitGroup
	for i, port := range ports {
		slots <- struct{}{}
		readers.Go(func() {
			defer func() { <-slots }()
			if everything {
				counters[i] = rdmadev.ReadCounters(w.files, port.Device.Name, port.Number)
			} else {
				counters[i] = rdmadev.ReadGauges(w.files, port.Device.Name, port.Number, meter.Gauges(port.Counters))
			}
		})
	}
	readers.Wait()
	for i, port := range ports {
		reading.Ports[port.Name()] = counters[i]
	}
	return reading
}

func (w *Watcher) readIPBytes() rdma.Counters {
	read := func(netdev, counter string) (uint64, error) {
		text, _ := fs.ReadFile(w.files, path.Join("sys/class/net", netdev, "statistics", counter))
		return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	}
	totals := rdma.Counters{}
	for _, netdev := range w.Node.Network.Netdevs {
		sent, sentErr := read(netdev.Name, "tx_bytes")
		if received, err := read(netdev.Name, "rx_bytes"); err == nil && sentErr == nil {
			totals[netdev.Name] = sent + received
		}
	}
	return totals
}

// Finish takes the last reading, and returns the node as it is then.
func (w *Watcher) Finish() *facts.Node {
	time.Sleep(cacheLife)
	after := *w.Node
	after.Taken = time.Now()
	after.RDMA, _ = rdmadev.Read(w.files) // Ports that are missing keep their last reading.
	after.Network = rdmadev.ReadNetwork(w.files, after.RDMA)
	w.Meter.Add(meter.ReadingOf(&after))
	w.Meter.IPBytes = w.readIPBytes().Since(w.firstIPBytes)
	for _, stuck := range w.files.Stuck() {
		after.Stuck = append(after.Stuck, facts.Stuck{Device: stuck.Device, Action: "reading /" + stuck.Path})
	}
	return &after
}
