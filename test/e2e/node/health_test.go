package node_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

func TestAPastedKernelLogAndItsSnapshotAgree(t *testing.T) {
	const log = "[    0.000000] Linux version 6.8.0\n[    2.000000] usb 1-1: a line that is nobody's business\n" +
		"[  900.000000] NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=<b>, GPU has fallen off the bus.\n" +
		"[  950.000000] mlx5_core 0000:18:00.0: device's health compromised\n"
	snapshot := filepath.Join(t.TempDir(), "node.json")
	for _, source := range [][]string{{tempFile(t, []byte(log)), "--save", snapshot}, {snapshot}} {
		got := faults(fabricprobe(t, append([]string{"node", "--json", "--from"}, source...)...).Report(t))
		if !slices.Equal(got, []string{"gpu.xid 0000:3b:00.0", "rdma.firmware 0000:18:00.0"}) {
			t.Errorf("%s gives %q", source, got)
		}
	}
	if saved, _ := os.ReadFile(snapshot); bytes.Contains(saved, []byte("nobody's business")) {
		t.Errorf("the snapshot keeps the log:\n%s", saved)
	}
	mustContain(t, fabricprobe(t, "node", "--from", snapshot, "--format", "html").Stdout, "Kernel log", "xid 79", "&lt;b&gt;")
	mustContain(t, fabricprobe(t, "node", "--from", snapshot, "--format", "prometheus").Stdout, `kind="xid",device="0000:3b:00.0",code="79",ended="false"} 1`)
}

func TestExplainTakesAnXid(t *testing.T) {
	for text, want := range map[string]string{
		"79": "off the PCIe bus", "Xid 31": "no reason to drain", "xid149": "If its line says Fatal", "SXid 12020": "fabric down", "xid 999": "catalogue",
		"[ 5.000000] NVRM: Xid (PCI:0000:3b:00): 13, pid=7, Graphics Exception": "Xid 13: an exception",
	} {
		mustContain(t, strings.Join(strings.Fields(harness.Run(t, "explain", text).Stdout), " "), want, "gpu.xid")
	}
}

func TestExplainPutsACommandOnItsOwnLine(t *testing.T) {
	for text, command := range map[string]string{
		"xid 110": "nvidia-smi --gpu-reset && echo 'GPU reset executed: all' > /dev/kmsg",
		"NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory": "ulimit -l unlimited",
	} {
		mustContain(t, harness.Run(t, "explain", text).Stdout, "\n    "+command+"\n")
	}
}

func TestTicketsAboutGPUsAndProviders(t *testing.T) {
	for ticket, rule := range map[string]string{
		"bug-report": "gpu.xid", "xid-119-gsp": "gpu.xid", "container-lost-gpus": "gpu.no-access", "ibgda-driver-option": "gpu.ibgda",
		"provider-abi-mismatch": "rdma.provider", "ucx-built-for-other-verbs": "rdma.provider",
	} {
		files, _ := filepath.Glob(filepath.Join(harness.Captures(t), "tickets", ticket, "*"))
		files = slices.DeleteFunc(files, func(file string) bool { return filepath.Base(file) == "expect.txt" })
		if result := harness.Run(t, append([]string{"why", "--json"}, files...)...); result.Report(t).Cause == nil || result.Report(t).Cause.Rule != rule {
			t.Errorf("%s: want %s\n%s", ticket, rule, result)
		}
	}
	healthy := fabricprobe(t, "node", "--json", "--from", filepath.Join(harness.Captures(t), "smi-topo", "h200-vm.nvidia-smi-q.txt")).Report(t)
	if len(healthy.Findings) > 0 || healthy.Node.GPUs[0].Health == nil {
		t.Errorf("%+v", healthy)
	}
}

func TestIBGDAIsJudgedOnlyWhereTheJobAsksForIt(t *testing.T) {
	n := machine.InfiniBandHGX(1)
	n.File("proc/driver/nvidia/params", "EnableStreamMemOPs: 0\nRegistryDwords: \"\"\n")
	lacking := tempFile(t, n.Tar(t))
	n.File("proc/driver/nvidia/params", "EnableStreamMemOPs: 1\nRegistryDwords: \"RMFoo=0;PeerMappingOverride=1;\"\n")
	for _, c := range []struct {
		source, value string
		want          bool
	}{{lacking, "1", true}, {lacking, "false", false}, {tempFile(t, n.Tar(t)), "1", false}} {
		got := faults(fabricprobe(t, "env", "--json", "--from", c.source, "--launch", "NVSHMEM_IB_ENABLE_IBGDA="+c.value+" torchrun a.py").Report(t))
		if slices.Contains(got, "gpu.ibgda NVSHMEM_IB_ENABLE_IBGDA") != c.want {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}
