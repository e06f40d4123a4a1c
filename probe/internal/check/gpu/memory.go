package gpucheck

import (
	"cmp"
	"fmt"
	"strings"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/gpurun"
)

// The rules about faults that a GPU reports of itself.
var (
	MemoryErrors = check.Define(check.Rule{
		Name:  "gpu.memory-errors",
		Title: "a GPU's memory has errors that ECC could not correct",
		Checks: "Fails on an uncorrectable ECC error since the driver was loaded, and when the card has run out of repairs: a failed " +
			"remapping, SRAM past its threshold, or unrepairable memory. Warns if a repair waits for a reset. Corrected errors, " +
			"errors from before the last reset and rows that have been remapped are normal.",
		Why: "The job that touches such memory dies with \"uncorrectable ECC error\", and until a reset the next one may too.",
		Fix: "Drain the node and reset the GPU, which puts a spare row in place. A card that has no spares left must be replaced.",
	})
	_ = Cards.Add(gpuCheck{Order: 32, Rules: check.Rules{MemoryErrors}, Needs: needListed, Run: (*judge).memoryErrors})

	NeedsReset = check.Define(check.Rule{
		Name:  "gpu.needs-reset",
		Title: "the driver asks for a GPU to be reset",
		Checks: "Reads NVML's recovery action. Fails if it is a reset or a reboot, and warns if it is to drain peer traffic or to " +
			"recover the IMEX domain.",
		Why: "The GPU has had a fault that it cannot clear by itself. New jobs fail on it, or on the whole node.",
		Fix: "Drain the node and do what the driver asks. The kernel log has the Xid that led to it.",
	})
	_ = Cards.Add(gpuCheck{Order: 34, Rules: check.Rules{NeedsReset}, Needs: needListed, Run: (*judge).needsReset})
)

// needListed is for the health of the GPUs. Where NVML listed none, nvmlRules say so, and older sources gain no entry.
var needListed = []check.Need{check.Given(func(f *check.Facts) bool { return f.Node.NVIDIA.Listed })}

// subject leaves out the address that an excerpt of nvidia-smi's output lacks.
func subject(gpu *gpuinfo.GPU) []string { return strings.Fields(gpu.Address) }

var repairs = map[gpuinfo.Repair]struct {
	words   string
	wornOut bool
}{
	gpuinfo.RemapPending:      {words: "A row of its memory waits to be remapped."},
	gpuinfo.RetirementPending: {words: "A page of its memory waits to be retired."},
	gpuinfo.SparePending:      {words: "A memory channel or a TPC waits to be swapped for a spare."},
	gpuinfo.RemapFailed:       {"It could not remap a bad row.", true},
	gpuinfo.SRAMThreshold:     {"Its SRAM has had more uncorrectable errors than NVIDIA allows.", true},
	gpuinfo.Unrepairable:      {"The driver marks some of its memory as unrepairable.", true},
}

func (j *judge) memoryErrors() {
	for _, gpu := range j.readOn(MemoryErrors, gpuinfo.TopicECC) {
		j.judgeMemory(gpu)
	}
	// The repairs come from other calls than the counts.
	for i := range j.GPUs {
		if gpu := &j.GPUs[i]; gpu.Failure == "" && gpu.Unread[gpuinfo.TopicECC] != "" {
			j.judgeMemory(gpu)
		}
	}
}

func (j *judge) judgeMemory(gpu *gpuinfo.GPU) {
	health, name := j.latestHealth(gpu), j.name(gpu.Address)
	var evidence []string
	failed, wornOut := health.ECC != nil && health.ECC.Uncorrected > 0, false
	if failed {
		evidence = append(evidence, fmt.Sprintf("Uncorrectable ECC errors: %d since the driver was loaded, and %d in the card's life.",
			health.ECC.Uncorrected, max(health.ECC.UncorrectedEver, health.ECC.Uncorrected)))
	}
	for _, repair := range health.Repairs {
		if known, ok := repairs[repair]; ok {
			evidence, wornOut = append(evidence, known.words), wornOut || known.wornOut
		}
	}
	var finding check.Finding
	switch {
	case wornOut:
		finding = MemoryErrors.Finding(probe.Fail, name+" has bad memory that it can no longer repair.").
			WithFix("# Drain the node and replace the card. Its maker will ask for:", "nvidia-bug-report.sh")
	case failed:
		finding = MemoryErrors.Finding(probe.Fail, name+" has had uncorrectable memory errors.").WithFix(resetFix(gpu.Address)...)
	case len(evidence) > 0:
		finding = MemoryErrors.Finding(probe.Warn, name+" needs a reset to repair its memory. Jobs are safe meanwhile.").
			WithFix(resetFix(gpu.Address)...)
	default:
		return
	}
	finding.Subjects = subject(gpu)
	j.Report(finding.WithEvidence(evidence...))
}

// latestHealth prefers what was read after the tests of `gpu`, which may have brought errors out.
func (j *judge) latestHealth(gpu *gpuinfo.GPU) gpuinfo.Health {
	if test, ran := j.computeTest(gpu); ran && (test.After.ECC != nil || test.After.Clocks != nil) {
		return test.After
	}
	return gpu.Health
}

func (j *judge) computeTest(gpu *gpuinfo.GPU) (_ gpurun.ComputeTest, ran bool) {
	if j.GPURun == nil {
		return gpurun.ComputeTest{}, false
	}
	return lists.Find(j.GPURun.Compute, func(t gpurun.ComputeTest) bool { return string(t.GPU) == gpu.Address && t.Measured() })
}

func (j *judge) needsReset() {
	asking := lists.Filter(j.GPUs, func(gpu gpuinfo.GPU) bool {
		return cmp.Or(gpu.Health.Recovery, gpuinfo.NoRecovery) != gpuinfo.NoRecovery
	})
	for _, alike := range lists.GroupBy(asking, func(gpu gpuinfo.GPU) gpuinfo.Recovery { return gpu.Health.Recovery }) {
		addresses, action := lists.Map(alike, func(gpu gpuinfo.GPU) string { return gpu.Address }), alike[0].Health.Recovery
		severity, need, fix := probe.Fail, "a reset", resetFix("")
		switch {
		case action == gpuinfo.RecoverReboot:
			need, fix = "a reboot of the node", []string{"# Drain the node and reboot."}
		case action == "drain-p2p":
			severity, need, fix = probe.Warn, "its traffic to other GPUs stopped", []string{"# End the jobs on it, and look again."}
		case action == "imex":
			severity, need, fix = probe.Warn, "its IMEX domain recovered", []string{"systemctl status nvidia-imex"}
		case len(addresses) == 1:
			fix = resetFix(addresses[0])
		}
		summary := j.agree(addresses, "has had a fault, and needs ", "have had a fault, and need ") + need + "."
		j.Report(NeedsReset.Finding(severity, summary, strings.Fields(strings.Join(addresses, " "))...).
			WithEvidence(fmt.Sprintf("The driver gives the recovery action as %q.", action)).WithFix(kernelLog).WithFix(fix...))
	}
}
