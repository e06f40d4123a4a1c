package wire

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"slices"
	"testing"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/transcript"
)

// These tests hold what released builds speak. Add to them, and change nothing.

func recorded[Request, Reply any](op Op[Request, Reply]) transcript.Op {
	return transcript.NewOp[Request, Reply](op.Name)
}

// The sample is from a run on the simulated device, with the fields and faults added that the run left out.
func TestVersion1Messages(t *testing.T) {
	lines := transcript.Replay(t, "testdata/version-1.jsonl",
		recorded(Hello), recorded(Ping), recorded(Survey), recorded(Facts), recorded(Usage), recorded(State),
		recorded(Open), recorded(Connect), recorded(Tune), recorded(Write), recorded(Check), recorded(PingPong), recorded(Close))
	var kinds []facts.FaultKind
	for _, line := range lines {
		var message frame
		if transcript.Survives(t, line, &message); message.Fault != nil {
			kinds = append(kinds, message.Fault.Kind)
		}
	}
	want := []facts.FaultKind{
		facts.FaultBusy, facts.FaultVersionClash, facts.FaultRefused, facts.FaultUnsupported, facts.FaultNoLibrary,
		facts.FaultNoAccess, facts.FaultNoMemory, facts.FaultGPUDirect, facts.FaultNoRoute, facts.FaultCallFailed,
		facts.FaultCompletion, facts.FaultStalled, facts.FaultStuck, facts.FaultCrashed,
	}
	if !slices.Equal(kinds, want) {
		t.Errorf("the kinds of fault were %v and are %v", kinds, want)
	}
	if version, err := (Versions{Oldest: 1, Newest: 1}).Agree(); version != 1 || err != nil {
		t.Errorf("a caller of version 1 gets %d, %v", version, err)
	}
}

func TestVersion1Framing(t *testing.T) {
	var sent bytes.Buffer
	must(t, Greet(&sent))
	must(t, (&frameWriter{to: &sent}).write(frame{ID: 1, Op: "ping"}))
	if want := "\x00fabricprobe peer\n\x00\x00\x00\x15" + `{"id":1,"op":"ping"}` + "\n"; sent.String() != want {
		t.Errorf("got %q, want %q", &sent, want)
	}
}

func TestVersion1Proofs(t *testing.T) {
	toServer, served := startServer(t, rightSecret)
	conn := tls.Client(toServer, callerTLS())
	must(t, conn.HandshakeContext(t.Context()))
	state := conn.ConnectionState()
	session, err := state.ExportKeyingMaterial("EXPORTER-fabricprobe-secret-proof", nil, 32)
	must(t, err)
	prove := func(role string) []byte {
		mac := hmac.New(sha256.New, rightSecret.key)
		mac.Write(append([]byte(role), session...))
		return mac.Sum(nil)
	}
	_, err = conn.Write(prove("fabricprobe caller"))
	must(t, err)
	must(t, <-served)
	if !bytes.Equal(readProof(t, conn), prove("fabricprobe server")) {
		t.Error("the server's proof has changed")
	}
}

func TestVersion1Layout(t *testing.T) {
	layout := Layout{MaxSize: 5000, Slots: 3}
	got := []int{layout.SlotBytes(), layout.TargetBytes(), layout.SourceOffset(2), layout.SourceBytes(), Cells(64), Cells(65), CellStride}
	if want := []int{8192, 24576, 128, 8320, 64, 1, 64}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
