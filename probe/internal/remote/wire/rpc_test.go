package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe/internal/facts"
)

func TestBadMessagesEndTheSessionWithTheirCause(t *testing.T) {
	for sent, want := range map[string]string{"\xff\xff\xff\xff": "over the limit", "\x00\x00\x00\x02{]": "malformed", "": "silent"} {
		near, far := loopback(t)
		_, err := far.Write([]byte(sent))
		must(t, err)
		silence := time.Minute
		if sent == "" {
			silence = 10 * time.Millisecond
		}
		if err := Serve(t.Context(), near, Handlers{}, silence); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", sent, err, want)
		}
	}
}

func TestRequestsPastTheirLimitsNeverReachAHandler(t *testing.T) {
	handlers := Handlers{}
	Open.Answer(handlers, func(context.Context, OpenRequest) (OpenReply, error) { return OpenReply{MemoryNode: 7}, nil })
	near, far := loopback(t)
	go func() { _ = Serve(t.Context(), far, handlers, 0) }()
	client := NewClient(near)
	defer client.Close()

	good := OpenRequest{Layout: Layout{MaxSize: 4096, Slots: 2}, Port: 1, QPs: 4, Depth: 16}
	if reply, err := Open.Ask(t.Context(), client, good); err != nil || reply.MemoryNode != 7 {
		t.Fatalf("got %+v, %v", reply, err)
	}
	for want, spoil := range map[string]func(*OpenRequest){
		"QPs is 129":      func(r *OpenRequest) { r.QPs = MaxQPs + 1 },
		"QPs times depth": func(r *OpenRequest) { r.Depth = MaxDepth },
		"size is -1":      func(r *OpenRequest) { r.MaxSize = -1 },
		"slots is 0":      func(r *OpenRequest) { r.Slots = 0 },
		"target buffer":   func(r *OpenRequest) { r.MaxSize = MaxSize },
		"CPU share is 2":  func(r *OpenRequest) { r.CPUs = Share{Index: 2, Of: 2} },
	} {
		request := good
		spoil(&request)
		_, err := Open.Ask(t.Context(), client, request)
		if !facts.IsFault(err, facts.FaultRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnUnknownOperationOrAnOversizedMessageCostsOnlyItself(t *testing.T) {
	repeat := Op[string, string]{"repeat", time.Minute}
	handlers := Handlers{}
	repeat.Answer(handlers, func(_ context.Context, text string) (string, error) { return strings.Repeat(text, 1024), nil })
	near, far := loopback(t)
	go func() { _ = Serve(t.Context(), far, handlers, 0) }()
	client := NewClient(near)
	defer client.Close()

	if _, err := Write.Ask(t.Context(), client, WriteRequest{}); !facts.IsFault(err, facts.FaultUnsupported) {
		t.Errorf("an unknown operation gave %v", err)
	}
	for size, want := range map[int]string{maxRequestBytes: "limit of 64 KiB", maxReplyBytes / 1024: "limit of 32 MiB"} {
		if _, err := repeat.Ask(t.Context(), client, strings.Repeat("x", size)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if reply, err := repeat.Ask(t.Context(), client, "x"); err != nil || len(reply) != 1024 {
		t.Errorf("afterwards, got %d bytes and %v", len(reply), err)
	}
}

func TestACallerHoldsOnlySoManyBytes(t *testing.T) {
	text := func(size int) json.RawMessage { return json.RawMessage(`"` + strings.Repeat("x", size) + `"`) }
	answer := text(maxReplyBytes / 4)
	handlers := Handlers{
		"wait": func(ctx context.Context, _ json.RawMessage) (json.RawMessage, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
		"tell": func(context.Context, json.RawMessage) (json.RawMessage, error) { return answer, nil },
	}
	for request, count := range map[*frame]int{{Op: "wait", Body: text(maxRequestBytes - 100)}: maxInFlight, {Op: "tell"}: 7} {
		var one bytes.Buffer
		must(t, (&frameWriter{to: &one}).write(*request))
		near, far := net.Pipe()
		go func() { _, _ = near.Write(bytes.Repeat(one.Bytes(), count)) }() // It reads no answer.
		if err := Serve(t.Context(), far, handlers, 20*time.Second); err == nil || !strings.Contains(err.Error(), "limit of 48 MiB") {
			t.Errorf("%s: got %v", request.Op, err)
		}
		must(t, far.Close())
	}
}

func TestASilentEndIsLost(t *testing.T) {
	near, _ := loopback(t)
	client := NewClient(near)
	go client.Watch(10*time.Millisecond, nil)
	if _, err := Survey.Ask(t.Context(), client, Nothing{}); !errors.Is(err, ErrSilent) {
		t.Errorf("got %v", err)
	}
}

func TestHelloAgreesOnTheNewestSharedVersion(t *testing.T) {
	if version, err := (Versions{Oldest: 1, Newest: newestVersion + 5}).Agree(); err != nil || version != newestVersion {
		t.Errorf("got %d, %v", version, err)
	}
	if _, err := (Versions{Oldest: newestVersion + 1, Newest: newestVersion + 5}).Agree(); !facts.IsFault(err, facts.FaultVersionClash) {
		t.Errorf("got %v", err)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x14{\"id\":1,\"op\":\"ping\"}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := readFrame(bytes.NewReader(data), maxRequestBytes)
		if err != nil {
			return
		}
		var again bytes.Buffer
		must(t, (&frameWriter{to: &again}).write(first))
		if second, err := readFrame(&again, maxReplyBytes); err != nil || second.ID != first.ID || second.Op != first.Op {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
