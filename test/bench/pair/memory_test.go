//go:build bench

package pair_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/simdev"
)

// peakMemory runs small messages, so that the most writes and latency samples go by and the buffers,
// which are counted too, are tiny.
func peakMemory(t *testing.T, tab *table) {
	t.Helper()
	n := startNodes(t, simdev.Paced)
	for _, duration := range []time.Duration{250 * time.Millisecond, 5 * time.Second} {
		client := n.pairCommand(t, fmt.Sprintf("-s 8 -D %s", duration))
		var output strings.Builder
		client.Stdout = &output
		if err := client.Start(); err != nil {
			t.Fatal(err)
		}
		ended := make(chan error, 1)
		go func() { ended <- client.Wait() }()
		var caller, server float64
		for running := true; running; {
			select {
			case err := <-ended:
				if err != nil {
					t.Fatalf("%s: %v\n%s", client, err, &output)
				}
				running = false
			case <-time.After(5 * time.Millisecond):
				caller, server = max(caller, treeMiB(client.Process.Pid)), max(server, treeMiB(n.server.Process.Pid))
			}
		}
		onlyLink(t, output.String())
		if caller == 0 || server == 0 {
			t.Fatal("/proc gave no memory figures")
		}
		tab.add(t, fmt.Sprintf("Peak MiB, pair -D %s", duration), figures{fabricprobe: caller}, atMost(caller, 64, "MiB"))
		tab.add(t, fmt.Sprintf("Peak MiB, serve -D %s", duration), figures{fabricprobe: server}, atMost(server, 64, "MiB"))
	}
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
