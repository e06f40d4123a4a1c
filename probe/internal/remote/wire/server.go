package wire

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"fabricprobe/probe/internal/facts"
)

const (
	// maxInFlight is how many requests a caller may have unanswered.
	maxInFlight = 1024
	// maxHeldBytes bounds those requests, together with the answers that the caller has not read.
	maxHeldBytes = 48 << 20
)

// Serve answers the requests on stream until the caller hangs up, breaks the protocol or is silent
// for too long; silence 0 means no limit. It returns nil for a hang-up. Requests still in progress
// are cancelled but not waited for, and the stream is left for the caller to close.
func Serve(ctx context.Context, stream io.ReadWriter, end End, silence time.Duration) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	heard := func() {}
	if silence > 0 {
		timer := time.AfterFunc(silence, func() { stop(fmt.Errorf("the caller was silent for %v", silence)) })
		defer timer.Stop()
		heard = func() { timer.Reset(silence) }
	}
	// Reading has its own goroutine, since a read of standard input cannot be interrupted.
	a := &answerer{end: end, out: frameWriter{to: stream}, stop: stop}
	go func() { stop(hangUpOr(a.answerAll(ctx, bufio.NewReader(stream), heard))) }()
	<-ctx.Done()
	if cause := context.Cause(ctx); !errors.Is(cause, ErrHungUp) {
		return cause
	}
	return nil
}

// answerer runs each request on a goroutine of its own, within limits on their number and their bytes.
type answerer struct {
	end End
	out frameWriter
	// stop ends the session.
	stop           context.CancelCauseFunc
	requests, held atomic.Int64
}

func (a *answerer) answerAll(ctx context.Context, in io.Reader, heard func()) error {
	for ctx.Err() == nil {
		request, err := readFrame(in, maxRequestBytes)
		if err != nil {
			return err
		}
		heard()
		if a.requests.Add(1) > maxInFlight {
			return fmt.Errorf("more than %d requests at once", maxInFlight)
		}
		release := a.hold(request.Body)
		go func() {
			defer a.requests.Add(-1)
			defer release()
			a.answer(ctx, request)
		}()
	}
	return context.Cause(ctx)
}

func (a *answerer) answer(ctx context.Context, request frame) {
	body, err := a.end.Call(ctx, request.Op, request.Body)
	reply := frame{ID: request.ID, Body: body}
	err = cmp.Or(err, fits(body, maxReplyBytes))
	if err != nil {
		reply = frame{ID: request.ID, Fault: facts.AsFault(err)}
	}
	defer a.hold(reply.Body)()
	// A request that the session's end cut short has no answer: the caller must see the hang-up, not a fault.
	if ctx.Err() == nil {
		_ = a.out.write(reply) // The next read fails too.
	}
}

// hold counts a body against the limit until it is released.
func (a *answerer) hold(body []byte) (release func()) {
	size := int64(len(body))
	if a.held.Add(size) > maxHeldBytes {
		a.stop(fmt.Errorf("its open requests and unread answers are over the limit of %d MiB", maxHeldBytes>>20))
	}
	return func() { a.held.Add(-size) }
}
