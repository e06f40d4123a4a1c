package kmsg

import (
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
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

// resetMark starts the line that NVSentinel and our own fixes write after a reset, of which the driver logs nothing.
const resetMark = "GPU reset executed:"

func isOfGPUs(e *kernlog.Event) bool {
	return e.Kind == kernlog.Xid || e.Kind == kernlog.SXid || e.Kind == kernlog.InitFailed
}

// gpuReset takes a GPU's address or UUID, or "all".
func (h *host) gpuReset(name string) {
	device := h.uuids[name]
	if device == "" {
		device = parseAddress(name)
	}
	h.end(kernlog.WasReset, func(e *kernlog.Event) bool { return isOfGPUs(e) && (name == "all" || e.Device == device) })
}

// The shapes of NVIDIA's lines are from its open kernel modules (kernel_rc.c, nv.c), and from public logs of drivers 340 to 580.
func (h *host) nvidia(text string) {
	offBus := kernlog.Event{Kind: kernlog.Xid, Code: kernlog.XidOffBus, Detail: "the GPU has fallen off the bus"}
	if rest, found := strings.CutPrefix(text, "Xid ("); found {
		h.xid(rest)
		return
	}
	for _, start := range []string{"GPU at ", "GPU ", "The NVIDIA GPU "} {
		if rest, found := strings.CutPrefix(text, start); found {
			word := rest[:len(rest)-len(strings.TrimLeft(rest, "PI0123456789abcdefABCDEF:."))]
			if device := parseAddress(word); device != "" {
				h.namedGPU = device
				remember(&h.drivers, device, "nvidia")
			}
			break
		}
	}
	switch {
	case strings.HasPrefix(text, "loading NVIDIA"):
		h.end(kernlog.DriverLoaded, isOfGPUs)
		version, _ := lists.Find(strings.Fields(text), func(word string) bool { return word[0] <= '9' && strings.Contains(word, ".") })
		if h.ending == "" || h.log.NVIDIAVersion == "" {
			h.log.NVIDIAVersion = clip(version)
		}
	case strings.Contains(text, "fallen off the bus"):
		offBus.Device = h.namedGPU
		h.record(offBus)
	case strings.Contains(text, "RmInitAdapter failed"):
		h.record(kernlog.Event{Kind: kernlog.InitFailed, Device: h.namedGPU, Detail: text})
	case strings.HasPrefix(text, "GPU at ") && strings.Contains(text, ": GPU-"):
		remember(&h.uuids, "GPU-"+between(text, ": GPU-", " "), h.namedGPU)
	}
}

// xid reads "PCI:0000:3d:00 GPU-I:01): 119, pid=48211, name=python3, words", of which the process is optional.
func (h *host) xid(text string) {
	place, rest, _ := strings.Cut(text, "): ")
	place, _, _ = strings.Cut(place, " ")
	line := kernlog.Event{Kind: kernlog.Xid, Device: parseAddress(place)}
	if line.Code, rest = leadingNumber(rest); line.Code == 0 || line.Device == "" {
		return
	}
	process := kernlog.Process{At: h.at}
	if after, found := strings.CutPrefix(rest, ", pid="); found {
		process.PID, _ = leadingNumber(strings.TrimPrefix(after, "'"))
		_, rest, _ = strings.Cut(after, ",")
		if after, found := strings.CutPrefix(rest, " name="); found {
			process.Name, rest, _ = strings.Cut(after, ",")
		}
	}
	line.Detail, line.Fatal = strings.TrimLeft(rest, ", "), strings.Contains(rest, " Fatal")
	if line.Code == kernlog.XidRecovery {
		if line.Action, _ = leadingNumber(between(rest, " to 0x", " ")); line.Action == 0 {
			h.end(kernlog.WasReset, func(e *kernlog.Event) bool { return isOfGPUs(e) && e.Device == line.Device })
			return
		}
	}
	h.namedGPU = line.Device
	remember(&h.drivers, line.Device, "nvidia")
	hit(h.record(line), process)
}

func (h *host) nvswitch(text string) {
	_, rest, _ := strings.Cut(text, "SXid (")
	place, rest, _ := strings.Cut(rest, "): ")
	line := kernlog.Event{Kind: kernlog.SXid, Device: parseAddress(place)}
	line.Code, rest = leadingNumber(rest)
	line.Detail, line.Fatal = strings.TrimLeft(rest, ", "), strings.HasPrefix(rest, ", Fatal")
	if line.Code == kernlog.SXidCooled {
		h.end(kernlog.Recovered, func(e *kernlog.Event) bool { return e.Device == line.Device && e.Code == kernlog.SXidOverheated })
	} else if line.Code != 0 {
		h.record(line)
	}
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

// nicMessage is what a NIC's driver logs. It is an event, or else the end of some.
type nicMessage struct {
	driver, mark string
	kind         kernlog.Kind
	ends         []kernlog.Kind
	ending       kernlog.Ending
}

var cableKinds = []kernlog.Kind{kernlog.Unplugged, kernlog.CableError, kernlog.CableHot}

// nicMessages are from Linux: mlx5's health.c, cmd.c, events.c and main.c, mlx4's catas.c, and bnxt_re's qplib_rcfw.c. The
// first match counts.
var nicMessages = []nicMessage{
	{driver: "mlx5_core", mark: "health recovery succeeded", ends: []kernlog.Kind{kernlog.NICFirmware}, ending: kernlog.Recovered},
	{driver: "mlx5_core", mark: "firmware version: ", ends: append(cableKinds, kernlog.NICFirmware), ending: kernlog.DriverLoaded},
	{driver: "mlx5_core", mark: "health compromised", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "unrecoverable hardware error", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "leak of a command resource", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "Fatal error ", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "health recovery failed", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "High temperature on sensors", kind: kernlog.NICHot},
	{driver: "mlx5_core", mark: "insufficient power on the PCIe slot", kind: kernlog.NICPower},
	{driver: "mlx5_core", mark: "Cable plugged", ends: cableKinds, ending: kernlog.Recovered},
	{driver: "mlx5_core", mark: "Cable unplugged", kind: kernlog.Unplugged},
	{driver: "mlx5_core", mark: "Cable error, High Temperature", kind: kernlog.CableHot},
	{driver: "mlx5_core", mark: "Cable error", kind: kernlog.CableError},
	{driver: "mlx4_core", mark: "Internal error detected", kind: kernlog.NICFirmware},
	{driver: "mlx4_core", mark: "mlx4_restart_one was ended, ret=0", ends: []kernlog.Kind{kernlog.NICFirmware}, ending: kernlog.Recovered},
	{driver: "bnxt_en", mark: "FW STALL Detected", kind: kernlog.NICFirmware},
}

func (h *host) device(driver string, device pcie.Address, words string) {
	switch {
	case strings.Contains(words, "AMD-Vi: Event logged [IO_PAGE_FAULT"):
		h.record(kernlog.Event{Kind: kernlog.IOMMUFault, Device: device, Detail: words})
	case !h.aer(device, strings.TrimSpace(strings.TrimPrefix(words, "AER:"))):
		i := slices.IndexFunc(nicMessages, func(m nicMessage) bool { return m.driver == driver && strings.Contains(words, m.mark) })
		if i >= 0 && nicMessages[i].kind != "" {
			h.record(kernlog.Event{Kind: nicMessages[i].kind, Device: device, Detail: withoutCaller(words)})
		} else if i >= 0 {
			h.end(nicMessages[i].ending, func(e *kernlog.Event) bool {
				return e.Device == device && slices.Contains(nicMessages[i].ends, e.Kind)
			})
		}
	}
	// Every function is first logged as "pci", and a large node has hundreds of ports.
	if driver != "pci" && (driver != "pcieport" || h.lastAER != nil) {
		remember(&h.drivers, device, driver)
	}
}

// withoutCaller drops mlx5's "poll_health:835:(pid 0): ".
func withoutCaller(words string) string {
	if before, after, found := strings.Cut(words, "): "); found && strings.Contains(before, ":(pid ") {
		return after
	}
	return words
}

// aer reads the lines of pci/pcie/aer.c, in which Linux 6.8 changed "Corrected" to "Correctable".
func (h *host) aer(device pcie.Address, words string) bool {
	const maxErrors = 8
	line := kernlog.Event{Kind: kernlog.AERCorrected, Device: device, Detail: words, Fatal: strings.Contains(words, "(Fatal)")}
	if strings.Contains(words, "Uncorrect") {
		line.Kind = kernlog.AERUncorrected
	}
	switch {
	case strings.HasPrefix(words, "PCIe Bus Error: severity="):
		if announced := h.lastAER; announced != nil && announced.Device == device && announced.Kind == line.Kind && h.announced {
			announced.Count--
		}
		h.lastAER, h.announced = h.record(line), false
	case strings.Contains(words, " error received: ") || strings.Contains(words, " error message received from "):
		// The port logs this first, of the device that sent it.
		if line.Device = parseAddress(words[strings.LastIndexByte(words, ' ')+1:]); line.Device != "" {
			h.lastAER, h.announced = h.record(line), true
		}
	case strings.HasPrefix(words, "[") && strings.Index(words, "] ") == len("[14") && h.lastAER != nil && h.lastAER.Device == device:
		name := strings.TrimSpace(strings.TrimSuffix(words[len("[14] "):], "(First)"))
		if errors := &h.lastAER.Errors; len(*errors) < maxErrors && !slices.Contains(*errors, name) {
			*errors = append(*errors, clip(name))
		}
	default:
		return false
	}
	return true
}
