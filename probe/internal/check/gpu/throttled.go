package gpucheck

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// The rule about GPUs that run slowly.
var (
	Throttled = check.Define(check.Rule{
		Name:  "gpu.throttled",
		Title: "a GPU has lowered its clocks, or is slower than its like",
		Checks: "Fails if the hardware slows a GPU for heat or a power brake, and warns if the driver does for heat. With --since, it " +
			"warns if either has held for a second or more since. `gpu` reads these under load, and warns if a GPU's arithmetic or " +
			"memory is under 85% of the others of its model. Idle clocks, and the power cap under load, are normal.",
		Why: "Every collective waits for the slowest rank, so one such GPU slows the whole job, with no error anywhere.",
		Fix: "Check the fans, the airflow and the heat sink; for a power brake, the power supplies. Give all GPUs the same power " +
			"limit and clocks.",
	})
	_ = Cards.Add(gpuCheck{Order: 36, Rules: check.Rules{Throttled}, Needs: needListed, Run: (*judge).throttled})
)

const (
	checkCooling = "# Check the node's fans, airflow and inlet temperature, and the GPU's heat sink or coolant."
	// slowedTooLong is past what a moment's peak adds to the driver's counters.
	slowedTooLong = time.Second
)

type slowdown struct {
	reason   gpuinfo.Slowdown
	severity probe.Severity
	why, fix string
}

// slowdowns are the reasons that are not normal, the worst first.
var slowdowns = []slowdown{
	{gpuinfo.PowerBrake, probe.Fail, "because the server has pulled its power brake",
		"# Check the power supplies and their feeds, and the BMC's event log."},
	{gpuinfo.HardwareThermal, probe.Fail, "sharply, in a hardware slowdown for heat", checkCooling},
	{gpuinfo.SoftwareThermal, probe.Warn, "because of heat", checkCooling},
	{gpuinfo.HardwareSlowdown, probe.Info, "in a hardware slowdown, which also shows for a moment when clocks change",
		"# Look again. If it lasts, check the card's cooling and power."},
}

func (j *judge) throttled() {
	var slowed []slowedGPU
	for _, gpu := range j.readOn(Throttled, gpuinfo.TopicClocks) {
		if now, found := j.slowedNow(gpu); found {
			slowed = append(slowed, now)
		} else {
			j.slowedSince(gpu)
		}
	}
	// A failed fan or power supply slows them all. The first one's readings stand as the example.
	for _, alike := range lists.GroupBy(slowed, func(s slowedGPU) slowdown { return s.slowdown }) {
		first, addresses := alike[0], lists.Map(alike, func(s slowedGPU) string { return s.address })
		summary := j.agree(addresses, "has lowered its", "have lowered their") + " clocks " + first.why + "."
		evidence := fmt.Sprintf("The driver gives the reason as %q.", first.reason)
		if first.underLoad {
			evidence = fmt.Sprintf("Under load, the driver gives the reason as %q.", first.reason)
		}
		j.Report(Throttled.Finding(first.severity, summary, strings.Fields(strings.Join(addresses, " "))...).
			WithEvidence(evidence).WithEvidence(describeClocks(first.clocks)...).WithFix(first.fix))
	}
}

// slowedGPU is a GPU with its worst reason.
type slowedGPU struct {
	slowdown
	address   string
	clocks    *gpuinfo.Clocks
	underLoad bool
}

func (j *judge) slowedNow(gpu *gpuinfo.GPU) (_ slowedGPU, found bool) {
	test, _ := j.computeTest(gpu)
	for _, s := range slowdowns {
		switch {
		case test.Loaded != nil && slices.Contains(test.Loaded.Reasons, s.reason):
			if s.severity == probe.Info { // It held at two looks or more.
				s.severity = probe.Warn
			}
			return slowedGPU{s, gpu.Address, test.Loaded, true}, true
		case gpu.Health.Clocks != nil && slices.Contains(gpu.Health.Clocks.Reasons, s.reason):
			return slowedGPU{s, gpu.Address, gpu.Health.Clocks, false}, true
		}
	}
	return slowedGPU{}, false
}

func (j *judge) slowedSince(gpu *gpuinfo.GPU) {
	before := j.earlier(gpu)
	if before == nil || before.Health.Clocks == nil || gpu.Health.Clocks == nil {
		return
	}
	for _, s := range slowdowns {
		then, counted := before.Health.Clocks.SlowedFor[s.reason]
		if slowed := gpu.Health.Clocks.SlowedFor[s.reason] - then; counted && slowed >= slowedTooLong {
			summary := fmt.Sprintf("%s has run at lowered clocks for %v since the earlier snapshot.", j.name(gpu.Address),
				slowed.Round(time.Second))
			j.Report(Throttled.Finding(probe.Warn, summary, gpu.Address).
				WithEvidence(fmt.Sprintf("The driver gives the reason as %q.", s.reason)).WithFix(s.fix))
			return
		}
	}
}

// earlier returns the same GPU in the earlier snapshot, if that is of the same boot.
func (j *judge) earlier(gpu *gpuinfo.GPU) *gpuinfo.GPU {
	if j.Earlier == nil || j.Earlier.Host.BootID != j.Node.Host.BootID {
		return nil
	}
	return j.Earlier.NVIDIA.GPU(pcie.Address(gpu.Address))
}

func describeClocks(c *gpuinfo.Clocks) (evidence []string) {
	if c != nil && c.MHz > 0 && c.MaxMHz > 0 {
		evidence = append(evidence, fmt.Sprintf("It runs at %d of %d MHz.", c.MHz, c.MaxMHz))
	}
	if c != nil && c.Celsius > 0 {
		evidence = append(evidence, fmt.Sprintf("It is at %d C.", c.Celsius))
	}
	if c != nil && 0 < c.Watts && c.Watts < c.DefaultWatts {
		evidence = append(evidence, fmt.Sprintf("Its power limit is set to %d W, below the default of %d.", c.Watts, c.DefaultWatts))
	}
	return evidence
}
