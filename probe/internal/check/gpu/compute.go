package gpucheck

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

// The rule about a GPU's arithmetic and memory.
var (
	WrongResult = check.Define(check.Rule{
		Name:  "gpu.wrong-result",
		Title: "a GPU computes a wrong result",
		Checks: "`gpu` has every SM work out sums whose answers are known, on its integer, float and tensor units, and write and " +
			"read back 2 GiB of memory. Fails if one bit differs, or if a kernel ends in an error. It takes under a second, so it " +
			"finds a GPU that is often wrong, and not one that is wrong once a day.",
		Why: "A job on this GPU gets NaNs or a spike in its loss, or trains on wrong numbers with no sign at all.",
		Fix: "Drain the node. Run `fabricprobe gpu` and NVIDIA's field diagnostic again, and have the card replaced.",
	})
	_ = Tests.Add(gpuCheck{Order: 100, Rules: check.Rules{WrongResult, Throttled, Stuck}, Run: (*judge).compute})
)

// stragglerShare is below the 5 to 10% by which healthy GPUs differ at their power cap.
const stragglerShare = 0.85

// unit is a part of a GPU that has a kernel of its own.
type unit struct {
	name   string
	of     func(gpurun.ComputeTest) gpurun.Kernel
	figure func(rate float64) string
}

func teraflops(gflops float64) string { return prose.Figure(gflops/1000) + " Tflop/s" }

var units = []unit{
	{"integer and float units", func(t gpurun.ComputeTest) gpurun.Kernel { return t.Scalar }, teraflops},
	{"tensor cores", func(t gpurun.ComputeTest) gpurun.Kernel { return t.Tensor }, teraflops},
	{"memory", func(t gpurun.ComputeTest) gpurun.Kernel { return t.Memory }, prose.CopyRate},
}

func (j *judge) compute() {
	for _, test := range j.GPURun.Compute {
		entry := probe.ComputeTest{GPU: string(test.GPU), Name: facts.GPULabel(j.tree, test.GPU), Status: probe.CopySkipped}
		switch {
		case test.Skipped != "":
			j.Skip(WrongResult, test.Skipped, entry.GPU)
		case facts.Hung(test.Err):
			entry.Status = probe.CopyStuck
			j.add(stuckFinding(facts.Stuck{Device: entry.GPU, Action: test.Err.Error()}))
		case facts.IsFault(test.Err, facts.FaultCallFailed):
			entry.Status = probe.CopyFailed
			j.addWrongResult(entry.GPU, " cannot finish a simple kernel.", test.Err.Error()+".")
		case test.Err != nil:
			j.Skip(WrongResult, "the test's kernels cannot run: "+test.Err.Error(), entry.GPU)
		default:
			j.computed(&entry, test)
		}
		j.Graded.Compute = append(j.Graded.Compute, entry)
	}
}

func (j *judge) addWrongResult(gpu, predicate string, evidence ...string) {
	j.add(WrongResult.Finding(probe.Fail, j.name(gpu)+predicate, gpu).WithEvidence(evidence...).
		WithFix("# Drain the node. If this shows it again, have the card replaced:", prose.Command("fabricprobe gpu --gpu %s", gpu),
			kernelLog))
}

func (j *judge) computed(entry *probe.ComputeTest, test gpurun.ComputeTest) {
	entry.Status, entry.MemoryBytes = probe.CopyOK, int64(test.MemoryBytes)
	entry.ScalarGflops, entry.TensorGflops = math.Round(test.Scalar.Rate), math.Round(test.Tensor.Rate)
	entry.MemoryGbps = prose.Tenths(test.Memory.Rate)
	if clocks := test.Loaded; clocks != nil {
		entry.ClockMHz, entry.Slowdowns = clocks.MHz, lists.Map(clocks.Reasons, func(s gpuinfo.Slowdown) string { return string(s) })
	}
	var wrong, slow []string
	for _, u := range units {
		own := u.of(test)
		if own.Wrong > 0 {
			wrong = append(wrong, fmt.Sprintf("In its %s, %d of %d results were wrong, in the bits %#08x.", u.name, own.Wrong, own.Of,
				own.Bits))
		}
		if usual := j.usualRate(test, u); !test.Shared && own.Rate > 0 && own.Rate < stragglerShare*usual {
			slow = append(slow, fmt.Sprintf("Its %s gave %s, which is %.0f%% of the others' %s.",
				u.name, u.figure(own.Rate), 100*own.Rate/usual, u.figure(usual)))
		}
	}
	if len(slow) > 0 {
		entry.Status = probe.CopySlow
		j.straggler(test, slow)
	}
	if len(wrong) > 0 {
		entry.Status = probe.CopyCorrupt
		j.addWrongResult(entry.GPU, " computes wrong results.", wrong...)
	}
}

// usualRate is the median of the other GPUs of the model, or 0 if there is none.
func (j *judge) usualRate(test gpurun.ComputeTest, u unit) float64 {
	model := func(t gpurun.ComputeTest) string { return cmp.Or(j.GPU(t.GPU), &gpuinfo.GPU{}).Model }
	var rates []float64
	for _, other := range j.GPURun.Compute {
		alike := model(other) == model(test) && other.SMs == test.SMs && other.MemoryBytes == test.MemoryBytes
		if other.GPU != test.GPU && other.Measured() && !other.Shared && alike {
			rates = append(rates, u.of(other).Rate)
		}
	}
	if slices.Sort(rates); len(rates) == 0 {
		return 0
	}
	return rates[len(rates)/2]
}

func (j *judge) straggler(test gpurun.ComputeTest, evidence []string) {
	gpu := string(test.GPU)
	// Where the clocks give the reason, that finding has said it.
	if known, found := j.slowedNow(cmp.Or(j.GPU(test.GPU), &gpuinfo.GPU{Address: gpu})); found && known.severity != probe.Info {
		return
	}
	j.add(Throttled.Finding(probe.Warn, j.name(gpu)+" is slower than the other GPUs of its model, and will hold a job back.", gpu).
		WithEvidence(evidence...).WithEvidence(describeClocks(test.Loaded)...).
		WithFix("# Compare its power limit and clocks with the others'. If they are the same, check its cooling.",
			"nvidia-smi --query-gpu=pci.bus_id,power.limit,clocks.sm,clocks.mem,temperature.gpu --format=csv"))
}
