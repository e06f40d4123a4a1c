package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	nodecheck "fabricprobe/probe/internal/check/node"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/rdmadev"
)

const (
	// patience is how long a counter may take to read. A device that overruns it is not asked again.
	patience = 1500 * time.Millisecond
	// cacheLife outlasts the time for which the kernel keeps a driver's counters.
	cacheLife = 25 * time.Millisecond
)

// watcher reads one node's counters again and again.
type watcher struct {
	options Options
	files   *guardfs.FS
	node    *facts.Node
	fabric  facts.Fabric
	meter   *meter.Meter
	ipBytes rdma.Counters
}

func begin(ctx context.Context, options Options) (*watcher, error) {
	if options.Interval = cmp.Or(options.Interval, defaultInterval); options.Interval < minInterval {
		return nil, fmt.Errorf("--interval %v is under the limit of %v", options.Interval, minInterval)
	}
	root := cmp.Or(options.From, "/")
	if info, err := os.Stat(path.Join(root, "sys")); options.From != "" && (err != nil || !info.IsDir()) {
		return nil, fmt.Errorf("--from %s is no folder that holds sys/; to compare two saved sources, add --since", root)
	}
	node, err := options.open(ctx)
	if err != nil {
		return nil, err
	}
	// The last reading comes after ctx has ended.
	w := &watcher{options: options, node: node, files: guardfs.New(context.WithoutCancel(ctx), os.DirFS(root), patience)}
	if w.fabric, err = fabricOf(node, options.Fabric); err != nil {
		return nil, err
	}
	first := w.read(slices.Concat(w.fabric.Ports, w.fabric.Others), true)
	node.Taken, w.meter, w.ipBytes = first.At, meter.New(node, w.fabric, first), w.readIPBytes()
	return w, nil
}

func fabricOf(node *facts.Node, names []string) (facts.Fabric, error) {
	if node.RDMAUnread != "" {
		return facts.Fabric{}, errors.New(node.RDMAUnread)
	}
	fabric := node.Fabric(names)
	if fabric.Named && len(fabric.Ports) == 0 {
		return fabric, fmt.Errorf("the node has none of the ports named as the fabric: %s", prose.List(fabric.Missing))
	}
	return fabric, nil
}

// follow takes a reading at each interval, until done is closed.
func (w *watcher) follow(done <-chan struct{}) {
	ticker := time.NewTicker(w.options.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		// Each counter is a firmware command, so unless someone is looking only the few for throughput are read.
		w.meter.Add(w.read(w.meter.Ports(), w.options.Progress != nil))
		if w.options.Progress != nil {
			w.options.Progress(w.meter.Latest())
		}
	}
}

func (w *watcher) read(ports []facts.Port, everything bool) meter.Reading {
	const parallelReads = 32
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
				counters[i] = w.readVolume(port)
			}
		})
	}
	readers.Wait()
	for i, port := range ports {
		reading.Ports[port.Name()] = counters[i]
	}
	return reading
}

func (w *watcher) readVolume(port facts.Port) rdma.Counters {
	counters := rdma.Counters{}
	for _, name := range meter.VolumeCounters(port.Counters) {
		group := "hw_counters"
		if strings.HasPrefix(name, "port_") {
			group = "counters"
		}
		if n, ok := w.readNumber("sys/class/infiniband", port.Device.Name, "ports", strconv.Itoa(port.Number), group, name); ok {
			counters[name] = n
		}
	}
	return counters
}

func (w *watcher) readNumber(elements ...string) (uint64, bool) {
	text, err := fs.ReadFile(w.files, path.Join(elements...))
	n, parseErr := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	return n, err == nil && parseErr == nil
}

func (w *watcher) readIPBytes() rdma.Counters {
	totals := rdma.Counters{}
	for _, netdev := range w.node.Network.Netdevs {
		sent, sentOK := w.readNumber("sys/class/net", netdev.Name, "statistics/tx_bytes")
		if received, ok := w.readNumber("sys/class/net", netdev.Name, "statistics/rx_bytes"); ok && sentOK {
			totals[netdev.Name] = sent + received
		}
	}
	return totals
}

// finish takes the last reading, and judges the whole time.
func (w *watcher) finish(job *meter.Job) *probe.Report {
	time.Sleep(cacheLife)
	after := *w.node
	after.Taken = time.Now()
	after.RDMA, _ = rdmadev.Read(w.files) // Ports that are missing keep their last reading.
	after.Network = rdmadev.ReadNetwork(w.files, after.RDMA)
	w.meter.Add(meter.ReadingOf(&after))
	w.meter.IPBytes = w.readIPBytes().Since(w.ipBytes)
	for _, stuck := range w.files.Stuck() {
		after.Stuck = append(after.Stuck, facts.Stuck{Device: stuck.Device, Action: "reading /" + stuck.Path})
	}
	return conclude(w.meter, w.node, &after, w.fabric, job)
}

// conclude keeps to the fabric as it was chosen, even if a link has gone down since.
func conclude(m *meter.Meter, before, after *facts.Node, fabric facts.Fabric, job *meter.Job) *probe.Report {
	report := probe.NewReport("traffic", after.Name)
	m.Judge(report, job)
	report.Traffic = m.Total()
	if len(fabric.Ports) == 0 {
		report.Notes = append(report.Notes, "There is no RDMA port to measure.")
	} else {
		now := &check.Facts{Node: after, Fabric: after.Fabric(facts.PortNames(fabric.Ports)), Earlier: before}
		check.Run(now, rdmacheck.Growth).AddTo(report)
		lost := check.Selection{Only: check.Rules{nodecheck.Unresponsive, rdmacheck.PortDown}}.Run(now, suite.Node)
		lost.Unchecked = nil // The traffic was measured, whatever else of the ports could not be read.
		lost.AddTo(report)
		report.Notes = append(report.Notes, "The counters are the ports' own, so they include the traffic of every process.")
		if !fabric.Named {
			report.Notes = append(report.Notes, "The fabric ports are "+fabric.Why+". --fabric names others.")
		}
	}
	report.Settle()
	return report
}
