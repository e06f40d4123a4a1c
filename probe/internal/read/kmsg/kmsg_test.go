package kmsg

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/kernlog"
)

func parse(t *testing.T, text string) *Parser {
	t.Helper()
	var p Parser
	if err := p.Scan(strings.NewReader(text)); err != nil {
		t.Fatal(err)
	}
	return &p
}

// brief returns each event as "KIND CODE DEVICE xLINES", and then whatever else it has.
func brief(log kernlog.Log) string {
	return strings.Join(lists.Map(log.Events, func(e kernlog.Event) string {
		text := fmt.Sprint(e.Kind, " ", e.Code, " ", e.Device, " x", e.Count, " ", e.Ended, " ", strings.Join(e.Errors, ","))
		for _, p := range e.Processes {
			text += fmt.Sprint(" ", p.PID, ":", p.Name, p.Cgroup)
		}
		if e.Fatal {
			text += " fatal"
		}
		return strings.Join(strings.Fields(strings.Replace(text, " 0 ", " ", 1)), " ")
	}), "; ")
}

const xid62 = "NVRM: Xid (PCI:0000:3b:00): 62, pid=41, name=python, 0000(0000)"

func TestEveryPrefixGivesTheSameEvent(t *testing.T) {
	for prefix, want := range map[string]string{
		"":                                      "|",
		"Feb  2 16:24:18 n1 kern.warn kernel: ": "n1|at Feb 2 16:24:18",
		"[ 7613.977841] ":                       "|7614 s after boot",
		"<4>[ 7613.977841][ T1234] ":            "|7614 s after boot",
		"kern  :warn  : [ 7613.977841] ":        "|7614 s after boot",
		"kern  :warn  : 2025-02-02T16:24:18,123456+01:00 ": "|at Feb 2 16:24:18",
		"> [ 7613.977841] ":                    "|7614 s after boot",
		"4,812,7613977841,-,caller=T12;":       "|7614 s after boot",
		"[Sun Feb  2 16:24:18 2025] ":          "|at Feb 2 16:24:18",
		"[So Mär  2 16:24:18 2025] ":           "|",
		"2025-02-02T16:24:18,123456+01:00 ":    "|at Feb 2 16:24:18",
		"n3: [ 7613.977841] ":                  "n3|7614 s after boot",
		"Feb 02 16:24:18 n3 kernel: ":          "n3|at Feb 2 16:24:18",
		"Feb  2 16:24:18.123456 n3 kernel: ":   "n3|at Feb 2 16:24:18",
		"févr. 02 16:24:18 n3 kernel: ":        "n3|",
		"[ 7613.977841] n3 kernel: ":           "n3|7614 s after boot",
		"2025-02-02T16:24:18+0100 n3 kernel: ": "n3|at Feb 2 16:24:18",
		"/var/log/kern.log:Feb  2 16:24:18 n3.example.org kernel: [ 7613.977841] ": "n3|at Feb 2 16:24:18",
	} {
		nodes := parse(t, prefix+xid62+"\r\n").Nodes()
		if len(nodes) != 1 || brief(nodes[0].KernelLog) != "xid 62 0000:3b:00.0 x1 41:python" {
			t.Errorf("%q gives %+v", prefix, nodes)
		} else if got := nodes[0].Name + "|" + nodes[0].KernelLog.Events[0].First.String(); got != want {
			t.Errorf("%q gives %q, want %q", prefix, got, want)
		}
	}
}

func TestMessages(t *testing.T) {
	const nic, port = "mlx5_core 0000:18:00.0: ", "pcieport 0000:00:01.0: "
	for _, c := range [][]string{
		{"NVRM: Xid (0000:03:00): 14, Channel 00000001", "xid 14 0000:03:00.0 x1"},
		{"NVRM: Xid (PCI:0009:01:00 GPU-I:01 GPU-CI:00): 94, pid=7, Contained: SM (0x1). RST: No", "xid 94 0009:01:00.0 x1 7:"},
		{"NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", "xid 79 0000:3b:00.0 x2"},
		{"NVRM: The NVIDIA GPU 0000:18:00.0", "NVRM: (PCI ID: 10de:2330) installed in this system has", "NVRM: fallen off the bus and is not responding to commands.", "xid 79 0000:18:00.0 x1"},
		{"NVRM: Xid (PCI:0000:3b:00): 145, RLW_SRC_TRACK Nonfatal XC0 i0 Link 00", "NVRM: Xid (PCI:0000:3b:00): 145, RLW_REMAP Fatal XC1 i0 Link 00", "xid 145 0000:3b:00.0 x2 fatal"},
		{"NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x26:0x56:1474)", "gpu-init-failed 0000:01:00.0 x1"},
		{"nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up", "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 20034, Severity 1 Engine instance 30", "sxid 20034 0000:05:00.0 x2 fatal"},
		{"nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 10004, Non-fatal, hot", "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 10005, Non-fatal, cool", "sxid 10004 0000:05:00.0 x1 recovered"},

		{nic + "poll_health:835:(pid 0): device's health compromised - reached miss count", nic + "wait_func:1137:(pid 9): CREATE_QP(0x500) timeout. Will cause a leak of a command resource", "nic-firmware 0000:18:00.0 x2"},
		{nic + "synd 0x8: unrecoverable hardware error", nic + "mlx5_health_try_recover:349:(pid 7): health recovery succeeded", "nic-firmware 0000:18:00.0 x1 recovered"},
		{nic + "mlx5_cmd_out_err:838:(pid 4): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2)", ""},
		{nic + "mlx5_pcie_event:301:(pid 8): Detected insufficient power on the PCIe slot (27W).", "nic-power 0000:18:00.0 x1"},
		{nic + "Port module event: module 0, Cable unplugged", nic + "Port module event: module 0, Cable plugged", nic + "Port module event[error]: module 0, Cable error, High Temperature",
			"cable-unplugged 0000:18:00.0 x1 recovered; cable-hot 0000:18:00.0 x1"},
		{"mlx4_core 0000:04:00.0: Internal error detected:", "bnxt_en 0000:05:00.0: QPLIB: FW STALL Detected. cmdq[0xe]=0x3", "nic-firmware 0000:04:00.0 x1; nic-firmware 0000:05:00.0 x1"},

		{port + "AER: Uncorrected (Fatal) error received: 0000:18:00.0", nic + "PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer", nic + "   [14] CmpltTO                (First)", "aer-uncorrected 0000:18:00.0 x1 CmpltTO fatal"},
		{port + "AER: Multiple Correctable error message received from 0000:18:00.0", "aer-corrected 0000:18:00.0 x1"},
		{port + "AER: PCIe Bus Error: severity=Corrected, type=Physical Layer", port + "AER:    [ 0] RxErr", "aer-corrected 0000:00:01.0 x1 RxErr"},
		{nic + "AER: aer_status: 0x00000041, aer_mask: 0x00002000", nic + "   [ 0] RxErr (First)", nic + "   [ 6] BadTLP", "aer-corrected 0000:18:00.0 x1 RxErr,BadTLP"},
		{nic + "aer_status: 0x00004000, aer_mask: 0x00000000", nic + "   [14] CmpltTO", "aer-uncorrected 0000:18:00.0 x1 CmpltTO"},
		{nic + "print_health_info:431:(pid 0): Health issue observed, High temperature, severity(3) ERROR:", "nic-hot 0000:18:00.0 x1"},
		{nic + "print_health_info:423:(pid 0): PCI slot is unavailable", "nic-firmware 0000:18:00.0 x1"},
		{"DMAR: [DMA Write NO_PASID] Request device [0x3b:0x00.0] fault addr 0x1000 [fault reason 0x05] PTE Write access is not set", "iommu-fault 0000:3b:00.0 x1"},
		{"nvidia 0000:41:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x000f address=0xd0139068 flags=0x0020]", "AMD-Vi: Event logged [IO_PAGE_FAULT device=41:00.0 domain=0x000f]", "iommu-fault 0000:41:00.0 x2"},

		{"oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=/job,task_memcg=/job/step,task=a,pid=5,uid=0", "Memory cgroup out of memory: Killed process 5 (a (b)) total-vm:9kB, anon-rss:8kB", "cgroup-oom-kill x1 5:a (b)/job/step"},
		{"Memory cgroup out of memory: Kill process 5 (a) score 999 or sacrifice child", "Killed process 5 (a) total-vm:9kB", "Out of memory: Killed process 6 (b) total-vm:9kB", "cgroup-oom-kill x1 5:a; oom-kill x1 6:b"},

		{xid62, "Linux version 6.8.0", xid62, "xid 62 0000:3b:00.0 x1 rebooted 41:python; xid 62 0000:3b:00.0 x1 41:python"},
		{xid62, "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  550.54.15", "xid 62 0000:3b:00.0 x1 driver-loaded 41:python"},
		{"NVRM: GPU at PCI:0000:3b:00: GPU-12ab", xid62, "GPU reset executed: GPU-12ab", "xid 62 0000:3b:00.0 x1 reset 41:python"},
		{xid62, "GPU reset executed: 0000:3c:00.0", "xid 62 0000:3b:00.0 x1 41:python"},
		{xid62, "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", "xid 62 0000:3b:00.0 x1 reset 41:python"},
		// A user can name a program anything.
		{"a[7]: segfault at 0 ip 1 sp 2 error 4 in " + xid62, ""},
	} {
		lines, want := c[:len(c)-1], c[len(c)-1]
		for _, joint := range []string{"\n", " "} {
			if got := brief(parse(t, "[  100.000000] "+strings.Join(lines, joint+"[  101.000000] ")).Log()); got != want {
				t.Errorf("%q, joined by %q, give %q, want %q", lines, joint, got, want)
			}
		}
	}
}

func TestOnlyThisBootsLinesAreCurrent(t *testing.T) {
	const old, other = "Jan  1 10:00:00 n3 kernel: [ 900.000000] " + xid62 + "\n", "[ 5.000000] NVRM: Xid (PCI:0000:3b:00): 79, gone\n"
	for text, want := range map[string]string{
		old + "Jan  2 10:00:00 n3 kernel: [ 3.000000] usb 1-1: new device\n": "rebooted",
		old + "-- Boot 4f1c --\n":                                                                              "rebooted",
		old + "Jan  2 10:00:00 n3 gpud[7]: saw Linux version 6\n":                                              "",
		"  /var/log/kern.log:\n" + old + "dmesg:\n" + other:                                                    "older-log,",
		"  /var/log/kern.log:\n" + old + "journalctl -b -0:\n" + old + "dmesg:\n" + old:                        "",
		"journalctl -b -0:\n" + other + "journalctl -b -1:\n[ 1.000000] NVRM: loading NVIDIA UNIX 1.2\n" + old: ",rebooted",
	} {
		events := parse(t, text).Log().Events
		if got := strings.Join(lists.Map(events, func(e kernlog.Event) string { return string(e.Ended) }), ","); got != want || events[0].Count != 1 {
			t.Errorf("got %+v, want %q, of\n%s", events, want, text)
		}
	}
}

func TestOtherTextIsNoKernelLog(t *testing.T) {
	for _, line := range []string{
		"[1700000101.104233] [dove1:40219:0] UCX ERROR x\n", "[2025-03-01 10:20:30] step 5\n", "Jan  2 10:00:00 n3 sshd[7]: " + xid62 + "\n",
		"[Sun Feb  2 16:24:18 2025]<stdout>: step 5\n", "3b:00.0 3D controller: NVIDIA\n",
	} {
		if nodes := parse(t, strings.Repeat(line, 5)).Nodes(); len(nodes) > 0 {
			t.Errorf("%q gives %+v", line, nodes[0].KernelLog)
		}
	}
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	var p Parser
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	flood := func(from, to int) {
		for i := from; i < to; i++ {
			p.Line(fmt.Appendf(nil, "[ 9.000000] NVRM: Xid (PCI:0000:3b:00): 31, pid=%d, name=a, fault at %[1]x", i), i)
			p.Line(fmt.Appendf(nil, "[ 9.000000] DMAR: [DMA Read] Request device [%04x:01:00.0] fault", i), i)
		}
	}
	flood(1, 1000)
	before := heap()
	flood(1000, 30_000)
	p.Line([]byte(xid62), 0)
	if grown := int64(heap() - before); grown > 256<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	log := p.Log()
	if last := log.Events[len(log.Events)-1]; len(log.Events) != kernlog.MaxEvents || last.Code != 62 || log.Dropped == 0 {
		t.Errorf("of %d events, the last is %+v", len(log.Events), last)
	}
}

func TestReadingWhatTheSyslogCallGives(t *testing.T) {
	now := time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	for prefix, when := range map[string]time.Time{"<4>[   60.000000] ": now.Add(-time.Minute), "<4>[   60.000000][  T41] ": now.Add(-time.Minute), "<4>": {}} {
		log := parseSyslog(prefix+"usb 1-1: <none>\n"+prefix+xid62+"\n", now, 2*time.Minute)
		if brief(log) != "xid 62 0000:3b:00.0 x1 41:python" || !log.Read || !log.Events[0].Last.Clock.Equal(when) {
			t.Errorf("%q gives %+v", prefix, log)
		}
	}
}

func TestReadingADevice(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kmsg")
	if err := os.WriteFile(path, []byte("4,1,2000000,-;"+xid62+"\n SUBSYSTEM=pci\n NVRM: Xid (PCI:0000:3b:00): 79, no record\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if log := ReadDevice(t.Context(), path); brief(log) != "xid 62 0000:3b:00.0 x1 41:python" || log.Age == 0 || log.Events[0].Last.Uptime != 2*time.Second {
		t.Errorf("%+v", log)
	}
	for _, path := range []string{path + ".absent", os.DevNull} {
		if log := ReadDevice(t.Context(), path); log.Read || log.Unread == "" {
			t.Errorf("%s gives %+v", path, log)
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add("[ 1.000000] " + xid62 + "\nKilled process 1 (\nx 0000:00:00.0: [14] \nJan  1 10:00:00 a kernel: SXid (): 1")
	f.Fuzz(func(t *testing.T, text string) {
		for _, node := range parse(t, text).Nodes() {
			node.Incidents()
			if slices.ContainsFunc(node.KernelLog.Events, func(e kernlog.Event) bool { return len(e.Detail) > maxDetail || e.Count < 1 }) {
				t.Errorf("%+v", node.KernelLog)
			}
		}
	})
}

func TestAPortThatNeverHadACableIsToldFromOneThatLostIt(t *testing.T) {
	line := func(clock, port, words string) string {
		return "[Sun Feb  2 " + clock + " 2025] mlx5_core 0000:18:00." + port + ": " + words + "\n"
	}
	unplugged := line("16:00:01", "1", "Cable unplugged")
	for before, want := range map[string]bool{
		line("16:00:00", "1", "firmware version: 28.1"): true, line("16:00:00", "0", "Cable plugged"): true,
		line("09:00:00", "1", "firmware version: 28.1"): false, line("16:00:00", "1", "Cable plugged"): false, "": false,
	} {
		if got := parse(t, before+unplugged).Log().Events[0]; got.AtBoot() != want {
			t.Errorf("after %q: %+v", before, got)
		}
	}
}

func TestARepeatedLineMakesNoGarbage(t *testing.T) {
	for _, stamp := range []string{"[ 9.000000] ", "[Sun Feb  2 16:24:18 2025] "} {
		var p Parser
		line := []byte(stamp + xid62)
		if garbage := testing.AllocsPerRun(99, func() { p.Line(line, 1) }); garbage > 0 || p.Log().Events[0].Count != 100 {
			t.Errorf("%q: %v allocations, and %+v", stamp, garbage, p.Log())
		}
	}
}
