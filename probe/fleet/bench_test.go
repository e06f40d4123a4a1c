//go:build bench

package fleet

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/rules"
)

// usage returns the process's CPU time, and its peak memory in MiB.
func usage(t *testing.T) (cpu time.Duration, mib int64) {
	t.Helper()
	var used syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &used); err != nil {
		t.Fatal(err)
	}
	return time.Duration(used.Utime.Nano() + used.Stime.Nano()), used.Maxrss >> 10
}

// spoilt makes 1% of ports bad, a quarter of them dead and the rest slow, and has a share of the other links read slow.
func spoilt(seed uint64, noise float64) (s simulation, bad map[string]bool) {
	s, bad = simulation{nodes: 4096, ports: 8}, map[string]bool{}
	random, faults := rand.New(rand.NewPCG(seed, 0)), map[blame.Port]probe.LinkStatus{}
	for i, at := range random.Perm(s.nodes * s.ports)[:(s.nodes*s.ports+50)/100] {
		port := blame.Port{Node: at / s.ports, Index: at % s.ports}
		faults[port] = []probe.LinkStatus{probe.LinkUnreachable, probe.LinkSlow}[min(i%4, 1)]
		bad[fmt.Sprintf("%s mlx5_%d:1", simulatedName(port.Node), port.Index)] = true
	}
	s.status = func(a, b blame.Port) probe.LinkStatus {
		if fault := max(faults[a], faults[b]); fault != "" {
			return fault
		} else if random.Float64() < noise {
			return probe.LinkSlow
		}
		return probe.LinkOK
	}
	return s, bad
}

func TestFourThousandNodes(t *testing.T) {
	const seeds, mostRounds, mostCPU, mostMiB = 5, 8, 10 * time.Second, 1024
	fmt.Printf("\nSimulated: 4096 nodes of 8 ports, 1%% of ports bad.\n"+
		"Targets: all found, none accused, and at most %d rounds, %v of CPU and %d MiB.\n",
		mostRounds, mostCPU, mostMiB)
	for _, noise := range []float64{0, 0.01} {
		for seed := range uint64(seeds) {
			s, bad := spoilt(seed, noise)
			start, _ := usage(t)
			report := s.run(t)
			end, mib := usage(t)
			found, accused := 0, 0
			for _, f := range report.Findings {
				for _, port := range f.Subjects {
					if f.Rule == rules.FleetBadPort.Name && bad[f.Host+" "+port] {
						found++
					} else if f.Severity == probe.Fail {
						accused++
					}
				}
			}
			fmt.Printf("seed %d, %g%% of sound links read slow: found %d of %d, accused %d, %d rounds, %.2f s of CPU, peak %d MiB\n",
				seed, 100*noise, found, len(bad), accused, report.Fleet.Rounds, (end - start).Seconds(), mib)
			if found != len(bad) || accused > 0 || report.Fleet.Rounds > mostRounds || end-start > mostCPU || mib > mostMiB {
				t.Errorf("seed %d missed a target", seed)
			}
		}
	}
}
