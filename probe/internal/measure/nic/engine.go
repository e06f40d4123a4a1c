package nic

import (
	"context"
	"errors"
	"sync"
	"time"

	"fabricprobe/cuda"
	"fabricprobe/internal/pending"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
	"fabricprobe/verbs"
)

const verbsWorker worker.Kind = "fabricprobe-nic"

func init() { verbsWorker.Main(newEngine) }

// The survey's steps, which only an agent asks of its worker.
var (
	listDevices    = wire.Op[wire.Nothing, []string]{Name: "list", Limit: 2 * wire.DefaultPatience}
	describeDevice = wire.Op[string, wire.Device]{Name: "describe", Limit: 2 * wire.DefaultPatience}
)

// engine is the inside of a worker. It holds the lanes of one device.
type engine struct {
	opening sync.Mutex
	device  *verbs.Device
	gpus    map[pcie.Address]*cuda.Device

	mutex sync.Mutex
	lanes map[int]*lane
}

func newEngine() wire.Handlers {
	ShowAllGPUs()
	e := &engine{gpus: map[pcie.Address]*cuda.Device{}, lanes: map[int]*lane{}}
	handlers := wire.Handlers{}
	wire.Ping.Answer(handlers, pong)
	listDevices.Answer(handlers, func(context.Context, wire.Nothing) ([]string, error) {
		names, err := verbs.DeviceNames()
		return names, toFault(err, nil)
	})
	describeDevice.Answer(handlers, func(_ context.Context, name string) (wire.Device, error) {
		device, err := describe(name)
		return device, toFault(err, nil)
	})
	wire.Usage.Answer(handlers, func(_ context.Context, request wire.PortRequest) (rdma.Usage, error) {
		defer readingCounters(request.Device)()
		return rdmadev.ReadUsage(machine, request.Device, request.Port), nil
	})
	wire.State.Answer(handlers, e.state)
	wire.Open.Answer(handlers, e.open)
	wire.Close.Answer(handlers, e.close)
	wire.Connect.Answer(handlers, onLane(e, (*lane).connect))
	wire.Tune.Answer(handlers, onLane(e, (*lane).tune))
	wire.Write.Answer(handlers, onLane(e, (*lane).write))
	wire.Check.Answer(handlers, onLane(e, (*lane).check))
	wire.PingPong.Answer(handlers, onLane(e, (*lane).pingPong))
	return handlers
}

// counterReads are watched like verbs calls, since a NIC's firmware answers them.
var counterReads pending.List[verbs.PendingCall]

func readingCounters(device string) (done func()) {
	return counterReads.Add(verbs.PendingCall{Name: "a read of the port's counters", Device: device, Since: time.Now()})
}

func pong(context.Context, wire.Nothing) (wire.Pong, error) {
	if calls := append(verbs.Pending(), counterReads.All()...); len(calls) > 0 {
		return wire.Pong{Call: calls[0].Name, Device: calls[0].Device, For: time.Since(calls[0].Since)}, nil
	}
	return GPUPong(WakeGrace), nil
}

func (e *engine) state(_ context.Context, request wire.PortRequest) (wire.PortState, error) {
	device, err := e.openDevice(request.Device)
	if err != nil {
		return wire.PortState{}, toFault(err, nil)
	}
	port, err := device.Port(request.Port)
	if err != nil {
		return wire.PortState{}, toFault(err, device)
	}
	defer readingCounters(request.Device)()
	return wire.PortState{State: port.State, Counters: rdmadev.ReadCounters(machine, request.Device, request.Port), Events: takeEvents(device)}, nil
}

func (e *engine) openDevice(name string) (_ *verbs.Device, err error) {
	e.opening.Lock()
	defer e.opening.Unlock()
	if e.device == nil {
		e.device, err = verbs.Open(name)
	}
	return e.device, err
}

func (e *engine) open(_ context.Context, request wire.OpenRequest) (wire.OpenReply, error) {
	device, err := e.openDevice(request.Device)
	if err != nil {
		return wire.OpenReply{}, toFault(err, nil)
	}
	gpu, err := e.openGPU(request.GPU)
	if err != nil {
		return wire.OpenReply{}, err
	}
	l, err := openLane(device, gpu, request)
	if err != nil {
		return wire.OpenReply{}, toFault(err, device)
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.lanes[request.ID] = l
	return l.description(), nil
}

func (e *engine) close(_ context.Context, name wire.Lane) (wire.Nothing, error) {
	e.mutex.Lock()
	l := e.lanes[name.ID]
	delete(e.lanes, name.ID)
	e.mutex.Unlock()
	if l == nil {
		return wire.Nothing{}, nil
	}
	return wire.Nothing{}, toFault(l.close(), l.device)
}

var errLaneClosed = errors.New("the lane is not open")

// onLane makes a handler that has its lane to itself, and is stopped when the lane is closed.
func onLane[Request interface{ LaneID() int }, Reply any](
	e *engine, handle func(*lane, context.Context, Request) (Reply, error),
) func(context.Context, Request) (Reply, error) {
	return func(_ context.Context, request Request) (reply Reply, err error) {
		e.mutex.Lock()
		l := e.lanes[request.LaneID()]
		e.mutex.Unlock()
		if l == nil {
			return reply, errLaneClosed
		}
		l.inUse.Lock()
		defer l.inUse.Unlock()
		if l.life.Err() != nil {
			return reply, errLaneClosed
		}
		reply, err = handle(l, l.life, request)
		return reply, toFault(err, l.device)
	}
}
