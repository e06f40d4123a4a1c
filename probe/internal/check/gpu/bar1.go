package gpucheck

import (
	"fmt"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// The rule about the window through which NICs reach GPU memory.
var (
	BAR1 = check.Define(check.Rule{
		Name:  "gpu.bar1",
		Title: "a GPU has little room to show its memory to a NIC",
		Checks: "BAR1, the PCIe window through which a NIC reaches GPU memory, on nodes with a fabric port. " +
			"Warns if under 32 MiB of it is free. Remarks if it is 256 MiB or less in all.",
		Why: "Every registered GPU buffer takes its size in BAR1. Once that is full, registration fails with ENOMEM.",
		Fix: "End the processes that hold it. To enlarge it, turn on Above 4G Decoding and Resizable BAR in the firmware.",
	})
	_ = Cards.Add(gpuCheck{Order: 60, Rules: check.Rules{BAR1}, Needs: needNVML, Applies: (*judge).hasHardwarePorts, Run: (*judge).bar1})
)

const (
	smallBAR1 = 256 << 20
	// The driver keeps this much of BAR1 for itself, so no more is left to register.
	fullBAR1 = 32 << 20
)

const enlargeBAR1 = "# To enlarge BAR1, turn on Above 4G Decoding and Resizable BAR in the firmware. " +
	"Some cards also need their compute display mode."

func (j *judge) hasHardwarePorts() bool { return len(hardwarePorts(j.Fabric)) > 0 }

func (j *judge) bar1() {
	var small []string
	for _, gpu := range j.readOn(BAR1, gpuinfo.TopicBAR1) {
		switch bar := gpu.BAR1; {
		case bar == nil || bar.Total == 0:
		case free(bar) < fullBAR1:
			summary := j.name(gpu.Address) + " has no room left in BAR1, so registering more of its memory will fail."
			j.Report(BAR1.Finding(probe.Warn, summary, gpu.Address).WithEvidence(describeBAR1(bar) + ".").WithFix(bar1Fix(gpu)...))
		case bar.Total <= smallBAR1:
			small = append(small, gpu.Address)
		}
	}
	if len(small) > 0 {
		const effect = " a BAR1 of 256 MiB or less, which bounds the GPU memory that NICs can have registered at once."
		j.Report(BAR1.Finding(probe.Info, j.agree(small, "has", "have")+effect, small...).WithFix(enlargeBAR1))
	}
}

func free(bar *gpuinfo.Space) int64 { return bar.Total - bar.Used }

func describeBAR1(bar *gpuinfo.Space) string {
	return fmt.Sprintf("%s of its %s BAR1 is free", prose.Bytes(free(bar)), prose.Bytes(bar.Total))
}

func bar1Fix(gpu *gpuinfo.GPU) []string {
	fix := []string{"# End the processes that hold it:", prose.Command("nvidia-smi -i %s -q -d PIDS", gpu.Address)}
	if gpu.BAR1.Total <= smallBAR1 {
		fix = append(fix, enlargeBAR1)
	}
	return fix
}
