//go:build gpu

package gpu_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestCardNCCLHangIsNamedWhileItLasts(t *testing.T) {
	for _, act := range []string{"SIGSTOP", "sleep", "nothing"} {
		t.Run(act, func(t *testing.T) {
			j, rank := newNCCLJob(t, 3, act == "sleep"), victim(t, 3)
			j.setAll("WAIT_SECONDS=120", "STEPS=100000")
			j.ranks[rank].set("ACT=" + act)
			j.start()
			j.await("the fourth step", func() bool {
				return !slices.ContainsFunc([]int{0, 1, 2}, func(r int) bool { return !strings.Contains(j.log(r), "step 4") })
			})
			time.Sleep(time.Second) // NVML's figures are of the last one.
			for _, flags := range [][]string{nil, {"--ras"}} {
				start, saved := time.Now(), filepath.Join(j.dir, fmt.Sprint("evidence", len(flags), ".json"))
				got := report(t, nil, append([]string{"why", "--save", saved}, flags...)...)
				t.Logf("why %q took %.1f s:\n%s\n%q", flags, time.Since(start).Seconds(), words(got), got.Next)
				switch cause := got.Cause; {
				case act == "nothing":
					expectFaults(t, got)
				case cause == nil || cause.Rule != "job.rank-missing" || cause.Rank == nil || *cause.Rank != rank:
					t.Errorf("want rank %d: %+v", rank, cause)
				case flags != nil:
					mustContain(t, strings.Join(got.Findings[0].Evidence, "\n"), "RAS")
				case act == "sleep":
					mustContain(t, words(got)+fmt.Sprint(got.Next), "in NCCL 2.", "why --ras")
				}
			}
			for _, r := range j.ranks {
				select {
				case <-r.ended:
					t.Error("a rank has not survived it")
				default:
				}
			}
		})
	}
}
