package document

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

func (b *builder) health(node *probe.Node) {
	var rows []row
	for i, gpu := range node.GPUs {
		if health := orZero(gpu.GPUState).Health; health != nil {
			rows = append(rows, healthRow(fmt.Sprint("GPU", i), *health))
		}
	}
	b.tableSection("GPUs", "GPU health", Grid, rows)
	// A terminal has those that matter among the findings.
	if b.onPage() {
		b.tableSection("Kernel log", "Kernel log", Grid, lists.Map(node.KernelEvents, kernelEventRow))
	}
}

func healthRow(name string, health probe.GPUHealth) row {
	count := func(n uint64) string { return strconv.FormatUint(n, 10) }
	linkErrors := uint64(0)
	for _, n := range health.NVLinkErrors {
		linkErrors += n
	}
	needs := joinNonEmpty(", ", append([]string{when(health.Recovery != "none", health.Recovery)}, health.Repairs...)...)
	return row{
		left("GPU", name), right("Temp", when(health.Celsius > 0, fmt.Sprint(health.Celsius, " C"))),
		right("Clock", megahertz(health.ClockMHz)),
		right("ECC fixed", known(health.CorrectedErrors, count)).pageOnly(),
		right("ECC failed", toned(when(orZero(health.UncorrectedErrors) > 0, Bad), known(health.UncorrectedErrors, count))),
		right("Remapped", known(health.RemappedRows, strconv.Itoa)),
		right("NVLink errors", when(len(health.NVLinkErrors) > 0, count(linkErrors))),
		left("Slowed by", slowdowns(health.Slowdowns)).cutTo(20), left("Needs", toned(Bad, needs)).cutTo(20),
	}
}

func megahertz(clock int) string { return when(clock > 0, fmt.Sprint(clock, " MHz")) }

func slowdowns(reasons []string) Cell {
	return toned(when(!slices.Equal(reasons, []string{"power-cap"}), Warning), strings.Join(reasons, ", "))
}

func kernelEventRow(e probe.KernelEvent) row {
	return row{
		left("Event", toned(when(e.Ended != "", Faint), e.Kind+when(e.Code != 0, fmt.Sprint(" ", e.Code)))), left("Device", e.Device),
		right("Lines", e.Lines), left("Last", e.Last), left("Ended", e.Ended), left("First line", e.Detail),
	}
}

// transceiver gives the temperature, and the weakest lane that has any light.
func transceiver(readings []probe.OpticalReading) string {
	const dark = 0.001
	heat, weakest := "", math.Inf(1)
	for _, r := range readings {
		if r.What == "temperature" {
			heat = fmt.Sprintf("%.0f C", r.Value)
		} else if r.What == "received light" && r.Value > dark {
			weakest = min(weakest, r.Value)
		}
	}
	return joinNonEmpty(", ", heat, when(!math.IsInf(weakest, 1), fmt.Sprintf("%.1f dBm in", 10*math.Log10(weakest))))
}
