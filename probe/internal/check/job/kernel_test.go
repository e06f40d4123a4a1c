package jobcheck_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/test/joblogs"
)

// journal returns a line of the third node's. In these jobs rank R is process 1000+R, and its GPU is on bus 0x10 or 0x11. The watchdogs fire at 10:30:30.
func journal(clock, message string) string {
	return "Mar 01 " + clock + " n3 kernel: " + message + "\n"
}

func TestAnXidIsTheCauseOfTheRankThatItEnded(t *testing.T) {
	const offBus, gpu = "NVRM: Xid (PCI:0000:11:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", ",0000:11:00.0"
	hung := eight.Start() + eight.Each(joblogs.Timeout, 5)
	failed := hung + joblogs.Raise(5, "RuntimeError: CUDA error: unspecified launch failure")
	want(t, hung+journal("10:20:29", offBus), "fail gpu.xid rank 5"+gpu, "shown n3", "Xid 79", "7 other ranks follow")
	want(t, failed+journal("10:20:29", offBus)+"-- Reboot --\n", "fail gpu.xid rank 5"+gpu, "shown n3", "earlier boot")
	want(t, hung+"[ 900.000000] "+offBus+"\n", "fail gpu.xid rank 5"+gpu, "likely n3")
	want(t, hung+"[ 900.000000] NVRM: Xid (PCI:0000:11:00): 119, pid=1005, name=python, Timeout\n", "fail gpu.xid rank 5"+gpu, "shown n3")

	// Without NCCL_DEBUG, nothing says which GPU a rank has.
	want(t, joblogs.Raise(5, "RuntimeError: CUDA error: unspecified launch failure")+journal("10:20:29", offBus), "fail gpu.xid rank 5"+gpu, "likely n3")
}

func TestAnApplicationsXidDrainsNoNode(t *testing.T) {
	log := eight.Start() + eight.Each(joblogs.Timeout, 5) + joblogs.Raise(5, "RuntimeError: CUDA error: an illegal memory access was encountered")
	want(t, log+journal("10:20:29", "NVRM: Xid (PCI:0000:11:00): 31, pid=1005, name=python, MMU Fault"),
		"fail gpu.xid rank 5,0000:11:00.0", "shown n3", "application's", "!rain the")
}

func TestAnXidOfSomethingElseIsNotTheCause(t *testing.T) {
	hung := eight.Start() + eight.Each(joblogs.Timeout, 5)
	raised := hung + joblogs.Raise(5, "KeyError: 'label'")
	for name, c := range map[string]struct{ log, cause string }{
		"another job's":          {hung + journal("10:20:29", "NVRM: Xid (PCI:0000:11:00): 31, pid=77, name=a, MMU Fault"), "job.rank-missing"},
		"a GPU that it lacks":    {hung + journal("10:20:29", "NVRM: Xid (PCI:0000:99:00): 79, gone"), "job.rank-missing"},
		"long before a reboot":   {hung + journal("03:50:00", "NVRM: Xid (PCI:0000:11:00): 79, gone") + "-- Reboot --\n", "job.rank-missing"},
		"on another day":         {hung + "Feb 01 10:20:29 n3 kernel: NVRM: Xid (PCI:0000:11:00): 79, gone\n-- Reboot --\n", "job.rank-missing"},
		"a pid used again":       {hung + "Feb 01 10:20:29 n3 kernel: Out of memory: Killed process 1004 (java) total-vm:9kB\n", "job.rank-missing"},
		"as a rank gives up":     {hung + journal("10:30:31", "NVRM: Xid (PCI:0000:10:00): 43, pid=1004, name=a"), "job.rank-missing"},
		"beside a wrong setting": {eight.Start() + eight.Warn(5, "Error: network a not found") + "[ 9.000000] NVRM: Xid (PCI:0000:11:00): 62, halt\n", "env.bad-value"},
		"a peer's echo":          {raised + journal("10:20:29", "NVRM: Xid (PCI:0000:10:00): 31, pid=1004, name=a, MMU Fault"), "job.rank-failed"},
		"beside a KeyError":      {raised + "[ 900.000000] NVRM: Xid (PCI:0000:11:00): 62, halt\n", "job.rank-failed"},
		"another job's kill":     {raised + journal("10:20:29", "Out of memory: Killed process 77 (a) total-vm:9kB"), "job.rank-failed"},
	} {
		if cause := judge(t, c.log).Cause; cause.Rule != c.cause || *cause.Rank != 5 {
			t.Errorf("%s: %+v", name, cause)
		}
	}
}

func TestAnOOMKillIsTheCauseOfTheRankThatItEnded(t *testing.T) {
	hung := eight.Start() + eight.Each(joblogs.Timeout, 5)
	kill := func(pid string) string {
		return journal("10:20:29", "Memory cgroup out of memory: Killed process "+pid+" (python) total-vm:9kB, anon-rss:8388608kB")
	}
	want(t, hung+kill("1005"), "fail host.oom-kill rank 5,pid 1005", "shown n3", "8 GiB", "--mem")
	want(t, hung+strings.Replace(kill("1005"), "10:20:29", "03:50:00", 1), "fail host.oom-kill rank 5,pid 1005", "likely n3")
	want(t, hung+kill("88")+joblogs.Raise(5, "RuntimeError: DataLoader worker (pid 88) is killed by signal: Killed."), "fail host.oom-kill rank 5,pid 88", "shown n3")
	want(t, eight.Start()+"srun: error: n3: task 5: Killed\n"+kill("912345"), "fail host.oom-kill rank 5,pid 912345", "likely n3")
}

func TestDeadFirmwareIsTheCauseOfFailedConnections(t *testing.T) {
	log := four.Start() + four.Unreached(1, 2) + four.Unreached(2, 3)
	want(t, log+journal("10:20:10", "mlx5_core 0000:18:00.0: device's health compromised"), "fail rdma.firmware 0000:18:00.0", "likely n3")
	if cause := judge(t, log+"Mar 01 10:20:10 n2 kernel: mlx5_core 0000:18:00.0: Cable unplugged\n").Cause; cause.Host != "n3" {
		t.Errorf("an end that the failures do not share is blamed: %+v", cause)
	}
}

func TestABugReportsOldXidIsStillNamed(t *testing.T) {
	report := "Start of NVIDIA bug report log file.\njournalctl -b -1:\n" + journal("10:20:29", "NVRM: Xid (PCI:0000:11:00): 79, gone") + "dmesg:\n"
	if cause := judge(t, report).Cause; cause == nil || cause.Rule != "gpu.xid" || !strings.Contains(cause.Summary, "In the past") {
		t.Errorf("%+v", cause)
	}
}

func TestWhatIsHistoryGoesByTheClockAndNotByTheOrderOfLines(t *testing.T) {
	const xid, load = "NVRM: Xid (PCI:0000:11:00): 79, gone", "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  535.104.05"
	for log, over := range map[string]bool{
		journal("10:00:00", xid) + journal("11:00:00", load):                   true,
		journal("11:00:00", load) + journal("10:00:00", xid):                   true,
		journal("11:00:00", "Linux version 6") + journal("10:00:00", xid):      true,
		journal("11:00:00", xid) + journal("10:00:00", load):                   false,
		"[ 5000.000001] " + xid + "\n[    9.000001] " + load + "\n":            false,
		"Dec 30 10:00:00 n3 kernel: " + xid + "\n" + journal("11:00:00", load): true,
	} {
		if cause := judge(t, log).Cause; strings.Contains(cause.Summary, "In the past") != over {
			t.Errorf("%s gives %+v", log, cause)
		}
	}
}

func TestFaultsInPastedOutputOfOtherForms(t *testing.T) {
	const row = "| NVIDIA-SMI 560.35 Driver Version: 560.35 | Volatile Uncorr. ECC |\n|   1  NVIDIA A100  On  |   00000000:A1:00.0 Off |   %s |\n"
	const remapped, nic = "Remapped Rows\n Pending : No\n Remapping Failure Occurred : %s\n--\n", "[ 900.000000] mlx5_core 0000:18:00.0: "
	for text, rule := range map[string]string{
		fmt.Sprintf(row, "0"): "", fmt.Sprintf(row, "7"): "gpu.memory-errors", fmt.Sprintf(row, "ERR!"): "gpu.missing",
		fmt.Sprintf(remapped+remapped, "Yes", "No"):                                         "gpu.memory-errors",
		"Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error\n":        "gpu.missing",
		"[ 8.000001] NVRM: BAR1 is 0M @ 0x0 (PCI:0000:3b:00.0)\n":                           "gpu.missing",
		nic + "Firmware over 120000 MS in pre-initializing state, aborting\n":               "rdma.firmware",
		nic + "Cable unplugged\n" + nic + "Cable plugged\n":                                 "",
		strings.Repeat(nic+"Cable unplugged\n"+nic+"Cable plugged\n", 5):                    "rdma.cable",
		"[Mar 4 10:13] bnxt_en 0000:41:00.0 bnxt_re0: __wait_for_resp: FW STALL Detected\n": "rdma.firmware",
	} {
		if cause := judge(t, text).Cause; cause == nil && rule != "" || cause != nil && cause.Rule != rule {
			t.Errorf("%s gives %+v, want %q", text, cause, rule)
		}
	}
}
