package pair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

// DefaultPort is the TCP port that a server listens on, and a caller connects to, unless told another.
const DefaultPort = peer.DefaultPort

// ServeOptions says how Serve takes callers.
type ServeOptions struct {
	// Listen is [HOST][:PORT]. By default it is DefaultPort on every address.
	Listen string
	// Secret must have at least 32 characters.
	Secret string
	// Once makes Serve return after one test.
	Once bool
	// Ready, if set, is called with the address once callers can connect.
	Ready func(net.Addr)
	// Log, if set, is told of each caller.
	Log func(string)
}

// NewSecret returns a random secret.
func NewSecret() string { return wire.RandomSecretText() }

// Serve is the far end of tests, one at a time, until ctx ends. Only callers that know the secret learn anything.
func Serve(ctx context.Context, options ServeOptions) error {
	secret, err := wire.NewSecret(options.Secret)
	if err != nil {
		return err
	}
	address, err := peer.HostPort(options.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	inventory := nic.Survey(ctx)
	if err := cmp.Or(context.Cause(ctx), inventory.Usable()); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is in use, perhaps by another `fabricprobe serve`: stop that, or name another port with --listen :PORT",
			address)
	} else if err != nil {
		return err
	}
	if options.Ready != nil {
		options.Ready(listener.Addr())
	}
	server := peer.Server{Secret: secret, Once: options.Once, Log: options.Log}
	return server.Serve(ctx, listener, pairtest.NewLocalEnd)
}

// ServeStreams is the far end of one test, for a caller that started this process with Peer.SSH or Peer.Via.
// If this node has no RDMA, it is the caller that says so.
func ServeStreams(ctx context.Context, in io.Reader, out io.Writer) error {
	return peer.ServeStreams(ctx, in, out, pairtest.NewLocalEnd)
}
