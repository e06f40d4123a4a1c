package rdma

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestBestGIDGoesByTypeAndAddress(t *testing.T) {
	gid := func(address string, kind GIDType) GID { return GID{Address: netip.MustParseAddr(address), Type: kind} }
	worstFirst := []GID{
		gid("fe80::1", GIDRoCEv1), gid("fe80::1", GIDRoCEv2), gid("10.0.0.1", GIDRoCEv1),
		gid("2001:db8::1", GIDRoCEv2), gid("10.0.0.1", GIDRoCEv2),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		n := round%len(worstFirst) + 1
		table := slices.Clone(worstFirst[:n])
		random.Shuffle(n, func(i, j int) { table[i], table[j] = table[j], table[i] })
		if best, _ := (Port{LinkLayer: Ethernet, GIDs: table}).BestGID(); best != worstFirst[n-1] {
			t.Fatalf("of %v, picked %v", table, best)
		}
	}
}

func TestCountersSince(t *testing.T) {
	before := Counters{"grew": 5, "still": 7, "reset": 900, "cleared": 4}
	now := Counters{"grew": 8, "still": 7, "reset": 2, "cleared": 0, "new": 50}
	if diff := cmp.Diff(Counters{"grew": 3, "reset": 2}, now.Since(before)); diff != "" {
		t.Error(diff)
	}
}

func TestCompareNamesIsATotalOrderThatCountsNumbers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	name := func() string {
		letters := make([]byte, random.IntN(5))
		for i := range letters {
			letters[i] = "019_a-"[random.IntN(6)]
		}
		return string(letters)
	}
	for range 20000 {
		a, b, c := name(), name(), name()
		if (CompareNames(a, b) == 0) != (a == b) || (CompareNames(a, b) < 0) != (CompareNames(b, a) > 0) {
			t.Fatalf("%q and %q are not ordered", a, b)
		}
		if CompareNames(a, b) < 0 && CompareNames(b, c) < 0 && CompareNames(a, c) >= 0 {
			t.Fatalf("%q < %q < %q is not transitive", a, b, c)
		}
		if i, j := random.IntN(300), random.IntN(300); (CompareNames(fmt.Sprint("mlx5_", i), fmt.Sprint("mlx5_", j)) < 0) != (i < j) {
			t.Fatalf("mlx5_%d against mlx5_%d", i, j)
		}
	}
}

func TestRoCEMTU(t *testing.T) {
	for netdev, want := range map[int]int{9000: 4096, 4200: 4096, 4096: 2048, 1500: 1024, 68: 0} {
		if got := RoCEMTU(netdev); got != want {
			t.Errorf("RoCEMTU(%d) = %d, want %d", netdev, got, want)
		}
	}
}
