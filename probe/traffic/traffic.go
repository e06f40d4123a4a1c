// Package traffic measures what a node's RDMA ports carry, from the counters that their drivers
// keep. It sends nothing and opens no device.
package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	nodecheck "fabricprobe/probe/internal/check/node"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/check/suite"
	trafficcheck "fabricprobe/probe/internal/check/traffic"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/job"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/portwatch"
	"fabricprobe/probe/internal/read/local"
	"fabricprobe/probe/internal/read/source"
)

// The time between two readings.
const (
	defaultInterval = time.Second
	minInterval     = 100 * time.Millisecond
)

// Options says where and how often counters are read. The zero value reads this machine's once a second.
type Options struct {
	// From is a folder that holds the sys/ to read, such as a host's mounted into a container.
	// For Since it is a source in any form that package node reads.
	From string
	// Fabric names the ports that jobs are meant to use. By default they are the fastest and their twins.
	Fabric []string
	// Interval is the time between two readings: 1 s by default, and at least 100 ms.
	Interval time.Duration
	// Progress is given the traffic of each interval as it ends.
	Progress func(*probe.Traffic)
}

// Watch measures for a time, or if that is 0 until ctx ends. Either way it returns what it has measured.
func Watch(ctx context.Context, duration time.Duration, options Options) (*probe.Report, error) {
	w, err := options.start(ctx)
	if err != nil {
		return nil, err
	}
	if duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, duration)
		defer cancel()
	}
	if len(w.Meter.Ports) > 0 {
		options.follow(w, ctx.Done())
	}
	return judge(w.Meter, w.Node, w.Finish(), w.Fabric), nil
}

// Run measures while a command runs on this process's standard streams. It returns the command's
// exit status, and passes signals on to it. If ctx ends, the command is terminated.
//
// If this process is itself a rank, only the first on its node measures, and the others return no report.
func Run(ctx context.Context, command []string, options Options) (report *probe.Report, status int, err error) {
	j, err := job.Prepare(ctx, command)
	if err != nil {
		return nil, 0, err
	}
	var w *portwatch.Watcher
	if launcher.FirstOnNode(os.Getenv) {
		w, err = options.start(ctx)
		if err != nil {
			return nil, 0, err
		}
	}
	if err := j.Start(); err != nil {
		return nil, 0, err
	}
	defer j.Release()
	if w == nil {
		<-j.Done
		return nil, j.Status, nil
	}
	options.follow(w, j.Done)
	given, _ := strconv.Atoi(os.Getenv("SLURM_GPUS_ON_NODE"))
	oneNode, someGPUs := os.Getenv("SLURM_JOB_NUM_NODES") == "1", given > 0 && given < len(w.Fabric.Tree().GPUs())
	w.Meter.Job = &meter.Job{Status: j.Status, OneNode: oneNode, SomeGPUs: someGPUs}
	report = judge(w.Meter, w.Node, w.Finish(), w.Fabric)
	if ctx.Err() != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("The job was stopped, since %v.", context.Cause(ctx)))
	}
	return report, j.Status, nil
}

// Since returns the traffic between an earlier source of a node, such as a snapshot, and now or Options.From.
func Since(ctx context.Context, earlier string, options Options) (*probe.Report, error) {
	if err := source.CheckStdinOnce(earlier, options.From); err != nil {
		return nil, err
	}
	before, err := source.Load(ctx, earlier)
	if err != nil {
		return nil, fmt.Errorf("--since %w", err)
	}
	after, err := options.read(ctx)
	if err != nil {
		return nil, err
	}
	switch {
	case before.RDMAUnread != "":
		return nil, fmt.Errorf("--since %s: %s", before.Label, before.RDMAUnread)
	case before.Name != "" && after.Name != "" && before.Name != after.Name:
		return nil, fmt.Errorf("--since %s is of %s, not of %s", before.Label, before.Name, after.Name)
	case !after.Taken.IsZero() && before.Taken.After(after.Taken):
		return nil, fmt.Errorf("--since %s was taken later than what it is compared with", before.Label)
	case before.Host.BootID != "" && after.Host.BootID != "" && before.Host.BootID != after.Host.BootID:
		return nil, fmt.Errorf("the node has rebooted since %s was taken, which reset its counters", before.Label)
	}
	fabric, err := options.fabricOf(after)
	if err != nil {
		return nil, err
	}
	m := meter.New(after, fabric, meter.ReadingOf(before))
	m.Add(meter.ReadingOf(after))
	return judge(m, before, after, fabric), nil
}

func (o Options) read(ctx context.Context) (*facts.Node, error) {
	if o.From == "" {
		return live.ReadFiles(ctx, 0)
	}
	return source.Load(ctx, o.From)
}

func (o Options) fabricOf(node *facts.Node) (facts.Fabric, error) {
	fabric := node.Fabric(o.Fabric)
	switch {
	case node.RDMAUnread != "":
		return fabric, errors.New(node.RDMAUnread)
	case fabric.Named && len(fabric.Ports) == 0:
		return fabric, fmt.Errorf("the node has none of the ports named as the fabric: %s", prose.List(fabric.Missing))
	}
	return fabric, nil
}

func (o Options) start(ctx context.Context) (*portwatch.Watcher, error) {
	if o.Interval != 0 && o.Interval < minInterval {
		return nil, fmt.Errorf("--interval %v is under the limit of %v", o.Interval, minInterval)
	}
	root := local.Files()
	if o.From != "" {
		root = os.DirFS(o.From)
	}
	if info, err := fs.Stat(root, "sys"); o.From != "" && (err != nil || !info.IsDir()) {
		return nil, fmt.Errorf("--from %s is no folder that holds sys/; to compare two saved sources, add --since", root)
	}
	node, err := o.read(ctx)
	if err != nil {
		return nil, err
	}
	fabric, err := o.fabricOf(node)
	if err != nil {
		return nil, err
	}
	return portwatch.Start(ctx, root, node, fabric), nil
}

func (o Options) follow(w *portwatch.Watcher, done <-chan struct{}) {
	var show func()
	if o.Progress != nil {
		show = func() { o.Progress(describe.LatestTraffic(w.Meter)) }
	}
	w.Follow(done, cmp.Or(o.Interval, defaultInterval), show)
}

// judge keeps to the fabric as it was chosen, even if a link has gone down since.
func judge(m *meter.Meter, before, after *facts.Node, fabric facts.Fabric) *probe.Report {
	known := &check.Facts{Node: after, Fabric: after.Fabric(facts.PortNames(fabric.Ports)), Earlier: before, Traffic: m}
	result := check.Run(known, trafficcheck.Ports)
	if len(fabric.Ports) > 0 {
		lost := check.Selection{Only: check.Rules{nodecheck.Unresponsive, rdmacheck.PortDown}}.Run(known, suite.Node)
		lost.Unchecked = nil // The traffic was measured, whatever else of the ports could not be read.
		result.Append(check.Run(known, rdmacheck.Growth), lost)
	}
	report := probe.NewReport("traffic", after.Name)
	result.AddTo(report)
	idle, _ := lists.Find(report.Findings, func(f probe.Finding) bool { return f.Rule == trafficcheck.IdlePorts.Name })
	report.Traffic, report.Notes = describe.TotalTraffic(m, idle.Subjects), append(report.Notes, describe.TrafficNotes(fabric)...)
	report.Settle()
	return report
}
