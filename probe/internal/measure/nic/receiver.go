package nic

import (
	"sync"
	"sync/atomic"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/read/rdmadev"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/verbs"
)

// receiver is the loop that takes a peer's sends, for as long as its lane is open.
type receiver struct {
	running sync.WaitGroup
	failure atomic.Pointer[error]
}

// receives returns how many each QP keeps posted: enough for the peer's whole window while the loop is away.
func (l *lane) receives() int {
	const fewest = 512
	if !l.spec.Receives {
		return 0
	}
	return min(max(2*l.spec.Depth, fewest), 2*wire.MaxQueued/l.spec.QPs, l.device.QueueDepth())
}

func (l *lane) startReceiver() error {
	if l.spec.Op != probe.OpSend || !l.spec.Receives {
		return nil
	}
	flows := make([]verbs.Flow, len(l.qps))
	for i, qp := range l.qps {
		flows[i] = verbs.Flow{QP: qp, Source: l.target, Offset: i % l.spec.Slots * l.spec.SlotBytes()}
	}
	loop, err := verbs.NewReceiver(flows, l.spec.MaxSize)
	if err != nil {
		return err
	}
	threads := findThreadCPUs(rdmadev.Locate(machine, l.spec.Device), l.spec.ReceiverCPUs)
	l.receiver.running.Go(func() {
		defer loop.Close()
		_, err := threads.run(1, func(int) error { return loop.Run(l.life, threads.oversubscribed) })
		l.receiver.failure.Store(&err)
	})
	return nil
}

// err returns why the loop has ended, if it has.
func (r *receiver) err() error {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}
