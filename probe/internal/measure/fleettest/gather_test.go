package fleettest

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/remote/wire"
)

func TestARankOfTheFirstReleaseIsRefusedOnlyForTheNewTests(t *testing.T) {
	for _, needsLoad := range []bool{false, true} {
		g := newGathering(launcher.Place{Size: 1}, wire.Secret{}, time.Minute)
		g.needsLoad = needsLoad
		old := wire.Handlers{}
		introduce.Answer(old, func(context.Context, wire.Versions) (introduction, error) {
			return introduction{Version: 1, Size: 1}, nil
		})
		near, far := net.Pipe()
		go func() { _ = wire.Serve(t.Context(), far, old, 0) }()
		g.admit(t.Context(), near, "")
		ranks := g.await(t.Context(), time.Hour, func(int) { t.Fatal("rank 0 waits for a rank that it has heard from") })
		if refused := strings.Contains(g.refusal(0), "too old for this test"); refused != needsLoad || (ranks[0] == nil) != needsLoad {
			t.Errorf("with needsLoad %v, the refusal is %q", needsLoad, g.refusal(0))
		}
		g.dismissAll()
	}
}
