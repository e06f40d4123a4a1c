package nic

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"fabricprobe/cuda"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/pending"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/ethlink"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
	"fabricprobe/verbs"
)

const verbsWorker worker.Kind = "fabricprobe-nic"

func init() { verbsWorker.Main(workerHandlers) }

// The survey's steps, which only an agent asks of its worker.
var (
	listDevices    = wire.Op[wire.Nothing, []string]{Name: "list", Limit: 2 * wire.DefaultStallLimit}
	describeDevice = wire.Op[string, facts.VerbsDevice]{Name: "describe", Limit: 2 * wire.DefaultStallLimit}
)

// workerState is the inside of a worker. It holds the lanes of one device.
type workerState struct {
	opening sync.Mutex
	device  *verbs.Device
	gpus    map[pcie.Address]*cuda.Device

	mutex sync.Mutex
	lanes map[int]*lane
	// beneath holds the physical interfaces of each port that was asked about.
	beneath map[int][]string
}

func workerHandlers() wire.Handlers {
	ShowAllGPUs()
	_ = os.Setenv(scatterToCQE, cmp.Or(os.Getenv(scatterToCQE), "1")) // Adding it later would race with the provider's reads.
	w := &workerState{gpus: map[pcie.Address]*cuda.Device{}, lanes: map[int]*lane{}, beneath: map[int][]string{}}
	handlers := wire.Handlers{}
	wire.Ping.Answer(handlers, pong)
	listDevices.Answer(handlers, func(context.Context, wire.Nothing) ([]string, error) {
		names, err := verbs.DeviceNames()
		return names, toFault(err, nil)
	})
	describeDevice.Answer(handlers, func(_ context.Context, name string) (facts.VerbsDevice, error) {
		device, err := describe(name)
		return device, toFault(err, nil)
	})
	wire.Usage.Answer(handlers, func(_ context.Context, request wire.PortRequest) (rdma.Usage, error) {
		defer readingCounters(request.Device)()
		return rdmadev.ReadUsage(machine, request.Device, request.Port), nil
	})
	wire.State.Answer(handlers, w.state)
	wire.Open.Answer(handlers, w.open)
	wire.Close.Answer(handlers, w.close)
	wire.Connect.Answer(handlers, onLane(w, (*lane).connect))
	wire.Tune.Answer(handlers, onLane(w, (*lane).tune))
	wire.Write.Answer(handlers, onLane(w, (*lane).write))
	wire.Check.Answer(handlers, onLane(w, (*lane).check))
	wire.PingPong.Answer(handlers, onLane(w, (*lane).pingPong))
	wire.Fill.Answer(handlers, onLane(w, (*lane).fill))
	wire.Sweep.Answer(handlers, onLane(w, (*lane).sweep))
	wire.Arrivals.Answer(handlers, onLane(w, (*lane).arrivals))
	wire.Race.Answer(handlers, onLane(w, (*lane).race))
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

func (w *workerState) state(_ context.Context, request wire.PortRequest) (pairrun.PortState, error) {
	device, err := w.openDevice(request.Device)
	if err != nil {
		return pairrun.PortState{}, toFault(err, nil)
	}
	port, err := device.Port(request.Port)
	if err != nil {
		return pairrun.PortState{}, toFault(err, device)
	}
	defer readingCounters(request.Device)()
	counters := rdmadev.ReadCounters(machine, request.Device, request.Port)
	if port.Ethernet && counters != nil {
		ethlink.AddCounters(counters, w.netdevsBeneath(request))
	}
	return pairrun.PortState{State: port.State, Counters: counters, Events: takeEvents(device)}, nil
}

// netdevsBeneath looks once, since that reads a whole GID table. Software has no pauses to count.
func (w *workerState) netdevsBeneath(request wire.PortRequest) []string {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if _, known := w.beneath[request.Port]; !known && rdmadev.Locate(machine, request.Device).Parent == "" {
		port, _ := rdmadev.ReadPort(machine, request.Device, request.Port) // A device need have no entry.
		network := rdmadev.ReadNetwork(machine, []rdma.Device{{Name: request.Device, Ports: []rdma.Port{port}}})
		w.beneath[request.Port] = lists.Map(network.Beneath(port.Netdev), func(netdev *rdma.Netdev) string { return netdev.Name })
	}
	return w.beneath[request.Port]
}

func (w *workerState) openDevice(name string) (_ *verbs.Device, err error) {
	w.opening.Lock()
	defer w.opening.Unlock()
	if w.device == nil {
		w.device, err = verbs.Open(name)
	}
	return w.device, err
}

func (w *workerState) open(_ context.Context, request wire.OpenRequest) (wire.OpenReply, error) {
	device, err := w.openDevice(request.Device)
	if err != nil {
		return wire.OpenReply{}, toFault(err, nil)
	}
	gpu, err := w.openGPU(request)
	if err != nil {
		return wire.OpenReply{}, err
	}
	l, err := openLane(device, gpu, request)
	if err != nil {
		return wire.OpenReply{}, toFault(err, device)
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.lanes[request.ID] = l
	return l.description(), nil
}

func (w *workerState) close(_ context.Context, name wire.Lane) (wire.Nothing, error) {
	w.mutex.Lock()
	l := w.lanes[name.ID]
	delete(w.lanes, name.ID)
	w.mutex.Unlock()
	if l == nil {
		return wire.Nothing{}, nil
	}
	return wire.Nothing{}, toFault(l.close(), l.device)
}

var errLaneClosed = errors.New("the lane is not open")

// onLane makes a handler that has its lane to itself, and is stopped when the lane is closed.
func onLane[Request interface{ LaneID() int }, Reply any](
	w *workerState, handle func(*lane, context.Context, Request) (Reply, error),
) func(context.Context, Request) (Reply, error) {
	return func(_ context.Context, request Request) (reply Reply, err error) {
		w.mutex.Lock()
		l := w.lanes[request.LaneID()]
		w.mutex.Unlock()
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
