package pciecheck_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/machine"
)

func TestLoggedErrors(t *testing.T) {
	gpu, disk := machine.HGXGPU(1), "0000:fe:00.0"
	dmar := func(uptime int, device string) string {
		return fmt.Sprintf("[ %d.000000] DMAR: [DMA Write] Request device [%s] fault addr 1000", uptime, strings.TrimPrefix(device, "0000:"))
	}
	aer := func(device, severity string) string {
		return "[ 5000.000000] x " + device + ": PCIe Bus Error: severity=" + severity + ", type=Transaction Layer"
	}
	for _, c := range []struct {
		name         string
		lines        []string
		live, pasted string
	}{
		{"a GPU faults", []string{dmar(5000, gpu)}, "warn pcie.iommu-fault " + gpu, "warn pcie.iommu-fault " + gpu},
		{"a disk faults at boot", []string{dmar(2, disk)}, "", ""},
		{"a disk that the log names", []string{"nvme " + disk + ": enabling device", dmar(5000, disk)}, "", ""},
		{"in an earlier boot", []string{dmar(5000, gpu), "-- Reboot --"}, "info pcie.iommu-fault " + gpu, "info pcie.iommu-fault " + gpu},
		{"an uncorrected error", []string{strings.Replace(aer(gpu, "Uncorrectable (Fatal)"), " x ", " nvidia ", 1)}, "warn pcie.errors " + gpu, "warn pcie.errors " + gpu},
		{"a disk's", []string{aer(disk, "Uncorrected (Non-Fatal)")}, "info pcie.errors " + disk, "info pcie.errors " + disk},
		{"an unsupported request", []string{aer(gpu, "Uncorrected (Non-Fatal)"), "x " + gpu + ":    [20] UnsupReq  (First)"}, "info pcie.errors " + gpu, "info pcie.errors " + gpu},
		{"one corrected", []string{aer(gpu, "Corrected")}, "info pcie.errors " + gpu, ""},
		{"a flood of them", slices.Repeat([]string{aer(gpu, "Corrected")}, 50), "warn pcie.errors " + gpu, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			nodes := []*facts.Node{checktest.Node(t, machine.InfiniBandHGX(1).Tar(t)), new(facts.Node).Only(0)}
			for i, want := range []string{c.live, c.pasted} {
				nodes[i].KernelLog = checktest.Log(c.lines...)
				result := check.Run(&check.Facts{Node: nodes[i], Fabric: nodes[i].Fabric(nil)}, pciecheck.Logged)
				checktest.Want(t, result, slices.DeleteFunc([]string{want}, func(entry string) bool { return entry == "" })...)
			}
		})
	}
}

func TestAnErrorThatTheCountersShowIsOneFinding(t *testing.T) {
	node, gpu := checktest.Node(t, machine.InfiniBandHGX(1).Tar(t)), machine.HGXGPU(1)
	node.KernelLog = checktest.Log("[ 5000.000000] nvidia " + gpu + ": PCIe Bus Error: severity=Uncorrected (Fatal), type=Data Link Layer")
	node.Tree().Function(pcie.Address(gpu)).Errors = &pcie.ErrorCounts{Fatal: 1}
	judged := func(earlier *facts.Node) *check.Result {
		return check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil), Earlier: earlier}, pciecheck.Tree, pciecheck.Logged)
	}
	checktest.Want(t, judged(nil), "warn pcie.errors "+gpu)
	checktest.Says(t, judged(nil), "1 fatal", "Data Link Layer")
	checktest.Want(t, judged(node), "info pcie.errors "+gpu)

	// A guest's links are not judged by their counters.
	node.Host.Platform, node.PCI.Emulated = facts.VM, true
	if found := lists.Filter(judged(nil).Findings, func(f check.Finding) bool { return f.Rule == pciecheck.Errors.Name }); len(found) != 1 {
		t.Errorf("%+v", found)
	}
}
