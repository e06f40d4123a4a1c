// Package traffic measures what a node's RDMA ports carry, from the counters that their drivers
// keep. It sends nothing and opens no device.
package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/measure/job"
	"fabricprobe/probe/internal/measure/live"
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

func (o Options) open(ctx context.Context) (*facts.Node, error) {
	if o.From == "" {
		return live.ReadFiles(ctx, 0)
	}
	return source.Load(ctx, o.From)
}

// Watch measures for a time, or if that is 0 until ctx ends. Either way it returns what it has measured.
func Watch(ctx context.Context, duration time.Duration, options Options) (*probe.Report, error) {
	w, err := begin(ctx, options)
	if err != nil {
		return nil, err
	}
	if duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, duration)
		defer cancel()
	}
	if len(w.meter.Ports()) > 0 {
		w.follow(ctx.Done())
	}
	return w.finish(nil), nil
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
	var w *watcher
	if firstOnNode() {
		if w, err = begin(ctx, options); err != nil {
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
	w.follow(j.Done)
	given, _ := strconv.Atoi(os.Getenv("SLURM_GPUS_ON_NODE"))
	report = w.finish(&meter.Job{
		Status: j.Status, OneNode: os.Getenv("SLURM_JOB_NUM_NODES") == "1", SomeGPUs: given > 0 && given < len(w.fabric.Tree().GPUs()),
	})
	if ctx.Err() != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("The job was stopped, since %v.", context.Cause(ctx)))
	}
	return report, j.Status, nil
}

// firstOnNode asks the innermost launcher, since MPI's daemons pass Slurm's variables on unchanged.
func firstOnNode() bool {
	rank := ""
	for _, name := range []string{"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "LOCAL_RANK", "SLURM_LOCALID"} {
		rank = cmp.Or(rank, os.Getenv(name))
	}
	return rank == "" || rank == "0"
}

// Since returns the traffic between an earlier source of a node, such as a snapshot, and now or Options.From.
func Since(ctx context.Context, earlier string, options Options) (*probe.Report, error) {
	if earlier == source.Stdin && options.From == source.Stdin {
		return nil, errors.New("standard input (-) can be only one of the sources")
	}
	before, err := source.Load(ctx, earlier)
	if err != nil {
		return nil, fmt.Errorf("--since %w", err)
	}
	after, err := options.open(ctx)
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
	fabric, err := fabricOf(after, options.Fabric)
	if err != nil {
		return nil, err
	}
	m := meter.New(after, fabric, meter.ReadingOf(before))
	m.Add(meter.ReadingOf(after))
	return conclude(m, before, after, fabric, nil), nil
}
