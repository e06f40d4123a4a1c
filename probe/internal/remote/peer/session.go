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

// session is the far end of one caller's test. Until a good hello it answers nothing else.
type session struct {
	// admit claims the node for this caller, or says why not.
	admit func() error

	mutex   sync.Mutex
	station *Station
	over    bool
}

// serve returns once the caller has gone and everything that it held is released.
func (s *session) serve(ctx context.Context, stream io.ReadWriter) error {
	ctx, cancel := context.WithTimeoutCause(ctx, wire.MaxSession, fmt.Errorf("a session may last %v", wire.MaxSession))
	defer cancel()
	err := wire.Serve(ctx, stream, s, callerSilence)

	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.over = true; s.station != nil {
		s.station.Close()
	}
	return err
}

func (s *session) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	s.mutex.Lock()
	station := s.station
	s.mutex.Unlock()
	handlers := wire.Handlers{}
	switch {
	case op == wire.Hello.Name:
		wire.Hello.Answer(handlers, s.hello)
	case station == nil:
		return nil, errors.New("a session starts with hello")
	case op == wire.Ping.Name:
		wire.Ping.Answer(handlers, func(context.Context, wire.Nothing) (wire.Pong, error) { return wire.Pong{}, nil })
	default:
		return station.Call(ctx, op, body)
	}
	return handlers.Call(ctx, op, body)
}

func (s *session) hello(ctx context.Context, request wire.HelloRequest) (wire.HelloReply, error) {
	version, err := request.Agree()
	reply := wire.HelloReply{Version: version}
	if err != nil {
		return reply, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.station != nil || s.over {
		return reply, errors.New("a session has one hello")
	}
	if err := s.admit(); err != nil {
		return reply, err
	}
	s.station = NewStation(ctx, min(max(request.Patience, wire.MinPatience), wire.MaxPatience))
	return reply, nil
}

// ServeStreams is the far end for the one caller that started this process, and so needs no secret.
func ServeStreams(ctx context.Context, in io.Reader, out io.Writer) error {
	if err := wire.Greet(out); err != nil {
		return err
	}
	s := &session{admit: func() error { return nil }}
	return s.serve(ctx, struct {
		io.Reader
		io.Writer
	}{in, out})
}
