// Package nic is one end of a pair test: it surveys the node's RDMA devices, and opens and drives
// lanes on them as the caller asks. Every verbs call runs in a worker, one for each device in use,
// so a stuck device takes no other with it.
package nic

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"fabricprobe/internal/deadline"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
)

// Agent is a wire.End for this node. It serves one caller, and must be closed.
type Agent struct {
	wire.Handlers
	stallLimit time.Duration

	surveyed  sync.Once
	inventory facts.VerbsInventory

	mutex     sync.Mutex
	closed    bool
	devices   []string // as the survey found them
	workers   map[string]*worker.Process
	laneBytes map[wire.Lane]int
	// opening keeps a close from overtaking an open, which would leave a lane that is not counted.
	opening map[wire.Lane]bool
}

// surveyor is the key of the worker that does the survey. The first device to need a worker takes it over.
const surveyor = ""

// NewAgent returns an agent that gives up on a verbs call after stallLimit.
func NewAgent(stallLimit time.Duration) *Agent {
	a := &Agent{stallLimit: stallLimit, Handlers: wire.Handlers{}, workers: map[string]*worker.Process{}}
	a.laneBytes, a.opening = map[wire.Lane]int{}, map[wire.Lane]bool{}
	wire.Open.Answer(a.Handlers, a.open)
	wire.Close.Answer(a.Handlers, a.closeLane)
	wire.Features.Answer(a.Handlers, func(context.Context, wire.Nothing) (wire.FeatureList, error) { return wire.OwnFeatures(), nil })
	for _, op := range []string{
		wire.Usage.Name, wire.State.Name, wire.Connect.Name, wire.Tune.Name, wire.Write.Name, wire.Check.Name, wire.PingPong.Name,
		wire.Fill.Name, wire.Sweep.Name, wire.Arrivals.Name, wire.Race.Name,
	} {
		a.Handlers[op] = func(ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
			var lane wire.Lane
			if err := json.Unmarshal(body, &lane); err != nil {
				return nil, err
			}
			return deviceEnd{a, lane.Device}.Call(ctx, op, body)
		}
	}
	return a
}

// StallLimit returns how long to wait for what may be stuck, so that a finding comes before the deadline of ctx.
func StallLimit(ctx context.Context) time.Duration {
	longest := deadline.Shorten(wire.DefaultStallLimit)
	if end, ok := ctx.Deadline(); ok {
		return max(min(time.Until(end).Round(time.Second)/2, longest), wire.MinStallLimit)
	}
	return longest
}

func (a *Agent) open(ctx context.Context, request wire.OpenRequest) (wire.OpenReply, error) {
	if err := a.reserve(request.Lane, request.Bytes()); err != nil {
		return wire.OpenReply{}, err
	}
	reply, err := wire.Open.Ask(ctx, deviceEnd{a, request.Device}, request)
	a.mutex.Lock()
	defer a.mutex.Unlock()
	delete(a.opening, request.Lane)
	if err != nil {
		delete(a.laneBytes, request.Lane)
	}
	return reply, err
}

func (a *Agent) closeLane(ctx context.Context, lane wire.Lane) (wire.Nothing, error) {
	a.mutex.Lock()
	_, open := a.laneBytes[lane]
	opening := a.opening[lane]
	a.mutex.Unlock()
	if opening {
		return wire.Nothing{}, facts.Faultf(facts.FaultRefused, "lane %d is still being opened", lane.ID)
	}
	if !open {
		return wire.Nothing{}, nil
	}
	defer a.release(lane)
	return wire.Close.Ask(ctx, deviceEnd{a, lane.Device}, lane)
}

func (a *Agent) reserve(lane wire.Lane, bytes int) error {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if _, taken := a.laneBytes[lane]; taken {
		return facts.Faultf(facts.FaultRefused, "lane %d is open already", lane.ID)
	}
	total := bytes
	for _, held := range a.laneBytes {
		total += held
	}
	if len(a.laneBytes) >= wire.MaxLanes {
		return facts.Faultf(facts.FaultRefused, "a caller may hold %d lanes at once", wire.MaxLanes)
	}
	if total > wire.MaxSessionBytes {
		return facts.Faultf(facts.FaultNoMemory, "a caller may hold %d GiB of buffers at once", wire.MaxSessionBytes>>30)
	}
	a.laneBytes[lane], a.opening[lane] = bytes, true
	return nil
}

func (a *Agent) release(lane wire.Lane) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	delete(a.laneBytes, lane)
}

// deviceEnd sends requests to a device's worker. A worker that was killed is not replaced:
// its device gives the same fault at once from then on.
type deviceEnd struct {
	agent  *Agent
	device string
}

func (d deviceEnd) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	if d.device == surveyor {
		return nil, errors.New("the request names no device")
	}
	process, err := d.agent.workerFor(d.device)
	if err != nil {
		return nil, err
	}
	return process.Call(ctx, op, body)
}

func (a *Agent) workerFor(device string) (process *worker.Process, err error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	switch idle := a.workers[surveyor]; {
	case a.closed:
		return nil, errors.New("the session is over")
	case a.workers[device] != nil:
		return a.workers[device], nil
	case device != surveyor && !slices.Contains(a.devices, device):
		return nil, facts.Faultf(facts.FaultRefused, "the survey found no device %q", device)
	case idle != nil && idle.Alive():
		process = idle
		delete(a.workers, surveyor)
	default:
		process, err = verbsWorker.Start(a.stallLimit)
		if err != nil {
			return nil, err
		}
	}
	a.workers[device] = process
	return process, nil
}

// Close kills the workers, which releases every QP and buffer whatever state they are in.
func (a *Agent) Close() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.closed = true
	var group sync.WaitGroup
	for _, process := range a.workers {
		group.Go(process.Kill)
	}
	group.Wait()
}
