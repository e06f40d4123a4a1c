package fleettest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"time"

	"fabricprobe/probe/internal/remote/wire"
)

// Another command gathers its ranks as the fleet test does, and then asks them its own questions.

// Attendee is a rank as rank 0 has it. End is nil if it did not join, and Refusal then says why, if it tried.
type Attendee struct {
	Name    string
	End     wire.End
	Refusal string
}

// Assemble is rank 0's part. It returns every rank, itself too, once all have joined or none has for JoinWait.
// release lets them go.
func (m *Member) Assemble(ctx context.Context, own wire.Handlers) (all []Attendee, release func(), _ error) {
	config, err := wire.NewServerTLS()
	if err != nil {
		return nil, nil, err
	}
	listener, _, err := listen(ctx, m.Host, m.Port)
	if err != nil {
		return nil, nil, fmt.Errorf("rank 0 cannot wait for the others: %w; --coordinator :PORT names another port", err)
	}
	g := newGathering(m.Place, m.Secret, leaderSilence)
	g.heartbeat = leaderSilence / 4
	go g.accept(ctx, listener, config)
	near, far := net.Pipe()
	m.only = own
	go func() { _ = m.serve(ctx, far) }()
	g.admit(ctx, near, "")
	g.awaitQuiet(ctx, m.JoinWait)

	for number, r := range g.await(ctx, 0, func(int) {}) {
		a := Attendee{Name: fmt.Sprintf("the node of task %d", number), Refusal: g.refusal(number)}
		switch {
		case r != nil:
			a.Name, a.End = r.Name, r
		case number < len(m.Place.Nodes):
			a.Name = m.Place.Nodes[number]
		}
		if r == nil && a.Refusal == "" && g.wrongSecrets.Load() > 0 {
			a.Refusal = "may be one of those that called with another secret"
		}
		all = append(all, a)
	}
	return all, func() {
		g.dismissAll()
		_ = listener.Close()
	}, nil
}

func (g *gathering) awaitQuiet(ctx context.Context, quiet time.Duration) {
	for int(g.joined.Load()) < g.place.Size {
		select {
		case <-g.arrived:
		case <-time.After(quiet):
			return
		case <-ctx.Done():
			return
		}
	}
}

// ErrNoLeader says that rank 0 could not be reached.
var ErrNoLeader = errors.New("could not join rank 0")

// Attend is the part of every other rank.
func (m *Member) Attend(ctx context.Context, own wire.Handlers) error {
	m.only = own
	address := net.JoinHostPort(m.Host, m.Port)
	conn, err := m.reach(ctx, address)
	switch {
	case errors.Is(err, wire.ErrWrongSecret) || err != nil && ctx.Err() != nil:
		return fmt.Errorf("rank %d, calling %s: %w", m.Place.Rank, address, err)
	case err != nil:
		return fmt.Errorf("%w at %s: %w", ErrNoLeader, address, err)
	}
	return m.serve(ctx, conn)
}

// narrow replaces the operations of the fleet test.
func (m *Member) narrow(all wire.Handlers) wire.Handlers {
	if m.only == nil {
		return all
	}
	h := maps.Clone(m.only)
	for _, name := range []string{wire.Ping.Name, introduce.Name, awaitStop.Name, dismiss.Name} {
		h[name] = all[name]
	}
	return h
}
