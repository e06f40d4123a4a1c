package why_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/harness"
	"fabricprobe/test/joblogs"
)

// capturedJobs gives the gist that each folder of the captures must have.
var capturedJobs = map[string]string{
	"healthy-sockets": "pass", "healthy-ib": "pass", "hca-prefix": "warn env.hca-selection",
	"unreachable": "fail job.path-failed", "path-dies": "fail job.path-failed node3",
	"memlock": "fail rdma.memlock node2 1", "one-node-no-ib": "fail job.mixed-transports node2 1",
	"bad-ifname": "fail env.socket-ifname node2( 1)?", "duplicate-gpu": "fail job.duplicate-gpu node1",
	"rank-asleep": "fail job.rank-missing node2 1", "rank-stopped": "fail job.rank-missing node2 1",
	"rank-killed": "fail job.rank-(missing|failed) node2 1", "rank-oom": "fail job.rank-failed node2 1",
	"rank-mismatch": "fail job.rank-missing node2 1",
}

func TestCapturedJobs(t *testing.T) {
	t.Parallel()
	dirs, err := filepath.Glob(harness.Captures(t) + "/jobs/*/rank0.log")
	must(t, err)
	for _, first := range dirs {
		name := filepath.Base(filepath.Dir(first))
		t.Run(name, func(t *testing.T) { inEveryForm(t, filesOf(t, filepath.Dir(first)), capturedJobs[name]) })
	}
	if len(dirs) != len(capturedJobs) {
		t.Errorf("there are %d captured jobs, and %d answers", len(dirs), len(capturedJobs))
	}
}

// The folders of testdata/nccl are runs of `make test-gpu`.
func TestOurOwnRunsOfRealNCCL(t *testing.T) {
	t.Parallel()
	answers, err := filepath.Glob("testdata/nccl/*/expect.txt")
	if err != nil || len(answers) == 0 {
		t.Fatal("there are no samples", err)
	}
	for _, answer := range answers {
		dir := filepath.Dir(answer)
		t.Run(filepath.Base(dir), func(t *testing.T) { inEveryForm(t, filesOf(t, dir), strings.TrimSpace(read(t, answer))) })
	}
}

func inEveryForm(t *testing.T, files map[string]string, want string) {
	t.Helper()
	t.Parallel()
	logs := maps.Clone(files)
	maps.DeleteFunc(logs, func(name, _ string) bool { return !strings.HasSuffix(name, ".log") })
	for form, files := range map[string]map[string]string{
		"a folder": files, "without dumps": logs,
		"interleaved": {"out": interleave(logs, "")}, "under srun -l": {"out": interleave(logs, "%2d: ")},
		"under mpirun": {"out": interleave(logs, "[1,%d]<stderr>:")},
	} {
		t.Run(form, func(t *testing.T) { wantReport(t, why("--json", folder(t, files)).Run(t).Report(t), want) })
	}
	t.Run("renumbered", func(t *testing.T) {
		size, moved := len(logs), map[string]string{}
		for name, text := range logs {
			moved[renumber(name, size)] = renumber(text, size)
		}
		want = renumber(regexp.MustCompile(` (\d)\b`).ReplaceAllString(want, " rank$1"), size)
		wantReport(t, why("--json", folder(t, moved)).Run(t).Report(t), regexp.MustCompile(` rank(\d)`).ReplaceAllString(want, " $1"))
	})
}

// interleave deals the ranks' lines out in turn, each behind a label that takes its rank.
func interleave(logs map[string]string, label string) string {
	var all [][]string
	for _, name := range slices.Sorted(maps.Keys(logs)) {
		all = append(all, slices.Collect(strings.Lines(logs[name]+"\n")))
	}
	var text strings.Builder
	for i := 0; slices.ContainsFunc(all, func(lines []string) bool { return i < len(lines) }); i++ {
		for rank, lines := range all {
			if i < len(lines) && label != "" {
				fmt.Fprintf(&text, label+"%s", rank, lines[i])
			} else if i < len(lines) {
				text.WriteString(lines[i])
			}
		}
	}
	return text.String()
}

var (
	rankNumber = regexp.MustCompile(`(\b[Rr]ank ?|Channel [\d/]+ : |\] -> )(\d)\b`)
	nodeNumber = regexp.MustCompile(`node(\d)`)
)

// renumber moves each rank on by one, and gives the hosts other names.
func renumber(text string, size int) string {
	text = rankNumber.ReplaceAllStringFunc(text, func(match string) string {
		return fmt.Sprint(match[:len(match)-1], (int(match[len(match)-1]-'0')+1)%size)
	})
	return nodeNumber.ReplaceAllStringFunc(text, func(match string) string { return fmt.Sprint("gpu-", 100-9*int(match[4]-'0')) })
}

func TestThousandsOfRanksFitAScreen(t *testing.T) {
	t.Parallel()
	job := joblogs.Job{Ranks: 4096, PerNode: 8}
	dir := folder(t, map[string]string{"out": job.Start() + job.Each(joblogs.Timeout, 2500)})
	result := why(dir).Run(t)
	if lines := strings.Split(result.Stdout, "\n"); len(lines) > 24 || !strings.Contains(lines[0], "rank 2500 on n313") || result.Status != 1 {
		t.Error(result)
	}
	if page := why("--format", "html", dir).Run(t).Stdout; strings.Count(page, "first fault") != 1 || !strings.Contains(page, "Timeline") {
		t.Errorf("the page needs a timeline with one first fault:\n%.3000s", page)
	}
}

func TestAPodIsNamedAsKubectlNamesIt(t *testing.T) {
	t.Parallel()
	job := joblogs.Job{Ranks: 3, PerNode: 1}
	logs := map[string]string{"0": job.StartOn(0, "IB") + joblogs.Timeout(0), "1": job.StartOn(1, "IB") + joblogs.Raise(1, "KeyError: 7")}
	command := why("--json", "-")
	command.Stdin = interleave(logs, "[pod/train-%d-x7k2p/main] ")
	wantReport(t, command.Run(t).Report(t), "fail job.rank-failed train-1-x7k2p 1")
}
