// Package jobwatch watches the jobs that run on this node for a moment, from outside.
// It never signals, stops or traces one, and sends nothing over its ports.
//
// Whoever leads first asks every node to look, and then asks those that matter for details.
package jobwatch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
)

// The limits on a window.
const (
	MinWindow = 200 * time.Millisecond
	MaxWindow = 10 * time.Minute
)

// LookRequest says what to watch, and for how long. Without a PID it is every job.
type LookRequest struct {
	PID    int           `json:"pid,omitempty"`
	Window time.Duration `json:"window_ns"`
}

// Validate holds the request to its limits.
func (r LookRequest) Validate() error {
	if r.Window < MinWindow || r.Window > MaxWindow {
		return fmt.Errorf("a job is watched for between %v and %v", MinWindow, MaxWindow)
	}
	return nil
}

// DetailsRequest holds the keys of the jobs whose RAS is to be asked.
type DetailsRequest struct {
	RAS []string `json:"ras,omitempty"`
}

// Details are a node's health, if that could be read in time, and each job's log by its key.
type Details struct {
	Snapshot json.RawMessage        `json:"snapshot,omitempty"`
	Logs     map[string]*joblog.Log `json:"logs,omitempty"`
}

// Validate holds the logs to their limits.
func (d Details) Validate() (err error) {
	for _, log := range d.Logs {
		err = cmp.Or(err, log.Validate())
	}
	return err
}

// The operations of a node.
var (
	Look       = wire.Op[LookRequest, watched.Node]{Name: "why.look", Limit: MaxWindow + time.Minute}
	AskDetails = wire.Op[DetailsRequest, Details]{Name: "why.details", Limit: time.Minute}
	readLogs   = wire.Op[DetailsRequest, map[string]*joblog.Log]{Name: "logs", Limit: time.Minute}
)

// A thread that reads a stuck process, or its file system, may be stuck with it.
const watchWorker worker.Kind = "fabricprobe-why"

func init() {
	watchWorker.Main(func() wire.Handlers {
		w, handlers := &watcher{}, wire.Handlers{}
		wire.Ping.Answer(handlers, func(context.Context, wire.Nothing) (wire.Pong, error) { return wire.Pong{}, nil })
		Look.Answer(handlers, func(ctx context.Context, request LookRequest) (watched.Node, error) {
			node, err := w.look(ctx, request)
			return *node, err
		})
		readLogs.Answer(handlers, w.logs)
		return handlers
	})
}

// healthWait is how long the details wait for the node's health, beyond the time that the look took.
const healthWait = 4 * time.Second

// Local is this node's side. It is a wire.End.
type Local struct {
	wire.Handlers
	worker *worker.Process
	// health is set before healthRead is closed.
	health     *facts.Node
	troubled   bool
	healthRead chan struct{}
	readHealth func()
	stop       context.CancelFunc
}

// Start returns this node's side. troubled judges the node's health. If it is nil, that is read only for the details.
func Start(ctx context.Context, troubled func(*facts.Node) bool) (*Local, error) {
	process, err := watchWorker.Start(wire.DefaultStallLimit)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	l := &Local{Handlers: wire.Handlers{}, worker: process, healthRead: make(chan struct{}), stop: stop}
	l.readHealth = sync.OnceFunc(func() {
		go func() {
			defer close(l.healthRead)
			l.health, _ = live.Read(ctx, 0)
			l.troubled = l.health != nil && troubled != nil && troubled(l.health)
		}()
	})
	if troubled != nil {
		l.readHealth()
	}
	Look.Answer(l.Handlers, l.look)
	AskDetails.Answer(l.Handlers, l.details)
	return l, nil
}

// Close ends its workers.
func (l *Local) Close() {
	l.stop()
	l.worker.Kill()
}

func (l *Local) look(ctx context.Context, request LookRequest) (watched.Node, error) {
	gpus := make(chan []gpuinfo.Activity, 1)
	go func() { gpus <- gpuwork.WatchActivity(ctx, request.Window) }()
	node, err := Look.Ask(ctx, l.worker, request)
	if err != nil {
		return node, err
	}
	node.Host, _ = os.Hostname()
	node.Host, _, _ = strings.Cut(node.Host, ".")
	if len(node.Jobs) > 0 {
		select {
		case activity := <-gpus:
			addGPUs(&node, activity)
		case <-time.After(request.Window / 4):
			node.Gaps = append(node.Gaps, "NVML did not say in time what the GPUs do")
		}
	}
	select {
	case <-l.healthRead:
		node.Troubled = l.troubled
	default:
	}
	return node, nil
}

// addGPUs gives each rank the busiest GPU that lists its process. In a container none does, and any may be its own.
func addGPUs(node *watched.Node, all []gpuinfo.Activity) {
	for _, job := range node.Jobs {
		for i := range job.Ranks {
			rank := &job.Ranks[i]
			own := lists.Filter(all, func(a gpuinfo.Activity) bool { return slices.Contains(a.PIDs, rank.PID) })
			guessed := len(own) == 0 && rank.HoldsGPU
			if guessed {
				own = all
			}
			if len(own) == 0 {
				continue
			}
			// Ranks often leave a stray context on the first GPU.
			gpu := slices.MinFunc(own, func(a, b gpuinfo.Activity) int { return len(a.PIDs) - len(b.PIDs) })
			rank.GPU = &watched.GPU{Address: gpu.Address, Shared: guessed || len(gpu.PIDs) > 1}
			for _, a := range lists.Filter(own, func(a gpuinfo.Activity) bool { return guessed || len(a.PIDs) == len(gpu.PIDs) }) {
				rank.GPU.Busy, rank.GPU.MemoryBusy = max(rank.GPU.Busy, a.Busy), max(rank.GPU.MemoryBusy, a.MemoryBusy)
				rank.GPU.Power = max(rank.GPU.Power, a.Power)
			}
		}
	}
}

func (l *Local) details(ctx context.Context, request DetailsRequest) (details Details, err error) {
	l.readHealth()
	late := time.After(healthWait)
	if details.Logs, err = readLogs.Ask(ctx, l.worker, request); err != nil {
		return details, err
	}
	select {
	case <-l.healthRead:
	case <-late:
	}
	select {
	case <-l.healthRead:
		if l.health != nil {
			details.Snapshot, err = source.EncodeSnapshot(l.health)
		}
	default:
	}
	return details, err
}
