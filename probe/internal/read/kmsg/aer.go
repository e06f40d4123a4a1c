package kmsg

import (
	"slices"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/kernlog"
)

// correctedErrors has each name in its short form, and as older kernels spell it.
var correctedErrors = []string{
	"RxErr", "BadTLP", "BadDLLP", "Rollover", "Timeout", "NonFatalErr", "CorrIntErr", "HeaderOF",
	"Receiver Error", "Bad TLP", "Bad DLLP", "RELAY_NUM Rollover", "Replay Timer Timeout", "Advisory Non-Fatal",
	"Corrected Internal Error", "Header Log Overflow",
}

// aer reads the lines of pci/pcie/aer.c, in which Linux 6.8 changed "Corrected" to "Correctable".
func (h *host) aer(device pcie.Address, words string) bool {
	line := kernlog.Event{Kind: kernlog.AERCorrected, Device: device, Detail: words, Fatal: strings.Contains(words, "(Fatal)")}
	if strings.Contains(words, "Uncorrect") {
		line.Kind = kernlog.AERUncorrected
	}
	switch {
	case strings.HasPrefix(words, "PCIe Bus Error: severity="):
		if announced := h.lastAER; announced != nil && announced.Device == device && announced.Kind == line.Kind && h.announced {
			announced.Count--
		}
		h.lastAER, h.announced, h.firmwareAER = h.record(line), false, ""
	case strings.Contains(words, " error received: ") || strings.Contains(words, " error message received from "):
		// The port logs this first, of the device that sent it.
		if line.Device = parseAddress(words[strings.LastIndexByte(words, ' ')+1:]); line.Device != "" {
			h.lastAER, h.announced = h.record(line), true
		}
	case strings.HasPrefix(words, "aer_status: "):
		h.firmwareAER = device
	case strings.HasPrefix(words, "[") && strings.Index(words, "] ") == len("[14"):
		h.nameAER(device, strings.TrimSpace(strings.TrimSuffix(words[len("[14] "):], "(First)")))
	default:
		return false
	}
	return true
}

func (h *host) nameAER(device pcie.Address, name string) {
	const maxErrors = 8
	if h.firmwareAER == device {
		line := kernlog.Event{Kind: kernlog.AERUncorrected, Device: device, Detail: "a PCIe error, by way of the firmware"}
		if slices.Contains(correctedErrors, name) {
			line.Kind = kernlog.AERCorrected
		}
		h.lastAER, h.announced, h.firmwareAER = h.record(line), false, ""
	}
	if last := h.lastAER; last != nil && last.Device == device && len(last.Errors) < maxErrors && !slices.Contains(last.Errors, name) {
		last.Errors = append(last.Errors, clip(name))
	}
}
