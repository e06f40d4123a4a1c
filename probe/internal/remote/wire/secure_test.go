package wire

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

var (
	rightSecret = Secret{key: []byte(strings.Repeat("r", MinSecretLength))}
	wrongSecret = Secret{key: []byte(strings.Repeat("w", MinSecretLength))}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// loopback returns the two ends of a TCP connection, which unlike net.Pipe has buffers.
func loopback(t *testing.T) (near, far net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err = net.Dial("tcp", listener.Addr().String())
	must(t, err)
	far, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

func serverTLS(t *testing.T) *tls.Config {
	t.Helper()
	config, err := NewServerTLS()
	must(t, err)
	return config
}

// startServer and startCaller each return the far end of their connection, and how their handshake ends.
func startServer(t *testing.T, secret Secret) (net.Conn, chan error) {
	t.Helper()
	near, far := loopback(t)
	config, outcome := serverTLS(t), make(chan error, 1)
	go func() {
		_, err := SecureServer(t.Context(), near, config, secret)
		outcome <- err
	}()
	return far, outcome
}

func startCaller(t *testing.T, secret Secret) (net.Conn, chan error) {
	t.Helper()
	near, far := loopback(t)
	outcome := make(chan error, 1)
	go func() {
		_, err := SecureCaller(t.Context(), near, secret)
		outcome <- err
	}()
	return far, outcome
}

func readProof(t *testing.T, from io.Reader) []byte {
	t.Helper()
	proof := make([]byte, sha256.Size)
	_, err := io.ReadFull(from, proof)
	must(t, err)
	return proof
}

func TestBothEndsMustKnowTheSecret(t *testing.T) {
	for _, c := range []struct {
		secret Secret
		want   error
	}{{rightSecret, nil}, {wrongSecret, ErrWrongSecret}} {
		toServer, served := startServer(t, rightSecret)
		_, called := SecureCaller(t.Context(), toServer, c.secret)
		if served := <-served; !errors.Is(called, c.want) || !errors.Is(served, c.want) {
			t.Errorf("the caller got %v and the server %v, want %v", called, served, c.want)
		}
	}
}

func TestARelayedProofFailsAndEarnsNothing(t *testing.T) {
	fromCaller, called := startCaller(t, rightSecret)
	toServer, served := startServer(t, rightSecret)
	asServer, asCaller := tls.Server(fromCaller, serverTLS(t)), tls.Client(toServer, callerTLS())

	_, err := asCaller.Write(readProof(t, asServer))
	must(t, err)
	answer, _ := io.ReadAll(asCaller)
	if !bytes.Equal(answer, make([]byte, sha256.Size)) {
		t.Errorf("the server gave away %x", answer)
	}
	_, err = asServer.Write(answer)
	must(t, err)
	if served, called := <-served, <-called; !errors.Is(served, ErrWrongSecret) || !errors.Is(called, ErrWrongSecret) {
		t.Errorf("the server got %v and the caller %v", served, called)
	}
}

func TestAReflectedProofFails(t *testing.T) {
	fromCaller, called := startCaller(t, rightSecret)
	mirror := tls.Server(fromCaller, serverTLS(t))
	_, err := mirror.Write(readProof(t, mirror))
	must(t, err)
	if err := <-called; !errors.Is(err, ErrWrongSecret) {
		t.Errorf("got %v", err)
	}
}

func TestOlderTLSIsRefused(t *testing.T) {
	toServer, served := startServer(t, rightSecret)
	err := tls.Client(toServer, &tls.Config{MaxVersion: tls.VersionTLS12, InsecureSkipVerify: true}).HandshakeContext(t.Context())
	if served := <-served; err == nil || served == nil {
		t.Errorf("the caller got %v and the server %v", err, served)
	}
}
