package kmsg

import (
	"strconv"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/kernlog"
)

// messageStarts find a message in a line that has no prefix of the kernel's, or one of no known kind.
var messageStarts = []string{
	"NVRM: ", "nvidia-nvswitch", "SXid (", "DMAR: [DMA", "AMD-Vi: Event logged", "Memory cgroup out of memory: Kill", "Out of memory: Kill",
	"oom-kill:constraint=", "mlx5_core 0", "pcieport 0",
}

func findMessage(line string) string {
	if _, _, _, ok := cutDevice(line); ok {
		return line
	}
	for _, start := range messageStarts {
		if i := strings.Index(line, start); i >= 0 {
			return line[i:]
		}
	}
	return ""
}

// interpret goes by how a message starts, since the rest of one may hold names that any user chooses.
func (h *host) interpret(text string) {
	starts := func(start string) bool { return strings.HasPrefix(text, start) }
	switch {
	case starts("NVRM: "):
		h.messages++
		h.nvidia(text[len("NVRM: "):])
	case starts("nvidia-nvswitch") || starts("SXid ("):
		h.nvswitch(text)
	case starts("Linux version "):
		h.reboot()
		h.log.Booted = h.log.Booted.Later(h.at)
	case starts(resetMark):
		h.gpuReset(strings.TrimSpace(text[len(resetMark):]))
	case starts("DMAR: [DMA "):
		h.record(kernlog.Event{Kind: kernlog.IOMMUFault, Device: parseAddress(between(text, "Request device [", "]")), Detail: text})
	case starts("AMD-Vi: Event logged [IO_PAGE_FAULT"):
		h.record(kernlog.Event{Kind: kernlog.IOMMUFault, Device: parseAddress(between(text, "device=", " ")), Detail: text})
	case starts("oom-kill:"):
		h.inCgroup, h.oomCgroup = strings.Contains(text, "constraint=CONSTRAINT_MEMCG"), clip(between(text, "task_memcg=", ","))
	case starts("Memory cgroup out of memory"), starts("Out of memory"):
		h.inCgroup = starts("Memory cgroup")
		h.oomKill(text)
	case starts("Killed process "): // Before Linux 5.1, this is a line of its own.
		h.oomKill(text)
	default:
		if driver, device, words, ok := cutDevice(text); ok {
			h.device(driver, device, words)
		}
	}
}

// between returns what stands after one mark, up to another or to the end.
func between(text, start, end string) string {
	_, text, _ = strings.Cut(text, start)
	text, _, _ = strings.Cut(text, end)
	return text
}

// leadingNumber reads the digits that a text starts with.
func leadingNumber(text string) (n int, rest string) {
	rest = strings.TrimLeft(text, "0123456789")
	if digits := len(text) - len(rest); digits > 0 {
		n, _ = strconv.Atoi(text[:min(digits, len("1000000000000"))])
	}
	return n, rest
}

// parseAddress also takes the forms of an Xid, which has no function, and of Intel's IOMMU: 0x00:0x02.0.
func parseAddress(text string) pcie.Address {
	text = strings.ReplaceAll(strings.TrimSuffix(strings.TrimPrefix(text, "PCI:"), ":"), "0x", "")
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	address, _ := pcie.ParseAddress(text)
	return pcie.Address(strings.Clone(string(address)))
}

// cutDevice splits "mlx5_core 0000:3b:00.0: words", where an interface's name may follow the address.
func cutDevice(text string) (driver string, device pcie.Address, words string, ok bool) {
	driver, rest, _ := strings.Cut(text, " ")
	word, words, _ := strings.Cut(rest, " ")
	if len(word) < len("0000:00:00.0") || len(word) > len("00000000:00:00.0:") || strings.Count(word, ":") < 2 ||
		!strings.Contains(word, ".") {
		return "", "", "", false
	}
	device = parseAddress(word)
	return driver, device, strings.TrimSpace(words), device != ""
}

// oomKill reads "Killed process 41 (python) total-vm:9kB, anon-rss:8kB, file-rss:0kB, shmem-rss:0kB", from mm/oom_kill.c.
func (h *host) oomKill(text string) {
	_, rest, _ := strings.Cut(text, "Killed process ")
	victim := kernlog.Process{At: h.at, Cgroup: h.oomCgroup}
	if victim.PID, rest = leadingNumber(rest); victim.PID == 0 {
		return
	}
	name, _, _ := strings.Cut(rest, "total-vm:")
	victim.Name = name[strings.Index(name, "(")+1 : max(strings.LastIndex(name, ")"), strings.Index(name, "(")+1)]
	for _, kind := range []string{"anon-rss:", "file-rss:", "shmem-rss:"} {
		kB, _ := leadingNumber(between(rest, kind, "kB"))
		victim.ResidentBytes += int64(kB) << 10
	}
	line := kernlog.Event{Kind: kernlog.OOMKill, Detail: "killed " + victim.String()}
	if h.inCgroup {
		line.Kind = kernlog.CgroupOOMKill
	}
	hit(h.record(line), victim)
}

func (h *host) device(driver string, device pcie.Address, words string) {
	switch {
	case strings.Contains(words, "AMD-Vi: Event logged [IO_PAGE_FAULT"):
		h.record(kernlog.Event{Kind: kernlog.IOMMUFault, Device: device, Detail: words})
	case !h.aer(device, strings.TrimSpace(strings.TrimPrefix(words, "AER:"))):
		h.nic(driver, device, words)
	}
	// Every function is first logged as "pci", and a large node has hundreds of ports.
	if driver != "pci" && (driver != "pcieport" || h.lastAER != nil) {
		remember(&h.drivers, device, driver)
	}
}
