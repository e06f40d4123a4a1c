package pairtest

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

// probed is a node that has been read already.
type probed struct {
	name     string
	snapshot json.RawMessage
}

type probedKey struct{}

// AsProbed makes the local ends started under the returned context go by that name, and give that
// snapshot in place of reading the node again. It is for a process that takes part in many tests.
func AsProbed(ctx context.Context, name string, snapshot json.RawMessage) context.Context {
	return context.WithValue(ctx, probedKey{}, probed{name, snapshot})
}

type sweepKey struct{}

// WithSweep adds the short route sweep to the tests that run under the returned context, whichever they are.
func WithSweep(ctx context.Context) context.Context { return context.WithValue(ctx, sweepKey{}, true) }

// NewLocalEnd returns this node as one end of a test: its NICs, and the node probe's facts.
// It gives up on a verbs call after stallLimit.
func NewLocalEnd(ctx context.Context, stallLimit time.Duration) peer.End {
	agent := nic.NewAgent(stallLimit)
	node, known := ctx.Value(probedKey{}).(probed)
	wire.Survey.Answer(agent.Handlers, func(ctx context.Context, _ wire.Nothing) (facts.VerbsInventory, error) {
		inventory := agent.Survey(ctx)
		if known {
			inventory.Host = node.name
		}
		return inventory, context.Cause(ctx)
	})
	var reading sync.Mutex // One at a time, since each read starts a process.
	wire.Facts.Answer(agent.Handlers, func(ctx context.Context, _ wire.Nothing) (json.RawMessage, error) {
		if known {
			return node.snapshot, nil
		}
		reading.Lock()
		defer reading.Unlock()
		read, err := live.ReadWith(ctx, agent.Survey)
		if err != nil {
			return nil, err
		}
		return source.EncodeSnapshot(read)
	})
	return agent
}
