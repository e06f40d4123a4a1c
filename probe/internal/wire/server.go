package wire

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// maxInFlight is how many requests a caller may have unanswered.
const maxInFlight = 1024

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
	go func() { stop(hangUpOr(answerAll(ctx, stream, end, heard))) }()
	<-ctx.Done()
	if cause := context.Cause(ctx); !errors.Is(cause, ErrHungUp) {
		return cause
	}
	return nil
}

func answerAll(ctx context.Context, stream io.ReadWriter, end End, heard func()) error {
	in, out := bufio.NewReader(stream), frameWriter{to: stream}
	slots := make(chan struct{}, maxInFlight)
	for ctx.Err() == nil {
		request, err := readFrame(in)
		if err != nil {
			return err
		}
		heard()
		select {
		case slots <- struct{}{}:
		default:
			return fmt.Errorf("more than %d requests at once", maxInFlight)
		}
		go func() {
			defer func() { <-slots }()
			body, err := end.Call(ctx, request.Op, request.Body)
			reply := frame{ID: request.ID, Body: body}
			if err != nil {
				reply = frame{ID: request.ID, Fault: AsFault(err)}
			}
			// A request that the session's end cut short has no answer: the caller must see the hang-up, not a fault.
			if ctx.Err() == nil {
				_ = out.write(reply) // The next read fails too.
			}
		}()
	}
	return context.Cause(ctx)
}
