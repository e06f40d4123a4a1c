package wire

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net"
	"time"
	"unicode/utf8"
)

// HandshakeLimit bounds TLS and both proofs together.
const HandshakeLimit = 10 * time.Second

const (
	exporterLabel = "EXPORTER-fabricprobe-secret-proof"
	callerRole    = "fabricprobe caller"
	serverRole    = "fabricprobe server"
)

// ErrWrongSecret means that the other end did not prove the secret, or did not take our proof.
var ErrWrongSecret = errors.New("the two ends do not share the secret")

// NewServerTLS makes a throw-away identity. Nobody checks it: the proofs tie the secret to the TLS session.
func NewServerTLS() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		SessionTicketsDisabled: true,
	}, nil
}

func callerTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}
}

// SecureCaller sets up TLS on raw, proves the secret and checks the server's proof. It closes raw on failure.
func SecureCaller(ctx context.Context, raw net.Conn, secret Secret) (net.Conn, error) {
	conn := tls.Client(raw, callerTLS())
	return handshake(ctx, conn, func() error {
		if err := sendProof(conn, secret, callerRole); err != nil {
			return err
		}
		return checkProof(conn, secret, serverRole)
	})
}

// SecureServer sets up TLS on raw, and proves the secret only to a caller that has. It closes raw on failure.
func SecureServer(ctx context.Context, raw net.Conn, config *tls.Config, secret Secret) (net.Conn, error) {
	conn := tls.Server(raw, config)
	return handshake(ctx, conn, func() error {
		err := checkProof(conn, secret, callerRole)
		if errors.Is(err, ErrWrongSecret) {
			_, _ = conn.Write(make([]byte, sha256.Size)) // Zeroes tell the caller a wrong secret from a lost connection.
		}
		if err != nil {
			return err
		}
		return sendProof(conn, secret, serverRole)
	})
}

func handshake(ctx context.Context, conn *tls.Conn, prove func() error) (net.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, HandshakeLimit, fmt.Errorf("no handshake within %v", HandshakeLimit))
	defer cancel()
	raw := conn.NetConn()
	keepOpen := context.AfterFunc(ctx, func() { _ = raw.Close() })

	err := conn.HandshakeContext(ctx)
	if err == nil {
		err = prove()
	}
	if !keepOpen() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		_ = raw.Close()
		return nil, hangUpOr(err)
	}
	return abruptConn{conn}, nil
}

// abruptConn closes without TLS's goodbye, whose write waits seconds for a frozen peer.
// Messages carry their length, so a cut-off one is seen all the same.
type abruptConn struct{ *tls.Conn }

func (c abruptConn) Close() error { return c.NetConn().Close() }

// proof differs for each TLS session, so a relay cannot pass it on, and for each role, so it cannot be reflected.
func proof(conn *tls.Conn, secret Secret, role string) ([]byte, error) {
	if len(secret.key) == 0 {
		return nil, errors.New("no secret was given")
	}
	state := conn.ConnectionState()
	session, err := state.ExportKeyingMaterial(exporterLabel, nil, sha256.Size)
	if err != nil {
		return nil, err
	}
	mac := hmac.New(sha256.New, secret.key)
	mac.Write([]byte(role))
	mac.Write(session)
	return mac.Sum(nil), nil
}

func sendProof(conn *tls.Conn, secret Secret, role string) error {
	ours, err := proof(conn, secret, role)
	if err != nil {
		return err
	}
	_, err = conn.Write(ours)
	return err
}

func checkProof(conn *tls.Conn, secret Secret, role string) error {
	want, err := proof(conn, secret, role)
	if err != nil {
		return err
	}
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return ErrWrongSecret
	}
	return nil
}

// MinSecretLength guards against guessing: whoever poses as a server gets one proof to try guesses on.
const MinSecretLength = 32

// Secret is what the two ends of a network connection share.
type Secret struct{ key []byte }

// NewSecret refuses a text that is too short.
func NewSecret(text string) (Secret, error) {
	if length := utf8.RuneCountInString(text); length < MinSecretLength {
		return Secret{}, fmt.Errorf("the secret has %d characters and needs at least %d: make one with `openssl rand -hex 24`",
			length, MinSecretLength)
	}
	return Secret{key: []byte(text)}, nil
}

// RandomSecretText returns a fresh secret of 192 bits.
func RandomSecretText() string {
	var random [24]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return hex.EncodeToString(random[:])
}
