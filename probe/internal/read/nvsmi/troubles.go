package nvsmi

import (
	"strconv"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/pattern"
	"fabricprobe/pcie"
)

var (
	noHandle = pattern.New(`Unable to determine the device handle for GPU ?` +
		`(?:\d+: )?([[:xdigit:]]{4,8}:[[:xdigit:]:.]{7}): (GPU is lost|Unknown Error)`)
	// The last cell of a GPU's first row is its count of uncorrectable errors since the last reset.
	troubledRow = pattern.New(`\| +(\d+) [^|]*\| +([[:xdigit:]]{4,8}:[[:xdigit:]:.]{7}) [^|]*\| +(ERR!|[1-9]\d*) \|`)
)

// parseTroubles returns the GPUs of which plain nvidia-smi shows a fault.
func parseTroubles(text string) (gpus []gpuinfo.GPU) {
	add := func(address string, gpu gpuinfo.GPU) {
		if parsed, err := pcie.ParseAddress(address); err == nil {
			gpu.Address = string(parsed)
			gpus = append(gpus, gpu)
		}
	}
	for _, m := range noHandle.All(text) {
		add(m.Groups[1], gpuinfo.GPU{Failure: "nvidia-smi says: " + m.Groups[2]})
	}
	for _, m := range troubledRow.All(text) {
		if count, err := strconv.ParseUint(m.Groups[3], 10, 64); err == nil {
			ecc := &gpuinfo.ECC{Uncorrected: count, UncorrectedEver: count}
			add(m.Groups[2], gpuinfo.GPU{Index: m.Int(1), Health: gpuinfo.Health{ECC: ecc}})
		} else {
			add(m.Groups[2], gpuinfo.GPU{Index: m.Int(1), Failure: "nvidia-smi shows ERR! for it"})
		}
	}
	return gpus
}
