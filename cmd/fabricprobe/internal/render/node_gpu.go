package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// printGPUs prints what NVML said. Without it, the line under Machine says all that is known.
func printGPUs(p *page, node *probe.Node) {
	if !slices.ContainsFunc(node.GPUs, func(gpu probe.PCIDevice) bool { return gpu.GPUState != nil }) {
		return
	}
	rows := make([][]string, len(node.GPUs))
	for i, gpu := range node.GPUs {
		link, replays, bar1, nvlinks, fabric, remarks := "", "", "", "", "", p.dim("not read")
		if gpu.GPUState != nil {
			fabric, remarks = gpu.Fabric, gpuRemarks(gpu.GPUState)
			if gpu.Gen > 0 && gpu.Width > 0 {
				link = fmt.Sprintf("Gen%d x%d", gpu.Gen, gpu.Width)
			}
			if gpu.Replays != nil {
				replays = strconv.Itoa(*gpu.Replays)
			}
			if gpu.BAR1 != nil {
				bar1 = prose.Bytes(gpu.BAR1.TotalBytes)
			}
			if gpu.NVLinks != nil {
				nvlinks = fmt.Sprintf("%d/%d", gpu.NVLinks.Up, gpu.NVLinks.Total)
			}
		}
		rows[i] = []string{fmt.Sprintf("GPU%d", i), gpu.PCI, link, replays, bar1, nvlinks, fabric, remarks}
	}
	p.heading("GPUs" + describeDriver(node.NVIDIA))
	p.table([]string{"GPU", "PCI", "Link now", ">Replays", ">BAR1", ">NVLinks", "Fabric", "State"}, rows)
}

func describeDriver(driver *probe.NVIDIADriver) string {
	if driver == nil || driver.Version == "" {
		return ""
	}
	text := strings.TrimSpace(driver.Module + " driver " + driver.Version)
	if driver.CUDA != "" {
		text += ", CUDA " + driver.CUDA
	}
	return " (" + text + ")"
}

func gpuRemarks(gpu *probe.GPUState) string {
	var remarks []string
	if gpu.MIG != nil && *gpu.MIG {
		remarks = append(remarks, "MIG")
	}
	for _, mode := range []string{gpu.Virtualization, gpu.ComputeMode} {
		if mode != "" && mode != "none" && mode != "default" {
			remarks = append(remarks, mode)
		}
	}
	if len(gpu.PIDs) == 1 {
		remarks = append(remarks, fmt.Sprint("process ", gpu.PIDs[0]))
	} else if len(gpu.PIDs) > 1 {
		remarks = append(remarks, fmt.Sprint(len(gpu.PIDs), " processes"))
	}
	return strings.Join(remarks, ", ")
}
