package kmsg

import (
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/kernlog"
)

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
	{driver: "mlx5_core", mark: "pre-initializing state, aborting", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "in initializing state, aborting", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "PCI slot is unavailable", kind: kernlog.NICFirmware},
	{driver: "mlx5_core", mark: "High temperature on sensors", kind: kernlog.NICHot},
	{driver: "mlx5_core", mark: "Health issue observed, High temperature", kind: kernlog.NICHot},
	{driver: "mlx5_core", mark: "insufficient power on the PCIe slot", kind: kernlog.NICPower},
	{driver: "mlx5_core", mark: "Cable plugged", ends: cableKinds, ending: kernlog.Recovered},
	{driver: "mlx5_core", mark: "Cable unplugged", kind: kernlog.Unplugged},
	{driver: "mlx5_core", mark: "Cable error, High Temperature", kind: kernlog.CableHot},
	{driver: "mlx5_core", mark: "Cable error", kind: kernlog.CableError},
	{driver: "mlx4_core", mark: "Internal error detected", kind: kernlog.NICFirmware},
	{driver: "mlx4_core", mark: "mlx4_restart_one was ended, ret=0", ends: []kernlog.Kind{kernlog.NICFirmware}, ending: kernlog.Recovered},
	{driver: "bnxt_en", mark: "FW STALL Detected", kind: kernlog.NICFirmware},
}

// cableState is what the log has said of a port's cable.
type cableState string

const (
	justProbed cableState = "probed"
	cableSeen  cableState = "seen"
)

func (h *host) nic(driver string, device pcie.Address, words string) {
	message, known := lists.Find(nicMessages, func(m nicMessage) bool { return m.driver == driver && strings.Contains(words, m.mark) })
	switch {
	case !known:
	case message.kind == kernlog.Unplugged:
		// A port with no cable says so as its driver starts. In a log that was filtered, only its neighbours show when that was.
		after, timed := h.at.Since(h.lastPlugged)
		sinceProbe, probeTimed := h.at.Since(h.lastProbed)
		atProbe := h.cables[device] == justProbed && (!probeTimed || sinceProbe < time.Minute) ||
			h.cables[device] == "" && timed && after < time.Minute
		if event := h.record(kernlog.Event{Kind: message.kind, Device: device, Detail: words}); event != nil {
			event.AtProbe = atProbe
		}
		remember(&h.cables, device, cableSeen)
	case message.kind != "":
		h.record(kernlog.Event{Kind: message.kind, Device: device, Detail: withoutCaller(words)})
	default:
		h.end(message.ending, func(e *kernlog.Event) bool { return e.Device == device && slices.Contains(message.ends, e.Kind) })
		if message.ending == kernlog.DriverLoaded {
			remember(&h.cables, device, justProbed)
			h.lastProbed = h.at
		} else if slices.Contains(message.ends, kernlog.Unplugged) {
			remember(&h.cables, device, cableSeen)
			h.lastPlugged = h.at
		}
	}
}

// withoutCaller drops mlx5's "poll_health:835:(pid 0): ".
func withoutCaller(words string) string {
	if before, after, found := strings.Cut(words, "): "); found && strings.Contains(before, ":(pid ") {
		return after
	}
	return words
}
