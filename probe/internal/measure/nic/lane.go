package nic

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"fabricprobe/cuda"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

// lane is one end's QPs and buffers for one test.
type lane struct {
	spec    wire.OpenRequest
	device  *verbs.Device
	threads threadCPUs
	qps     []*verbs.QP
	// source is nil on a lane that does not send, and target on one that does not receive.
	source, target *verbs.Buffer
	peer           verbs.Remote
	gpu            gpuBuffers
	connected      bool
	receiver       receiver

	inUse sync.Mutex
	life  context.Context
	end   context.CancelCauseFunc
}

func openLane(device *verbs.Device, gpu *cuda.Device, spec wire.OpenRequest) (*lane, error) {
	place := rdmadev.Locate(machine, spec.Device)
	l := &lane{spec: spec, device: device, gpu: gpuBuffers{device: gpu}, threads: findThreadCPUs(place, spec.CPUs)}
	l.life, l.end = context.WithCancelCause(context.Background())
	// The provider allocates the queues on the node of the thread that makes them.
	if _, err := l.threads.run(1, func(int) error { return l.allocate(place.NUMANode) }); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lane) allocate(node int) (err error) {
	newBuffer := func(size int, access verbs.Access) (*verbs.Buffer, error) {
		if l.onGPU() {
			return l.gpu.add(l.device, size, access)
		}
		return l.device.NewBuffer(size, access, node)
	}
	config := verbs.QPConfig{
		Port: l.spec.Port, PKeyIndex: l.spec.PKeyIndex, Depth: l.spec.Depth, Inline: l.spec.Inline, Immediate: l.spec.Polled && l.onGPU(),
	}
	sourceAccess, targetAccess := verbs.Source, verbs.Target
	switch {
	case l.reads():
		config.Op, sourceAccess, targetAccess = verbs.Read, verbs.ReadSource, verbs.LocalTarget
	case l.spec.Op == probe.OpSend:
		config.Op, config.Receives, targetAccess = verbs.Send, l.receives(), verbs.LocalTarget
	case l.spec.Polled:
		targetAccess = verbs.PolledTarget
	}
	if l.spec.Sends {
		l.source, err = newBuffer(l.spec.SourceBytes(), sourceAccess)
		if err != nil {
			return err
		}
	}
	if l.spec.Receives {
		l.target, err = newBuffer(l.spec.TargetBytes(), targetAccess)
		if err != nil {
			return err
		}
	}
	for range l.spec.QPs {
		qp, err := l.device.NewQP(config)
		if err != nil {
			return err
		}
		l.qps = append(l.qps, qp)
	}
	return nil
}

func (l *lane) onGPU() bool { return l.gpu.device != nil }

func (l *lane) reads() bool { return l.spec.Op == probe.OpRead }

// flow returns what QP n moves. Sends land where the receiver says.
func (l *lane) flow(n int) verbs.Flow {
	slot := n % l.spec.Slots
	buffer, near, far := l.source, l.spec.SourceOffset(slot), slot*l.spec.SlotBytes()
	if l.reads() {
		buffer, near, far = l.target, far, near
	}
	target := verbs.Remote{Address: l.peer.Address + uint64(far), Key: l.peer.Key}
	return verbs.Flow{QP: l.qps[n], Source: buffer, Offset: near, Target: target}
}

func (l *lane) description() wire.OpenReply {
	reply := wire.OpenReply{MemoryNode: -1, Registration: l.gpu.route}
	reply.QPs = lists.Map(l.qps, func(qp *verbs.QP) wire.QPAddress { return wire.QPAddress(qp.Address()) })
	if l.source != nil {
		reply.MemoryNode = l.source.Node()
	}
	if l.target != nil {
		reply.Relaxed, reply.MemoryNode = l.target.Relaxed(), l.target.Node()
	}
	offered := l.target
	if l.reads() {
		offered, reply.Reads = l.source, l.device.ReadsServed()
	}
	if offered != nil && l.spec.Op != probe.OpSend {
		reply.Address, reply.Key = offered.Remote().Address, offered.Remote().Key
	}
	return reply
}

func (l *lane) connect(_ context.Context, request wire.ConnectRequest) (wire.Nothing, error) {
	if len(request.Peer.QPs) != len(l.qps) {
		return wire.Nothing{}, fmt.Errorf("the peer has %d QPs and this lane %d", len(request.Peer.QPs), len(l.qps))
	}
	route := verbs.Route{
		LID: request.LID, GID: request.GID, GIDIndex: request.GIDIndex,
		TrafficClass: request.TrafficClass, SL: request.SL, MTU: request.MTU, Timeout: request.Timeout, ReadsServed: request.Peer.Reads,
	}
	for i, qp := range l.qps {
		if labels := request.FlowLabels; len(labels) > 0 {
			route.FlowLabel = labels[i%len(labels)]
		}
		if err := qp.Connect(route, verbs.QPAddress(request.Peer.QPs[i])); err != nil {
			return wire.Nothing{}, err
		}
	}
	l.peer, l.connected = verbs.Remote{Address: request.Peer.Address, Key: request.Peer.Key}, true
	return wire.Nothing{}, l.startReceiver()
}

// canSend returns an error unless the lane is fit to post messages of that size.
func (l *lane) canSend(size int) error {
	if l.flow(0).Source == nil || !l.connected || l.peer.Address == 0 && l.spec.Op != probe.OpSend {
		return errors.New("the lane has no source, or is not connected to a target")
	}
	return wire.Within("size", size, 1, l.spec.MaxSize)
}

// close stops whatever is running on the lane before it frees anything.
func (l *lane) close() error {
	l.end(errLaneClosed)
	l.inUse.Lock()
	defer l.inUse.Unlock()
	l.receiver.running.Wait()
	errs := lists.Map(l.qps, (*verbs.QP).Close)
	for _, buffer := range []*verbs.Buffer{l.source, l.target} {
		if buffer != nil {
			errs = append(errs, buffer.Close())
		}
	}
	errs = append(errs, lists.Map(l.gpu.memories, (*cuda.Memory).Close)...)
	if l.onGPU() && l.spec.ReleaseGPU {
		errs = append(errs, l.gpu.device.Close())
	}
	return errors.Join(errs...)
}
