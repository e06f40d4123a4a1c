// Package peer joins the two ends of a pair test: it serves this node to a caller, and reaches a
// far end over the network or over a command's standard streams.
package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"fabricprobe/probe/internal/remote/wire"
)

// callerSilence is how long a caller may send nothing, not even a heartbeat, before it loses its turn.
const callerSilence = 15 * time.Second

// End is this node's part in one test.
type End interface {
	wire.End
	Close()
}

// NewEnd makes the End for a caller, which says how long a verbs call may be stuck.
type NewEnd func(ctx context.Context, stallLimit time.Duration) End

// session is the far end of one caller's test. Until a good hello it answers nothing else.
type session struct {
	// admit claims the node for this caller, or says why not.
	admit  func() error
	newEnd NewEnd

	mutex sync.Mutex
	end   End
	over  bool
}

// serve returns once the caller has gone and everything that it held is released.
func (s *session) serve(ctx context.Context, stream io.ReadWriter) error {
	ctx, cancel := context.WithTimeoutCause(ctx, wire.MaxSession, fmt.Errorf("a session may last %v", wire.MaxSession))
	defer cancel()
	err := wire.Serve(ctx, stream, s, callerSilence)

	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.over = true
	if s.end != nil {
		s.end.Close()
	}
	return err
}

func (s *session) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	s.mutex.Lock()
	end := s.end
	s.mutex.Unlock()
	switch {
	case op == wire.Hello.Name:
		return wire.Hello.Handler(s.hello)(ctx, body)
	case end == nil:
		return nil, errors.New("a session starts with hello")
	case op == wire.Ping.Name:
		return wire.Ping.Handler(func(context.Context, wire.Nothing) (wire.Pong, error) { return wire.Pong{}, nil })(ctx, body)
	}
	return end.Call(ctx, op, body)
}

func (s *session) hello(ctx context.Context, request wire.HelloRequest) (wire.HelloReply, error) {
	version, err := request.Agree()
	reply := wire.HelloReply{Version: version}
	if err != nil {
		return reply, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.end != nil || s.over {
		return reply, errors.New("a session has one hello")
	}
	if err := s.admit(); err != nil {
		return reply, err
	}
	s.end = s.newEnd(ctx, min(max(request.StallLimit, wire.MinStallLimit), wire.MaxStallLimit))
	return reply, nil
}

// ServeStreams is the far end for the one caller that started this process, and so needs no secret.
func ServeStreams(ctx context.Context, in io.Reader, out io.Writer, newEnd NewEnd) error {
	if err := wire.Greet(out); err != nil {
		return err
	}
	s := &session{newEnd: newEnd, admit: func() error { return nil }}
	return s.serve(ctx, struct {
		io.Reader
		io.Writer
	}{in, out})
}
