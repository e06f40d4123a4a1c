// Package wire is the protocol between the two ends of a pair test, and between each end and its workers.
//
// A message is a 4-byte big-endian length and that much JSON. The caller sends requests, and the
// far end answers each under the same ID, in any order. Unknown fields are ignored, so fields and
// operations can be added within a version. docs/protocol.md describes the whole exchange.
package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts"
)

// Requests hold a few settings, and a reply may hold a snapshot.
const maxRequestBytes, maxReplyBytes = 64 << 10, 32 << 20

type frame struct {
	ID    uint64          `json:"id"`
	Op    string          `json:"op,omitempty"`
	Body  json.RawMessage `json:"body,omitempty"`
	Fault *facts.Fault    `json:"fault,omitempty"`
}

func readFrame(from io.Reader, limit int) (frame, error) {
	var head [4]byte
	if _, err := io.ReadFull(from, head[:]); err != nil {
		return frame{}, err
	}
	length := binary.BigEndian.Uint32(head[:])
	if int(length) > limit {
		return frame{}, tooLong(int(length), limit)
	}
	data := make([]byte, length)
	if _, err := io.ReadFull(from, data); err != nil {
		return frame{}, err
	}
	var f frame
	if err := json.Unmarshal(data, &f); err != nil {
		return frame{}, fmt.Errorf("a message is malformed: %w", err)
	}
	return f, nil
}

func tooLong(length, limit int) error {
	return fmt.Errorf("a message of %d bytes is over the limit of %s", length, prose.Bytes(int64(limit)))
}

// fits refuses a body that the other end would hang up on. It leaves room for the rest of the frame.
func fits(body json.RawMessage, limit int) error {
	const envelope = 256
	if len(body) > limit-envelope {
		return tooLong(len(body)+envelope, limit)
	}
	return nil
}

// frameWriter lets several goroutines send on one stream.
type frameWriter struct {
	mutex sync.Mutex
	to    io.Writer
}

func (w *frameWriter) write(f frame) error {
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	// srun holds back a task's output until a line is complete.
	data = append(data, '\n')
	message := append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(data)), uint32(len(data))), data...)
	w.mutex.Lock()
	defer w.mutex.Unlock()
	_, err = w.to.Write(message)
	return err
}

// greeting opens the far end's standard output. Whatever comes before it is a login banner.
const greeting = "\x00fabricprobe peer\n"

const maxBannerBytes = 1 << 20

// Greet tells the caller that the far end has started.
func Greet(to io.Writer) error {
	_, err := io.WriteString(to, greeting)
	return err
}

// AwaitGreeting reads up to and including the greeting, and returns what came before it.
func AwaitGreeting(from *bufio.Reader) (banner []byte, err error) {
	for len(banner) < maxBannerBytes {
		b, err := from.ReadByte()
		if err != nil {
			return banner, hangUpOr(err)
		}
		banner = append(banner, b)
		if before, found := bytes.CutSuffix(banner, []byte(greeting)); found {
			return before, nil
		}
	}
	return banner, fmt.Errorf("more than %d MiB of other output came first", maxBannerBytes>>20)
}
