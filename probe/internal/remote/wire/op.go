package wire

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"fabricprobe/probe/internal/facts"
)

// End answers requests. It may be this process, a worker or another node.
type End interface {
	Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error)
}

// Op is one operation of the protocol.
type Op[Request, Reply any] struct {
	Name string
	// Limit is the longest that an answer may take from an end that otherwise seems alive.
	Limit time.Duration
}

// Nothing is the request or reply of an operation that needs none.
type Nothing struct{}

// Ask sends a request and waits for its reply.
func (op Op[Request, Reply]) Ask(ctx context.Context, end End, request Request) (Reply, error) {
	var reply Reply
	body, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	late := facts.Faultf(facts.FaultStuck, "the %s step did not end within %v", op.Name, op.Limit)
	ctx, cancel := context.WithTimeoutCause(ctx, op.Limit, late)
	defer cancel()
	body, err = end.Call(ctx, op.Name, body)
	if err != nil {
		return reply, err
	}
	if err := decode(body, &reply); err != nil {
		return reply, facts.Faultf(facts.FaultRefused, "the reply to %s makes no sense: %v", op.Name, err)
	}
	return reply, nil
}

// decode unmarshals a message, and holds it to its limits if it has any.
func decode[Message any](body json.RawMessage, message *Message) error {
	if err := json.Unmarshal(body, message); err != nil {
		return err
	}
	if limited, ok := any(message).(interface{ Validate() error }); ok {
		return limited.Validate()
	}
	return nil
}

// Handler answers one operation.
type Handler func(context.Context, json.RawMessage) (json.RawMessage, error)

// Handlers is an End made of a handler for each operation.
type Handlers map[string]Handler

// Call implements End.
func (h Handlers) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	handler, ok := h[op]
	if !ok {
		return nil, facts.Faultf(facts.FaultUnsupported, "this build has no operation %q", op)
	}
	return handler(ctx, body)
}

// Answer adds the handler for op.
func (op Op[Request, Reply]) Answer(handlers Handlers, handle func(context.Context, Request) (Reply, error)) {
	handlers[op.Name] = op.Handler(handle)
}

// Handler wraps handle, which then sees only requests that are within their limits.
func (op Op[Request, Reply]) Handler(handle func(context.Context, Request) (Reply, error)) Handler {
	return func(ctx context.Context, body json.RawMessage) (json.RawMessage, error) {
		var request Request
		if err := decode(body, &request); err != nil {
			return nil, fmt.Errorf("bad %s request: %w", op.Name, err)
		}
		reply, err := handle(ctx, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	}
}
