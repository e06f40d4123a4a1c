package kmsg

import (
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/kernlog"
)

// resetMark starts the line that NVSentinel and our own fixes write after a reset, of which the driver logs nothing.
const resetMark = "GPU reset executed:"

// gpuReset takes a GPU's address or UUID, or "all".
func (h *host) gpuReset(name string) {
	device := h.uuids[name]
	if device == "" {
		device = parseAddress(name)
	}
	h.end(kernlog.WasReset, func(e *kernlog.Event) bool { return e.IsOfGPUs() && (name == "all" || e.Device == device) })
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
		h.end(kernlog.DriverLoaded, func(e *kernlog.Event) bool {
			// dmesg never spans two boots, so an uptime that falls is that of another command's output.
			return e.IsOfGPUs() && (!h.at.Clock.IsZero() || h.at.Uptime == 0 || h.at.Uptime >= e.Last.Uptime)
		})
		h.log.Loaded = h.log.Loaded.Later(h.at)
		version, _ := lists.Find(strings.Fields(text), func(word string) bool { return word[0] <= '9' && strings.Contains(word, ".") })
		if h.ending == "" || h.log.NVIDIAVersion == "" {
			h.log.NVIDIAVersion = clip(version)
		}
	case strings.Contains(text, "fallen off the bus"):
		offBus.Device = h.namedGPU
		h.record(offBus)
	case strings.HasPrefix(text, "BAR") && strings.Contains(text, " is 0M @ 0x0 "):
		h.record(kernlog.Event{Kind: kernlog.InitFailed, Device: parseAddress(between(text, "(", ")")), Detail: text})
	case strings.Contains(text, "RmInitAdapter failed"):
		h.record(kernlog.Event{Kind: kernlog.InitFailed, Device: h.namedGPU, Detail: text})
	case strings.HasPrefix(text, "API mismatch: "):
		h.record(kernlog.Event{Kind: kernlog.OtherLibraries, Detail: strings.TrimSuffix(text, ", but")})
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
			h.end(kernlog.WasReset, func(e *kernlog.Event) bool { return e.IsOfGPUs() && e.Device == line.Device })
			return
		}
	}
	h.namedGPU = line.Device
	remember(&h.drivers, line.Device, "nvidia")
	event := h.record(line)
	if hit(event, process); event != nil && line.Action == 0 && len(text) < maxDetail {
		if h.seen == nil || len(h.seen) == maxNamed {
			h.seen = map[string]*kernlog.Event{}
		}
		h.seen["NVRM: Xid ("+text] = event
	}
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
