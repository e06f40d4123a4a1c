package wire

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// The ways to lose the other end.
var (
	ErrHungUp = errors.New("the connection closed")
	ErrSilent = errors.New("no answer to heartbeats")
)

// LostError is returned by every call once the connection is of no more use.
type LostError struct{ Cause error }

func (e *LostError) Error() string { return e.Cause.Error() }
func (e *LostError) Unwrap() error { return e.Cause }

// IsLost reports whether err is a LostError.
func IsLost(err error) bool { return errors.As(err, new(*LostError)) }

// Client is the asking end of a connection. Several goroutines may use it at once.
type Client struct {
	// Heartbeat, if set before Watch, is the time between its pings.
	Heartbeat time.Duration
	stream    io.ReadWriteCloser
	out       frameWriter
	slots     chan struct{} // holds a token for each request in flight
	alive     context.Context
	end       context.CancelCauseFunc

	mutex   sync.Mutex
	lastID  uint64
	waiting map[uint64]chan frame
}

// NewClient takes over stream, and closes it when the client is closed or lost.
func NewClient(stream io.ReadWriteCloser) *Client {
	c := &Client{
		stream: stream, out: frameWriter{to: stream},
		slots: make(chan struct{}, maxInFlight/2), waiting: map[uint64]chan frame{},
	}
	c.alive, c.end = context.WithCancelCause(context.Background())
	go c.receive()
	return c
}

func (c *Client) receive() {
	in := bufio.NewReader(c.stream)
	for {
		reply, err := readFrame(in, maxReplyBytes)
		if err != nil {
			c.Abandon(hangUpOr(err))
			return
		}
		c.mutex.Lock()
		if waiter, ok := c.waiting[reply.ID]; ok {
			delete(c.waiting, reply.ID)
			waiter <- reply
		}
		c.mutex.Unlock()
	}
}

// hangUpOr folds the many forms that a closed connection takes into ErrHungUp.
func hangUpOr(err error) error {
	closed := []error{io.EOF, io.ErrUnexpectedEOF, io.ErrClosedPipe, net.ErrClosed, syscall.ECONNRESET, syscall.EPIPE}
	if slices.ContainsFunc(closed, func(form error) bool { return errors.Is(err, form) }) {
		return ErrHungUp
	}
	return err
}

// Abandon fails every present and future call with cause, unless the client is lost already.
func (c *Client) Abandon(cause error) {
	c.end(&LostError{Cause: cause})
	_ = c.stream.Close()
}

// Close hangs up.
func (c *Client) Close() { c.Abandon(ErrHungUp) }

// Lost is closed when the connection is.
func (c *Client) Lost() <-chan struct{} { return c.alive.Done() }

// Err returns the LostError once the connection is lost, and nil until then.
func (c *Client) Err() error { return context.Cause(c.alive) }

// Call implements End.
func (c *Client) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	if err := fits(body, maxRequestBytes); err != nil {
		return nil, err
	}
	if op != Ping.Name { // A heartbeat must not queue behind long requests.
		select {
		case c.slots <- struct{}{}:
			defer func() { <-c.slots }()
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	waiter := make(chan frame, 1)
	c.mutex.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = waiter
	c.mutex.Unlock()

	go func() { // The write blocks if the other end is frozen.
		if err := c.out.write(frame{ID: id, Op: op, Body: body}); err != nil {
			c.Abandon(hangUpOr(err))
		}
	}()
	var reply frame
	select {
	case reply = <-waiter:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-c.alive.Done():
		if len(waiter) == 0 {
			return nil, c.Err()
		}
		reply = <-waiter // It answered, then hung up.
	}
	if reply.Fault != nil {
		return nil, reply.Fault
	}
	return reply.Body, nil
}

// heartbeat is the time between pings.
const heartbeat = 500 * time.Millisecond

// Watch pings the other end for as long as the connection lives. It abandons the client if a ping
// goes unanswered for silence, or if inspect, which may be nil, objects to an answer.
func (c *Client) Watch(silence time.Duration, inspect func(Pong) error) {
	for {
		select {
		case <-c.Lost():
			return
		case <-time.After(cmp.Or(c.Heartbeat, heartbeat)):
		}
		ctx, cancel := context.WithTimeoutCause(context.Background(), silence, fmt.Errorf("%w for %v", ErrSilent, silence))
		pong, err := Ping.Ask(ctx, c, Nothing{})
		cancel()
		if err == nil && inspect != nil {
			err = inspect(pong)
		}
		if err != nil {
			c.Abandon(err)
		}
	}
}
