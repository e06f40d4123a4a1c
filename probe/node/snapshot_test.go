package node_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/node"
	"fabricprobe/test/machine"
)

const sampleV1 = "testdata/snapshot-v1.json"

// faultyNode has a fault for several rules of each area. The kept sample was saved from it.
func faultyNode() *machine.Node {
	n := machine.Boot(machine.ACSReport())
	n.SlurmdMemlock = "65536"
	for i, address := range []string{"0000:91:00.0", "0000:92:00.0", "0000:93:00.0"} {
		n.Root("0000:80:0"+string(rune('4'+i))+".0", 1, machine.RootGen3).Add(address, machine.ConnectX6)
	}
	n.AddRoCE("mlx5_0", "0000:91:00.0", 100, "10.0.0.1/24")
	n.AddRoCE("mlx5_1", "0000:92:00.0", 40, "10.0.0.2/24").NoFile = true
	n.AddRoCE("mlx5_2", "0000:93:00.0", 100, "").State = machine.NoCable
	return n
}

func TestSnapshotGivesTheFindingsOfTheRunThatSavedIt(t *testing.T) {
	for name, from := range map[string]string{"this machine": "", "a faulty machine": archiveOf(t, faultyNode())} {
		saved := filepath.Join(t.TempDir(), "saved.json")
		first := inspect(t, node.Options{From: from, Save: saved})
		if difference := cmp.Diff(first, inspect(t, node.Options{From: saved}), cmpopts.IgnoreFields(probe.Report{}, "Time"), cmpopts.EquateEmpty()); difference != "" {
			t.Errorf("%s (-first +saved):\n%s", name, difference)
		}
	}
}

func TestVersion1SnapshotStillReads(t *testing.T) {
	report := inspect(t, node.Options{From: sampleV1})
	expect(t, report, "fail rdma.port-down mlx5_2:1", "warn rdma.rate-low mlx5_1:1", "warn rdma.subnet-shared mlx5_0:1,mlx5_1:1",
		"fail rdma.memlock slurmd", "fail rdma.no-access mlx5_1:1")
	says(t, report, "setpci -s 0000:8d:10.0")
}

func TestSaveNeverWritesThroughALink(t *testing.T) {
	target, link := tempFile(t, []byte("precious")), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	_, err := node.Inspect(t.Context(), node.Options{From: sampleV1, Save: link})
	if kept, _ := os.ReadFile(target); err == nil || !strings.Contains(err.Error(), "symbolic link") || string(kept) != "precious" {
		t.Errorf("got %v, and the target holds %q", err, kept)
	}
}

func TestSinceAndSaveMayShareAFile(t *testing.T) {
	n := machine.InfiniBandHGX(1)
	saved := filepath.Join(t.TempDir(), "last.json")
	says(t, inspect(t, node.Options{From: archiveOf(t, n), Since: saved, Save: saved}), "from the next run on")
	n.NIC("mlx5_0").Counters["link_downed"]++
	options := node.Options{From: archiveOf(t, n), Since: saved, Save: saved}
	expect(t, inspect(t, options), "warn rdma.link-flap mlx5_0:1")
	expect(t, inspect(t, options))
}

func TestOptionsThatCannotWork(t *testing.T) {
	at := func(hour int) string {
		return snapshotOf(t, faultyNode(), func(n *facts.Node) { n.Taken = time.Date(2026, 1, 1, hour, 0, 0, 0, time.UTC) })
	}
	for want, options := range map[string]node.Options{
		"cannot go with --from":  {From: sampleV1, PID: 1},
		"only one of the":        {From: "-", Like: "-"},
		"--like absent: no such": {From: sampleV1, Like: "absent"},
		"is of n1, not of p100":  {From: sampleV1, Since: archiveOf(t, machine.InfiniBandHGX(1))},
		"was taken later":        {From: at(1), Since: at(2)},
	} {
		if _, err := node.Inspect(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// judgeEveryWay runs every rule on whatever loads, alone and against the sample.
func judgeEveryWay(t *testing.T, data []byte) (loaded bool) {
	t.Helper()
	name := tempFile(t, data)
	report, err := node.Inspect(t.Context(), node.Options{From: name, Since: name, Like: sampleV1})
	if err != nil {
		return false
	}
	for _, r := range []*probe.Report{report, diff(t, name, sampleV1, name)} {
		if _, err := json.Marshal(r); err != nil {
			t.Errorf("the report cannot be printed: %v", err)
		}
		for _, finding := range r.Findings {
			if strings.ContainsAny(strings.Join(finding.Fix, ""), "\n\r\x1b") {
				t.Errorf("a fix holds a control character: %q", finding.Fix)
			}
		}
	}
	return true
}

// mutate drops some values of a JSON document, and makes others extreme.
func mutate(random *rand.Rand, value any) any {
	hit := random.IntN(40) == 0
	switch v := value.(type) {
	case map[string]any:
		changed := map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(v)) {
			switch {
			case key == "fabricprobe_snapshot" || key == "address":
				changed[key] = v[key]
			case random.IntN(40) == 0:
			case slices.Contains([]string{"name", "netdev", "firmware", "command", "detail"}, key) && random.IntN(4) == 0:
				changed[key] = "x\n\x1b[2J'; reboot #"
			default:
				changed[key] = mutate(random, v[key])
			}
		}
		return changed
	case []any:
		var changed []any
		for _, item := range v {
			changed = append(changed, mutate(random, item))
		}
		if hit {
			return slices.Concat(changed, changed)
		}
		return changed
	case float64:
		if hit {
			return []float64{0, 1, 255}[random.IntN(3)]
		}
	}
	return value
}

func TestMangledSnapshotsAreJudgedSafely(t *testing.T) {
	sample, err := os.ReadFile(sampleV1)
	if err != nil {
		t.Fatal(err)
	}
	var document any
	if err := json.Unmarshal(sample, &document); err != nil {
		t.Fatal(err)
	}
	const rounds = 200
	random, loaded := rand.New(rand.NewPCG(11, 12)), 0
	for range rounds {
		data, err := json.Marshal(mutate(random, document))
		if err != nil {
			t.Fatal(err)
		}
		if judgeEveryWay(t, data) {
			loaded++
		}
	}
	if loaded < rounds/2 {
		t.Errorf("only %d of %d reached the rules", loaded, rounds)
	}
}

func FuzzSource(f *testing.F) {
	sample, err := os.ReadFile(sampleV1)
	if err != nil {
		f.Fatal(err)
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, sample); err != nil {
		f.Fatal(err)
	}
	f.Add(compact.Bytes())
	f.Add(machine.Boot(machine.New("bare")).Tar(f))
	f.Add([]byte(`{"fabricprobe_snapshot":1,"rdma":[{"ports":[{"state":"ACTIVE","link_layer":"Ethernet","gid_slots":1,"gids":[{}]}]}]}`))
	f.Add([]byte("00:01.0 PCI bridge: x\n\tBus: primary=00, secondary=01, subordinate=01\n"))
	f.Fuzz(func(t *testing.T, data []byte) { judgeEveryWay(t, data) })
}
