package fleet

import (
	"testing"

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
		recorded(introduce), recorded(askSnapshot), recorded(offer), recorded(runTest), recorded(withdraw), recorded(awaitStop), recorded(dismiss))
}

func TestARankJoinsAnyReleaseThatSharesAVersion(t *testing.T) {
	place := launcher.Place{Rank: 1, Size: 2}
	for offered, want := range map[wire.Versions]string{{Oldest: 1, Newest: 99}: "", {Oldest: 99, Newest: 99}: "runs another version of fabricprobe"} {
		g := newGathering(place, wire.Secret{}, 0)
		err := g.seat(&rank{introduction: (&member{place: place}).introduce(offered)})
		wantEqual(t, "seated", err == nil, want == "")
		wantEqual(t, "why not", g.refusal(1), want)
	}
}
