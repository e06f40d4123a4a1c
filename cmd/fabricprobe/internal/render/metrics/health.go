package metrics

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/probe"
)

func addHealth(s *set, r *probe.Report) {
	if r.Node == nil {
		return
	}
	for _, gpu := range r.Node.GPUs {
		if gpu.GPUState != nil && gpu.Health != nil {
			addGPUHealth(s, with("gpu", gpu.PCI), gpu.Health)
		}
	}
	for _, p := range r.Node.Ports {
		addEthernet(s, with(port(p.Device, p.Port)...), p)
	}
	for _, e := range r.Node.KernelEvents {
		l := with("kind", e.Kind, "device", e.Device, "code", fmt.Sprint(e.Code), "ended", fmt.Sprint(e.Ended != ""))
		s.put(gauge{"kernel_event_lines", "Lines of the kernel log that tell of an event. Old lines leave the log."}, l, float64(e.Lines))
	}
}

func addEthernet(s *set, l labels, p probe.Port) {
	if p.QoS != "" || p.FEC != "" {
		s.put(gauge{"port_qos_info", "A RoCE port's QoS settings and FEC mode. Always 1."}, l.and("qos", p.QoS, "fec", p.FEC), 1)
	}
	for _, reading := range p.Optics {
		if direction, isLight := strings.CutSuffix(reading.What, " light"); isLight {
			s.put(gauge{"port_light_watts", "The light on one lane of a port's transceiver."},
				l.and("direction", direction, "lane", fmt.Sprint(reading.Lane)), reading.Value/1000)
		} else {
			s.put(gauge{"port_temperature_celsius", "The temperature of a port's transceiver."}, l, reading.Value)
		}
	}
}

func addGPUHealth(s *set, l labels, health *probe.GPUHealth) {
	for i, count := range []*uint64{health.CorrectedErrors, health.UncorrectedErrors} {
		if kind := []string{"corrected", "uncorrected"}[i]; count != nil {
			s.put(gauge{"gpu_ecc_errors", "A GPU's memory errors since its last reset."}, l.and("kind", kind), float64(*count))
		}
	}
	if health.RemappedRows != nil {
		s.put(gauge{"gpu_remapped_rows", "Rows of a GPU's memory that spares have replaced."}, l, float64(*health.RemappedRows))
	}
	for _, repair := range health.Repairs {
		s.put(gauge{"gpu_repair", "1 for a repair of a GPU's memory that is pending or has failed."}, l.and("repair", repair), 1)
	}
	for _, reason := range health.Slowdowns {
		s.put(gauge{"gpu_slowdown", "1 for a reason that holds a GPU's clocks down."}, l.and("reason", reason), 1)
	}
	for _, reason := range slices.Sorted(maps.Keys(health.SlowedSeconds)) {
		s.put(gauge{"gpu_slowed_seconds", "A GPU's total time at lowered clocks."}, l.and("reason", reason), health.SlowedSeconds[reason])
	}
	if health.Celsius > 0 {
		s.put(gauge{"gpu_temperature_celsius", "A GPU's temperature."}, l, float64(health.Celsius))
	}
	if health.Recovery != "" {
		s.flag(gauge{"gpu_needs_recovery", "Whether the driver asks for a reset, a reboot or the like."}, l, health.Recovery != "none")
	}
	for _, name := range slices.Sorted(maps.Keys(health.NVLinkErrors)) {
		s.put(gauge{"gpu_nvlink_errors", "The total of an error counter over a GPU's NVLinks."},
			l.and("counter", name), float64(health.NVLinkErrors[name]))
	}
}

func addCompute(s *set, r *probe.Report) {
	for _, test := range r.Compute {
		l := with("gpu", test.GPU)
		if test.Status != probe.CopySkipped {
			s.flag(gauge{"gpu_compute_ok", "Whether a GPU gave the known answers, as fast as its like."}, l, test.Status == probe.CopyOK)
		}
		flops := gauge{"gpu_compute_flops", "The rate of the test's own kernel, in operations a second."}
		if test.ScalarGflops > 0 {
			s.put(flops, l.and("unit", "scalar"), test.ScalarGflops*1e9)
			s.rate(gauge{"gpu_memory_bytes_per_second", "The rate at which a GPU read its own memory."}, l, &test.MemoryGbps)
		}
		if test.TensorGflops > 0 {
			s.put(flops, l.and("unit", "tensor"), test.TensorGflops*1e9)
		}
	}
}
