package gpurules

import (
	"fmt"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/rules"
)

const (
	smallBAR1 = 256 << 20
	// The driver keeps this much of BAR1 for itself, so no more is left to register.
	fullBAR1 = 32 << 20
)

const enlargeBAR1 = "# To enlarge BAR1, turn on Above 4G Decoding and Resizable BAR in the firmware. Some cards also need their compute display mode."

func (j judge) bar1() {
	var small []string
	for _, gpu := range j.readOn(rules.GPUBAR1, gpuinfo.TopicBAR1) {
		switch bar := gpu.BAR1; {
		case bar == nil || bar.Total == 0:
		case free(bar) < fullBAR1:
			finding := rules.GPUBAR1.Finding(probe.Warn, j.name(gpu.Address)+" has no room left in BAR1, so registering more of its memory will fail.", gpu.Address)
			finding.Evidence, finding.Fix = []string{describeBAR1(bar)}, bar1Fix(gpu)
			j.add(finding)
		case bar.Total <= smallBAR1:
			small = append(small, gpu.Address)
		}
	}
	if len(small) > 0 {
		finding := rules.GPUBAR1.Finding(probe.Info,
			j.agree(small, "has", "have")+" a BAR1 of 256 MiB or less, which bounds the GPU memory that NICs can have registered at once.", small...)
		finding.Fix = []string{enlargeBAR1}
		j.add(finding)
	}
}

func free(bar *gpuinfo.Space) int64 { return bar.Total - bar.Used }

func describeBAR1(bar *gpuinfo.Space) string {
	return fmt.Sprintf("%s of its %s BAR1 is free.", prose.Bytes(free(bar)), prose.Bytes(bar.Total))
}

func bar1Fix(gpu *gpuinfo.GPU) []string {
	fix := []string{"# End the processes that hold it:", prose.Command("nvidia-smi -i %s -q -d PIDS", gpu.Address)}
	if gpu.BAR1.Total <= smallBAR1 {
		fix = append(fix, enlargeBAR1)
	}
	return fix
}

// A healthy link replays a packet now and then, as when it changes speed. Growth counts only past both marks.
const (
	fewReplays       = 100
	replaysPerMinute = 10
)

func (j judge) replaysSince(earlier *facts.Node) {
	minutes := 0.0
	if !earlier.Taken.IsZero() {
		minutes = j.node.Taken.Sub(earlier.Taken).Minutes()
	}
	for _, gpu := range j.readOn(rules.PCIeErrors, gpuinfo.TopicReplays) {
		old := earlier.NVIDIA.GPU(pcie.Address(gpu.Address))
		if old == nil || old.Replays == nil || gpu.Replays == nil {
			continue
		}
		if grown := *gpu.Replays - *old.Replays; float64(grown) > minutes*replaysPerMinute {
			j.replays(gpu.Address, grown, "since the earlier snapshot")
		}
	}
}

func (j judge) replays(address string, grown int, when string) {
	if grown <= fewReplays {
		return
	}
	finding := rules.PCIeErrors.Finding(probe.Warn, "The PCIe link of "+j.name(address)+" keeps having to send packets again.", address)
	finding.Evidence = []string{fmt.Sprintf("NVML counted %d replays %s.", grown, when)}
	finding.Fix = []string{"# Reseat the card and its riser or cable. If replays return, replace them."}
	j.add(finding)
}
