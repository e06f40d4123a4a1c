//go:build gpu

package gpu_test

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"testing"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/test/harness"
)

// smiLog is the part of `nvidia-smi -q -x` that node also reports.
type smiLog struct {
	Driver string   `xml:"driver_version"`
	CUDA   string   `xml:"cuda_version"`
	GPUs   []smiGPU `xml:"gpu"`
}

type smiGPU struct {
	Address        string   `xml:"pci>pci_bus_id"`
	Model          string   `xml:"product_name"`
	UUID           string   `xml:"uuid"`
	VBIOS          string   `xml:"vbios_version"`
	Gen            string   `xml:"pci>pci_gpu_link_info>pcie_gen>current_link_gen"`
	MaxGen         string   `xml:"pci>pci_gpu_link_info>pcie_gen>max_link_gen"`
	Width          string   `xml:"pci>pci_gpu_link_info>link_widths>current_link_width"`
	MaxWidth       string   `xml:"pci>pci_gpu_link_info>link_widths>max_link_width"`
	Replays        string   `xml:"pci>replay_counter"`
	Memory         string   `xml:"fb_memory_usage>total"`
	BAR1           string   `xml:"bar1_memory_usage>total"`
	BAR1Used       string   `xml:"bar1_memory_usage>used"`
	Fabric         string   `xml:"fabric>state"`
	MIG            string   `xml:"mig_mode>current_mig"`
	Virtualization string   `xml:"gpu_virtualization_mode>virtualization_mode"`
	ComputeMode    string   `xml:"compute_mode"`
	PIDs           []string `xml:"processes>process_info>pid"`
}

func nvidiaSMI(t *testing.T, args ...string) string {
	t.Helper()
	return harness.Command{Path: "nvidia-smi", Args: args}.Run(t).Stdout
}

func TestCardAgreesWithNvidiaSMI(t *testing.T) {
	freeCard(t)
	var smi smiLog
	if err := xml.Unmarshal([]byte(nvidiaSMI(t, "-q", "-x")), &smi); err != nil {
		t.Fatal(err)
	}
	node := report(t, nil, "node").Node
	same(t, "driver", node.NVIDIA.Version, smi.Driver)
	same(t, "CUDA", node.NVIDIA.CUDA, smi.CUDA)
	read := slices.DeleteFunc(node.GPUs, func(gpu probe.PCIDevice) bool { return gpu.GPUState == nil })
	if len(read) != len(smi.GPUs) {
		t.Fatalf("%d GPUs against %d", len(read), len(smi.GPUs))
	}
	for _, gpu := range read {
		compareGPU(t, gpu, smi.GPUs[gpu.Index])
	}
}

// same overlooks spelling, and takes an absent value for nvidia-smi's N/A.
func same(t *testing.T, field string, ours any, theirs string) {
	t.Helper()
	plain := strings.NewReplacer("-", "", " ", "", "n/a", "", "_process", "", "enabled", "true", "disabled", "false")
	t.Logf("%-15s %-42v %s", field, ours, theirs)
	if plain.Replace(strings.ToLower(fmt.Sprint(ours))) != plain.Replace(strings.ToLower(theirs)) {
		t.Errorf("%s differs", field)
	}
}

func optional[T any](value *T) any {
	if value == nil {
		return ""
	}
	return *value
}

func compareGPU(t *testing.T, gpu probe.PCIDevice, smi smiGPU) {
	t.Helper()
	mebibytes := func(n int64) string { return fmt.Sprint(n>>20, " MiB") }
	address, _ := pcie.ParseAddress(smi.Address)
	same(t, "address", gpu.PCI, string(address))
	same(t, "model", gpu.Model, smi.Model)
	same(t, "UUID", gpu.UUID, smi.UUID)
	same(t, "VBIOS", gpu.VBIOS, smi.VBIOS)
	same(t, "generation", gpu.Gen, smi.Gen)
	same(t, "max generation", gpu.MaxGen, smi.MaxGen)
	same(t, "width", fmt.Sprint(gpu.Width, "x"), smi.Width)
	same(t, "max width", fmt.Sprint(gpu.MaxWidth, "x"), smi.MaxWidth)
	same(t, "replays", optional(gpu.Replays), smi.Replays)
	same(t, "memory", mebibytes(gpu.Memory.TotalBytes), smi.Memory)
	same(t, "BAR1", mebibytes(gpu.BAR1.TotalBytes), smi.BAR1)
	same(t, "BAR1 used", mebibytes(gpu.BAR1.UsedBytes), smi.BAR1Used)
	same(t, "fabric", gpu.Fabric, smi.Fabric)
	same(t, "MIG", optional(gpu.MIG), smi.MIG)
	same(t, "virtualisation", gpu.Virtualization, smi.Virtualization)
	same(t, "compute mode", gpu.ComputeMode, smi.ComputeMode)
	same(t, "processes", gpu.PIDs, fmt.Sprint(smi.PIDs))
	up := 0
	if gpu.NVLinks != nil {
		up = gpu.NVLinks.Up
	}
	same(t, "NVLinks up", up, fmt.Sprint(strings.Count(nvidiaSMI(t, "nvlink", "--status", "-i", gpu.UUID), "GB/s")))
}
