package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// maxWaiting bounds the connections that have not been given their turn. One more pushes out the
	// oldest, so that silent ones cannot keep a real caller away.
	maxWaiting = 128
	// turnWait lets a caller in that comes just as the last one's workers are being ended.
	turnWait = 1500 * time.Millisecond
	// acceptPause follows a failure to accept, such as running out of descriptors.
	acceptPause = 100 * time.Millisecond
)

// Server is the far end for callers on the network, one at a time.
type Server struct {
	Secret wire.Secret
	// Once makes Serve return after the first caller that proved the secret.
	Once bool
	// Log, if set, is told of each caller.
	Log func(string)

	tls  *tls.Config
	turn chan struct{} // holds a token while a test runs

	mutex   sync.Mutex
	waiting []net.Conn
}

// Serve closes the listener, and returns nil, when ctx ends. Nothing that a caller does stops it.
func (s *Server) Serve(ctx context.Context, listener net.Listener, newEnd NewEnd) (err error) {
	defer listener.Close()
	s.tls, err = wire.NewServerTLS()
	if err != nil {
		return err
	}
	s.turn = make(chan struct{}, 1)
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			s.addWaiting(conn)
			callers.Go(func() {
				if s.serveCaller(ctx, conn, newEnd) && s.Once {
					stop()
				}
			})
		case !errors.Is(err, net.ErrClosed):
			time.Sleep(acceptPause)
		case ctx.Err() == nil:
			return err
		default:
			return nil
		}
	}
}

func (s *Server) addWaiting(conn net.Conn) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.waiting) == maxWaiting {
		_ = s.waiting[0].Close()
		s.waiting = slices.Delete(s.waiting, 0, 1)
	}
	s.waiting = append(s.waiting, conn)
}

func (s *Server) dropWaiting(conn net.Conn) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.waiting = slices.DeleteFunc(s.waiting, func(other net.Conn) bool { return other == conn })
}

// serveCaller reports whether the caller had its turn.
func (s *Server) serveCaller(ctx context.Context, raw net.Conn, newEnd NewEnd) (admitted bool) {
	defer raw.Close()
	logf := func(format string, args ...any) {
		if s.Log != nil && ctx.Err() == nil {
			s.Log(raw.RemoteAddr().String() + ": " + fmt.Sprintf(format, args...))
		}
	}
	defer s.dropWaiting(raw)
	conn, err := wire.SecureServer(ctx, raw, s.tls, s.Secret)
	if err != nil {
		logf("turned away: %v", err)
		return false
	}
	session := &session{newEnd: newEnd, admit: func() error {
		select {
		case s.turn <- struct{}{}:
			admitted = true
			s.dropWaiting(raw)
			logf("test started")
			return nil
		case <-time.After(turnWait):
			logf("turned away: busy")
			return facts.Faultf(facts.FaultBusy, "it is busy with another caller's test")
		}
	}}
	err = session.serve(ctx, conn)
	if !admitted {
		return false
	}
	<-s.turn
	if err != nil {
		logf("test ended: %v", err)
	} else {
		logf("test ended")
	}
	return true
}
