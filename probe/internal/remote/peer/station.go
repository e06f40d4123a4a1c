// Package peer joins the two ends of a pair test: it serves this node to a caller, and reaches a
// far end over the network or over a command's standard streams.
package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
)

// Station is this node as one end of a test: its NICs, and the node probe's facts. It must be closed.
type Station struct {
	*nic.Agent
	handlers wire.Handlers
}

// probed is a node that has been read already.
type probed struct {
	name     string
	snapshot json.RawMessage
}

type probedKey struct{}

// AsProbed makes the stations started under the returned context go by that name, and give that
// snapshot in place of reading the node again. It is for a process that takes part in many tests.
func AsProbed(ctx context.Context, name string, snapshot json.RawMessage) context.Context {
	return context.WithValue(ctx, probedKey{}, probed{name, snapshot})
}

// NewStation returns a station that gives up on a verbs call after patience.
func NewStation(ctx context.Context, patience time.Duration) *Station {
	s := &Station{Agent: nic.NewAgent(patience), handlers: wire.Handlers{}}
	if node, ok := ctx.Value(probedKey{}).(probed); ok {
		wire.Facts.Answer(s.handlers, func(context.Context, wire.Nothing) (json.RawMessage, error) { return node.snapshot, nil })
		wire.Survey.Answer(s.handlers, func(ctx context.Context, _ wire.Nothing) (wire.Inventory, error) {
			inventory := s.Survey(ctx)
			inventory.Host = node.name
			return inventory, context.Cause(ctx)
		})
		return s
	}
	var reading sync.Mutex // One at a time, since each read starts a process.
	wire.Facts.Answer(s.handlers, func(ctx context.Context, _ wire.Nothing) (json.RawMessage, error) {
		reading.Lock()
		defer reading.Unlock()
		node, err := live.ReadWith(ctx, s.Survey)
		if err != nil {
			return nil, err
		}
		return source.EncodeSnapshot(node)
	})
	return s
}

// Call implements wire.End.
func (s *Station) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	if handler, ok := s.handlers[op]; ok {
		return handler(ctx, body)
	}
	return s.Agent.Call(ctx, op, body)
}

// Usable returns an error if the node has no libibverbs or no RDMA device. A device that is broken
// or stuck is no error, since a test reports it as a finding.
func Usable(inventory wire.Inventory) error {
	switch fault := inventory.Fault; {
	case len(inventory.Devices) > 0:
		return nil
	case fault == nil:
		return fmt.Errorf("%s has no RDMA device that libibverbs can use: `fabricprobe node` there says what it has", inventory.Host)
	case fault.Kind == facts.FaultNoLibrary:
		return fmt.Errorf("on %s, %w: install rdma-core", inventory.Host, fault)
	case fault.Kind == facts.FaultStuck || fault.Kind == facts.FaultCrashed:
		return nil
	default:
		return fmt.Errorf("%s has no RDMA device that libibverbs can use: %w", inventory.Host, fault)
	}
}

// CheckThisNode returns an error if this node could not take part in a test.
func CheckThisNode(ctx context.Context) error {
	inventory := nic.Survey(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return Usable(inventory)
}
