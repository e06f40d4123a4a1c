package bindcheck

import (
	"fmt"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/launcher"
)

// Launch holds the checks that need only a launch line.
var (
	Launch = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedEnv}, View: check.Plain}
	_      = Launch.Add(check.Check[*check.Pass]{Rules: check.Rules{Oversubscribed}, Run: threadsPerCore})
)

func threadsPerCore(p *check.Pass) {
	// A core runs two threads well enough, where Slurm counts each of them as a CPU.
	shape := p.Env.Job.Shape
	room, unit, family := 2*shape.Cores, "core", launcher.OpenMPI
	if shape.Slurm {
		room, unit, family = shape.Cores, "CPU", launcher.Slurm
	} else if p.Env.Job.Style == jobenv.Hydra {
		family = launcher.MPICH
	}
	if room == 0 || float64(shape.Threads) < crowded*float64(room) {
		return
	}
	summary := fmt.Sprintf("Each rank's %d threads would share %s.", shape.Threads, prose.Count(shape.Cores, unit))
	finding := Oversubscribed.Finding(probe.Warn, summary, "OMP_NUM_THREADS").WithFix(moreCPUs(family, shape.Threads))
	if shape.CoresAssumed {
		finding = finding.WithEvidence("With one or two ranks, Open MPI binds each to a single core unless it is told otherwise.")
	}
	p.Report(finding.WithFix(prose.Advice("To see what the ranks really get: sudo fabricprobe bind -- THE LAUNCH LINE")))
}
