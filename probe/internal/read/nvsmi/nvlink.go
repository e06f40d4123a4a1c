package nvsmi

import (
	"fmt"
	"strconv"
	"strings"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe/internal/facts"
)

// parseLinkErrors reads the output of nvidia-smi nvlink --errorcounters, which names each GPU by its number and UUID alone.
func parseLinkErrors(text string) (gpus []gpuinfo.GPU) {
	var gpu gpuinfo.GPU
	flush := func() {
		if len(gpu.Health.LinkErrors) > 0 && len(gpus) < facts.MaxGPUs {
			gpus = append(gpus, gpu)
		}
		gpu = gpuinfo.GPU{}
	}
	for line := range strings.Lines(text) {
		if !strings.Contains(line, "GPU ") && !strings.Contains(line, "Link ") {
			continue
		}
		var number int
		head, rest, _ := strings.Cut(strings.TrimSpace(line), ": ")
		name, value, _ := strings.Cut(rest, ": ")
		if _, err := fmt.Sscanf(head, "GPU %d", &number); err == nil && strings.HasSuffix(name, " (UUID") {
			flush()
			gpu = gpuinfo.GPU{Index: number, Model: strings.TrimSuffix(name, " (UUID"), UUID: strings.TrimSuffix(value, ")")}
		} else if _, err := fmt.Sscanf(head, "Link %d", &number); err == nil {
			addCount(&gpu.Health, number, strings.ToLower(name), value)
		}
	}
	flush()
	return gpus
}

func addCount(health *gpuinfo.Health, link int, name, value string) {
	errors := gpuinfo.LinkErrors{Link: link}
	last := len(health.LinkErrors) - 1
	known := last >= 0 && health.LinkErrors[last].Link == link
	if known {
		errors = health.LinkErrors[last]
	}
	count, _ := strconv.ParseUint(value, 10, 64)
	switch name {
	case "replay errors":
		errors.Replays = count
	case "recovery errors", "total link recovery events":
		errors.Recoveries = count
	case "crc errors", "crc flit errors":
		errors.CRC = count
	case "rx errors", "local link integrity errors":
		errors.BadPackets += count
	case "effective ber":
		if rate, err := strconv.ParseFloat(value, 64); err == nil && 1e-250 < rate && rate <= 1 { // 15e-255 stands for none
			errors.BitErrorRate = rate
		}
	default:
		return
	}
	if known {
		health.LinkErrors[last] = errors
	} else if len(health.LinkErrors) < facts.MaxNVLinks {
		health.LinkErrors = append(health.LinkErrors, errors)
	}
}
