//go:build bench

package pair_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/simdev"
)

// peakMemory runs small messages on one port, so that the most writes and latency samples go by and the buffers,
// which are counted too, are tiny. Eight ports get the default test.
func peakMemory(t *testing.T, tab *table) {
	t.Helper()
	n := startNodes(t, simdev.Paced)
	for _, duration := range []time.Duration{250 * time.Millisecond, 5 * time.Second} {
		caller, server := n.peakMiB(t, fmt.Sprintf("-s 8 -D %s", duration), 1)
		tab.add(t, fmt.Sprintf("Peak MiB, pair -D %s", duration), figures{fabricprobe: caller}, atMost(caller, 64, "MiB"))
		tab.add(t, fmt.Sprintf("Peak MiB, serve -D %s", duration), figures{fabricprobe: server}, atMost(server, 64, "MiB"))
	}
	const rails = 8
	caller, server := startRails(t, simdev.Paced, rails).peakMiB(t, "", rails*rails)
	tab.add(t, "Peak MiB, pair, 8 ports", figures{fabricprobe: caller})
	tab.add(t, "Peak MiB, serve, 8 ports", figures{fabricprobe: server})
}

// peakMiB watches both ends through a test that must report that many links.
func (n nodes) peakMiB(t *testing.T, flags string, links int) (caller, server float64) {
	t.Helper()
	client := n.pairCommand(t, flags)
	var output strings.Builder
	client.Stdout = &output
	if err := client.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- client.Wait() }()
	for len(ended) == 0 {
		time.Sleep(5 * time.Millisecond)
		caller, server = max(caller, treeMiB(client.Process.Pid)), max(server, treeMiB(n.server.Process.Pid))
	}
	report, err := probe.ReadReport(strings.NewReader(output.String()))
	unmeasured := func(link probe.Link) bool { return link.Rail != nil && len(link.Bandwidth) == 0 }
	if err != nil || len(report.Links) != links || slices.ContainsFunc(report.Links, unmeasured) {
		t.Fatalf("%s: want %d links and every rail measured (%v, %v):\n%s", client, links, <-ended, err, &output)
	}
	if caller == 0 || server == 0 {
		t.Fatal("/proc gave no memory figures")
	}
	return caller, server
}

// treeMiB adds up the resident memory of a process and its descendants. They are all one program,
// so the pages of its files, which they share, count once.
func treeMiB(pid int) float64 {
	paths, _ := filepath.Glob("/proc/[0-9]*/status")
	children, statuses := map[int][]int{}, map[int][]byte{}
	for _, path := range paths {
		status, _ := os.ReadFile(path)
		id, parent := statusField(status, "Pid"), statusField(status, "PPid")
		children[parent], statuses[id] = append(children[parent], id), status
	}
	ownKiB, filesKiB := 0, 0
	for family := []int{pid}; len(family) > 0; family = append(family[1:], children[family[0]]...) {
		status := statuses[family[0]]
		ownKiB += statusField(status, "RssAnon") + statusField(status, "RssShmem")
		filesKiB = max(filesKiB, statusField(status, "RssFile"))
	}
	return float64(ownKiB+filesKiB) / 1024
}

func statusField(status []byte, name string) int {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.Atoi(strings.TrimSpace(strings.TrimSuffix(line, "kB")))
	return value
}

// soakMemory holds the end of a soak against its start, once the heaps have reached their working size.
func soakMemory(t *testing.T, tab *table) {
	t.Helper()
	const settled, length = time.Minute, 3 * time.Minute
	n := startRails(t, simdev.Paced, 1, simdev.SlowPort{Gbps: 0.02}, simdev.Outage{After: 90 * time.Second, For: 20 * time.Second})
	client := n.pairCommand(t, "--test bw --soak 1h")
	if err := client.Start(); err != nil {
		t.Fatal(err)
	}
	bothEnds := func() float64 { return treeMiB(client.Process.Pid) + treeMiB(n.server.Process.Pid) }
	time.Sleep(settled)
	first := bothEnds()
	time.Sleep(length - settled)
	last, alive := bothEnds(), treeMiB(client.Process.Pid) > 0
	if err := client.Process.Signal(os.Interrupt); err != nil || !alive {
		t.Fatalf("the soak ended early: %v", err)
	}
	_ = client.Wait() // The outage fails it.
	tab.add(t, "MiB of both ends, 1 minute into a soak", figures{fabricprobe: first})
	tab.add(t, "After 3 minutes and an outage", figures{fabricprobe: last}, atMost(last-first, 8, "MiB more"))
}
