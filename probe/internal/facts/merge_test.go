package facts

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/affinity"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/anyvalue"
)

// differ calls cmp only to word a difference, since it is slow on whole nodes.
func differ(want, got *Node) string {
	if reflect.DeepEqual(want, got) {
		return ""
	}
	return "they differ: " + cmp.Diff(want, got, cmp.Exporter(func(reflect.Type) bool { return true }))
}

func nothing() *Node { return new(Node).Only(0) }

// anyNode fills every field, also those that are added later, and then leaves some parts out.
func anyNode(seed uint64) *Node {
	random := rand.New(rand.NewPCG(seed, 0))
	var node Node
	anyvalue.Filler{Rand: random, Words: []string{"", "", "a", "b", string(VM)}}.Fill(&node)
	if random.IntN(2) == 0 {
		node.CPU.Online = affinity.Of(random.IntN(8))
	}
	node.Taken, node.Sources = time.Unix(int64(seed), 0), nil
	node.PCI.Emulated = node.PCI.Emulated || node.Host.Platform == VM
	parts := AllParts
	if seed%2 == 1 {
		parts = Part(random.UintN(uint(AllParts) + 1))
	}
	return node.From(Source{Name: "file", Format: "a test", Line: int(seed)}, parts)
}

func TestMergingWithNothingChangesNothing(t *testing.T) {
	for seed := range uint64(100) {
		node := anyNode(seed)
		if diff := differ(node, Merge(node, nothing())); diff != "" {
			t.Fatalf("seed %d, with nothing second: %s", seed, diff)
		}
		if diff := differ(node, Merge(node, node)); diff != "" {
			t.Fatalf("seed %d, with itself: %s", seed, diff)
		}
		given := AllParts &^ node.Omitted // of two that leave a part out, the first words the reason
		if diff := differ(node.Only(given), Merge(nothing(), node).Only(given)); diff != "" {
			t.Fatalf("seed %d, with nothing first: %s", seed, diff)
		}
	}
}

// This also fails for a new field of Node that belongs to no part.
func TestPartsMergeBackInAnyOrder(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		var node Node
		anyvalue.Filler{Rand: random, Words: []string{"", "a", "b"}}.Fill(&node)
		node.CPU.Online, node.Taken = affinity.Of(1), time.Unix(int64(seed), 0)
		node.Omitted, node.Sources = 0, map[Part][]Source{PartPCI: {{Name: "a", Line: 3}}, PartRDMA: {{Name: "b"}}}
		pieces := lists.Map(partTable, func(row partRow) *Node { return node.Only(row.part) })
		random.Shuffle(len(pieces), reflect.Swapper(pieces))
		if diff := differ(&node, Merge(pieces[0], pieces[1:]...)); diff != "" {
			t.Fatalf("seed %d: %s", seed, diff)
		}
	}
}

func TestAKnownPartIsNeverLostAndNoneIsMadeUp(t *testing.T) {
	contested := Part(0)
	for seed := range uint64(100) {
		a, b := anyNode(seed), anyNode(seed*7+1)
		merged := Merge(a, b)
		for _, row := range partTable {
			if merged.Has(row.part) != (a.Has(row.part) || b.Has(row.part)) {
				t.Fatalf("seed %d, %s: %q and %q give %q",
					seed, row.noun, a.WhyAbsent(row.part), b.WhyAbsent(row.part), merged.WhyAbsent(row.part))
			}
			if !a.Has(row.part) && b.Has(row.part) {
				contested |= row.part
				if merged.Sources[row.part][0] != b.Sources[row.part][0] {
					t.Fatalf("seed %d: %s is led by %v", seed, row.noun, merged.Sources[row.part])
				}
			}
		}
		if differ(anyNode(seed), a)+differ(anyNode(seed*7+1), b) != "" {
			t.Fatalf("seed %d: the merge changed what it was given", seed)
		}
	}
	if contested != AllParts {
		t.Errorf("only the parts %b were ever known to the second alone", contested)
	}
}

func TestTheFirstLeadsAndTheSecondFillsIn(t *testing.T) {
	one, two := Source{Name: "one"}, Source{Name: "two", Line: 7}
	first := (&Node{
		Origin:    Lspci,
		Host:      Host{Product: "first", Versions: map[string]string{"kernel": "6.8"}},
		PCI:       pcie.Inventory{Total: 1},
		NVIDIA:    NVIDIA{Flavour: OpenModule, Trouble: NoNVML, TroubleDetail: "no library"},
		RDMA:      []rdma.Device{{Name: "mlx5_10", Model: "first"}},
		Processes: []Process{{Role: RoleUser, PID: 1}},
		Access:    Access{Known: true, Blocked: []Blocked{{Device: "mlx5_10", Obstacle: Denied}}},
		Stuck:     []Stuck{{Action: "a"}},
	}).From(one, AllParts)
	second := (&Node{
		Name: "n1", Origin: Sysfs,
		Host:      Host{Product: "second", Platform: VM, Versions: map[string]string{"kernel": "5.4", "nvidia": "550"}},
		PCI:       pcie.Inventory{Total: 2},
		NVIDIA:    NVIDIA{Listed: true, GPUs: []gpuinfo.GPU{{Model: "H100"}}},
		RDMA:      []rdma.Device{{Name: "mlx5_2"}, {Name: "mlx5_10", Model: "second"}},
		Processes: []Process{{Role: RoleUser, PID: 2}},
		Access:    Access{LibraryError: "gone", Blocked: []Blocked{{Device: "mlx5_10", Obstacle: OpenFailed}, {Device: "mlx5_2"}}},
		Stuck:     []Stuck{{Action: "a"}, {Action: "b"}},
	}).From(two, AllParts)
	want := &Node{
		Name: "n1", Origin: Lspci,
		Host:      Host{Product: "first", Platform: VM, Versions: map[string]string{"kernel": "6.8", "nvidia": "550"}},
		PCI:       pcie.Inventory{Total: 1, Emulated: true},
		NVIDIA:    NVIDIA{Flavour: OpenModule, Listed: true, GPUs: second.NVIDIA.GPUs},
		RDMA:      []rdma.Device{{Name: "mlx5_2"}, {Name: "mlx5_10", Model: "first"}},
		Processes: first.Processes,
		Access:    Access{Known: true, LibraryError: "gone", Blocked: []Blocked{{Device: "mlx5_10", Obstacle: Denied}, {Device: "mlx5_2"}}},
		Stuck:     second.Stuck,
		Sources: map[Part][]Source{
			PartHost: {one, two}, PartCPUs: {one}, PartPCI: {one}, PartNVIDIA: {two, one},
			PartRDMA: {one, two}, PartNetwork: {one}, PartProcesses: {one}, PartAccess: {one, two}, PartKernelLog: {one},
			PartListing: {one},
		},
	}
	if diff := differ(want, Merge(first, second)); diff != "" {
		t.Error(diff)
	}
}

func TestAPartThatAllLackKeepsTheFirstFailure(t *testing.T) {
	listing := new(Node).From(Source{Format: "lspci output"}, PartPCI)
	denied, late := &Node{RDMAUnread: "denied"}, &Node{RDMAUnread: "too late", NVIDIA: NVIDIA{Stuck: []Stuck{{Action: "NVML hung"}}}}
	for _, c := range []struct {
		node  *Node
		parts Part
		want  string
	}{
		{Merge(listing, nothing()), PartRDMA, "lspci output says nothing of RDMA ports"},
		{Merge(listing, denied, late), PartRDMA, "denied"},
		{Merge(late, listing, denied), PartRDMA, "too late"},
		{Merge(denied, late), PartPCI | PartNVIDIA, "NVML hung"},
		{Merge(denied, late), PartCPUs, "the source says nothing of CPUs"},
		{Merge(denied, new(Node).Only(PartRDMA)), PartRDMA, ""}, // the second knows that there are no devices
	} {
		if got := c.node.WhyAbsent(c.parts); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestSetsMergeByHostName(t *testing.T) {
	with := func(host string, devices ...string) *Node {
		return &Node{Name: host, RDMA: lists.Map(devices, func(name string) rdma.Device { return rdma.Device{Name: name} })}
	}
	first, second := []*Node{with("n2", "a"), with("", "b"), with("n1", "c")}, []*Node{with("n3", "d"), with("", "e"), with("n2", "f")}
	got := lists.Map(MergeByHost(first, second), func(n *Node) string {
		return n.Name + ":" + strings.Join(lists.Map(n.RDMA, func(d rdma.Device) string { return d.Name }), "")
	})
	if want := []string{"n2:af", ":b", "n1:c", "n3:d", ":e"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if !slices.Equal(MergeByHost(first, nil), first) || !slices.Equal(MergeByHost(nil, first), first) {
		t.Error("merging with an empty set changed the set")
	}
}
