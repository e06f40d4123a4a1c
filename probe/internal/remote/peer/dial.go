package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/remote/wire"
)

// DefaultPort is the TCP port of serve.
const DefaultPort = 18525

// HostPort adds the default port to an address that has none. The host may be empty.
func HostPort(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(address, "["), "]"), strconv.Itoa(DefaultPort)
		if _, notIP := netip.ParseAddr(host); notIP != nil && strings.ContainsAny(host, ":[]") {
			return "", fmt.Errorf("%q is not HOST or HOST:PORT", address)
		}
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("the port in %q is not a number from 0 to 65535", address)
	}
	if err := CheckHost(host); host != "" && err != nil {
		return "", err
	}
	return net.JoinHostPort(host, port), nil
}

// CheckHost refuses a name that a program could take for an option, or that cannot be a host's.
func CheckHost(host string) error {
	switch {
	case host == "":
		return errors.New("the host name is empty")
	case strings.HasPrefix(host, "-") || strings.Contains(host, "@-"):
		return fmt.Errorf("the host name %q starts with a dash", host)
	case strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\"'`$\\;&|<>(){}\x7f", r) }):
		return fmt.Errorf("%q is not a host name", host)
	}
	return nil
}

// Dial reaches a server at HOST[:PORT]. The client is lost if the server is silent for stallLimit.
func Dial(ctx context.Context, address string, secret wire.Secret, stallLimit time.Duration) (*wire.Client, error) {
	address, err := HostPort(address)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(address, ":") {
		return nil, CheckHost("")
	}
	raw, err := (&net.Dialer{Timeout: wire.HandshakeLimit}).DialContext(ctx, "tcp", address)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("connecting to %s: %w", address, context.Cause(ctx))
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("nothing listens at %s: start `fabricprobe serve` there, or use --ssh", address)
	case err != nil:
		return nil, fmt.Errorf("cannot connect to %s: %w", address, err)
	}
	conn, err := wire.SecureCaller(ctx, raw, secret)
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return nil, fmt.Errorf("what listens at %s is not `fabricprobe serve`", address)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return greet(ctx, address, conn, stallLimit)
}

// greet agrees on a version, and starts the heartbeat.
func greet(ctx context.Context, name string, stream io.ReadWriteCloser, stallLimit time.Duration) (*wire.Client, error) {
	client := wire.NewClient(stream)
	reply, err := wire.Hello.Ask(ctx, client, wire.HelloRequest{Versions: wire.Spoken(), StallLimit: stallLimit})
	if err == nil {
		err = wire.CheckChosen(reply.Version)
	}
	if err != nil {
		client.Close()
		if facts.IsFault(err, facts.FaultVersionClash) {
			return nil, fmt.Errorf("%s: version clash: %w; install the same fabricprobe on both", name, err)
		}
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	go client.Watch(stallLimit, nil)
	return client, nil
}
