package fleettest

import (
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/test/transcript"
)

func recorded[Request, Reply any](op wire.Op[Request, Reply]) transcript.Op {
	return transcript.NewOp[Request, Reply](op.Name)
}

// The sample has made-up values, in the form that released builds speak. Add to it, and change nothing.
func TestVersion1Messages(t *testing.T) {
	transcript.Replay(t, "testdata/version-1.jsonl",
		recorded(introduce), recorded(askSnapshot), recorded(offer), recorded(runTest), recorded(withdraw), recorded(awaitStop),
		recorded(dismiss))
}

func TestARankJoinsAnyReleaseThatSharesAVersion(t *testing.T) {
	place := launcher.Place{Rank: 1, Size: 2}
	for offered, want := range map[wire.Versions]string{{Oldest: 1, Newest: 99}: "", {Oldest: 99,
		Newest: 99}: "runs another version of fabricprobe"} {
		g := newGathering(place, wire.Secret{}, 0)
		err := g.register(&rank{introduction: (&Member{Place: place}).introduce(offered)})
		wantEqual(t, "taken", err == nil, want == "")
		wantEqual(t, "why not", g.refusal(1), want)
	}
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestSlotsAreKnownByAddress(t *testing.T) {
	wantEqual(t, "slots", readSlots(fstest.MapFS{
		"sys/bus/pci/slots/7/address": {Data: []byte("0000:18:00\n")}, "sys/bus/pci/slots/8/address": {Data: []byte("0000:19:00\n")},
	}), map[string]string{"0000:18:00": "7", "0000:19:00": "8"})
}
