package cuda

import (
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
)

// Health reads a GPU's health as it is at this moment. It is empty where NVML does not say.
func (n *NVML) Health(address string) gpuinfo.Health {
	r, found := n.at(address)
	if !found {
		return gpuinfo.Health{}
	}
	r.readNVLinks()
	r.readHealth()
	return r.gpu.Health
}

// recoveries are in the order of nvmlDeviceGpuRecoveryAction_t.
var recoveries = []gpuinfo.Recovery{
	gpuinfo.NoRecovery, gpuinfo.RecoverReset, gpuinfo.RecoverReboot, "drain-p2p", "drain-and-reset", "imex", "bus-reset",
	gpuinfo.RecoverReboot,
}

func (r *reading) readHealth() {
	if r.gpu.Failure != "" {
		return
	}
	r.readClocks()
	r.readECC()
	r.readRepairs()
	r.readLinkErrors()
	action := field{nvml.FI_DEV_GET_GPU_RECOVERY_ACTION, 0}
	if number, ok := r.fields(action)[action]; ok && number < uint64(len(recoveries)) {
		r.gpu.Health.Recovery = recoveries[number]
	}
}

func (r *reading) readECC() {
	count := func(kind nvml.MemoryErrorType, span nvml.EccCounterType) func() (uint64, nvml.Return) {
		return func() (uint64, nvml.Return) { return r.device.GetTotalEccErrors(kind, span) }
	}
	const symbol = "nvmlDeviceGetTotalEccErrors"
	uncorrected, ok := ask(r, gpuinfo.TopicECC, symbol, count(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC))
	if !ok {
		return
	}
	corrected, _ := try(r, symbol, count(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.VOLATILE_ECC))
	ever, _ := try(r, symbol, count(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.AGGREGATE_ECC))
	r.gpu.Health.ECC = &gpuinfo.ECC{Corrected: corrected, Uncorrected: uncorrected, UncorrectedEver: ever}
}

// readRepairs takes what it can get. Each call is of some generations only, and the one on SRAM needs root.
func (r *reading) readRepairs() {
	health := &r.gpu.Health
	note := func(repair gpuinfo.Repair, holds bool) {
		if holds {
			health.Repairs = append(health.Repairs, repair)
		}
	}
	var pending, failed bool
	rows, remaps := try(r, "nvmlDeviceGetRemappedRows", func() (rows int, result nvml.Return) {
		_, rows, pending, failed, result = r.device.GetRemappedRows()
		return rows, result
	})
	if remaps {
		health.RemappedRows = &rows
		note(gpuinfo.RemapPending, pending)
		note(gpuinfo.RemapFailed, failed)
	} else if state, ok := try(r, "nvmlDeviceGetRetiredPagesPendingStatus", r.device.GetRetiredPagesPendingStatus); ok {
		note(gpuinfo.RetirementPending, state == nvml.FEATURE_ENABLED)
	}
	sram, ok := try(r, "nvmlDeviceGetSramEccErrorStatus", r.device.GetSramEccErrorStatus)
	note(gpuinfo.SRAMThreshold, ok && sram.BThresholdExceeded != 0)
	spares, ok := try(r, "nvmlDeviceGetRepairStatus", r.device.GetRepairStatus)
	note(gpuinfo.SparePending, ok && spares.BChannelRepairPending|spares.BTpcRepairPending != 0)
	flag, ok := try(r, "nvmlDeviceGetUnrepairableMemoryFlag_v1", r.device.GetUnrepairableMemoryFlag_v1)
	note(gpuinfo.Unrepairable, ok && flag.BUnrepairableMemory != 0)
}

var slowdowns = []struct {
	reason gpuinfo.Slowdown
	bit    uint64
	// counter is the field that counts nanoseconds under it, if one does.
	counter int
}{
	{gpuinfo.PowerCap, 0x4, nvml.FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP},
	{gpuinfo.HardwareSlowdown, 0x8, 0},
	{gpuinfo.SoftwareThermal, 0x20, nvml.FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN},
	{gpuinfo.HardwareThermal, 0x40, nvml.FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN},
	{gpuinfo.PowerBrake, 0x80, nvml.FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN},
}

func (r *reading) readClocks() {
	active, ok := try(r, "nvmlDeviceGetCurrentClocksEventReasons", r.device.GetCurrentClocksEventReasons)
	if !ok { // Its name before driver 535.
		active, ok = ask(r, gpuinfo.TopicClocks, "nvmlDeviceGetCurrentClocksThrottleReasons", r.device.GetCurrentClocksThrottleReasons)
	}
	if !ok {
		return
	}
	number := func(symbol string, get func() (uint32, nvml.Return)) int {
		if value, ok := try(r, symbol, get); ok {
			return int(value)
		}
		return 0
	}
	clocks := &gpuinfo.Clocks{
		MHz:     number("nvmlDeviceGetClockInfo", func() (uint32, nvml.Return) { return r.device.GetClockInfo(nvml.CLOCK_SM) }),
		MaxMHz:  number("nvmlDeviceGetMaxClockInfo", func() (uint32, nvml.Return) { return r.device.GetMaxClockInfo(nvml.CLOCK_SM) }),
		Celsius: number("nvmlDeviceGetTemperature", func() (uint32, nvml.Return) { return r.device.GetTemperature(nvml.TEMPERATURE_GPU) }),
		Watts:   number("nvmlDeviceGetEnforcedPowerLimit", r.device.GetEnforcedPowerLimit) / 1000,

		DefaultWatts: number("nvmlDeviceGetPowerManagementDefaultLimit", r.device.GetPowerManagementDefaultLimit) / 1000,
	}
	var counters []field
	for _, s := range slowdowns {
		if active&s.bit != 0 {
			clocks.Reasons = append(clocks.Reasons, s.reason)
		}
		if s.counter != 0 {
			counters = append(counters, field{s.counter, 0})
		}
	}
	totals := r.fields(counters...)
	for _, s := range slowdowns {
		if total, ok := totals[field{s.counter, 0}]; ok {
			if clocks.SlowedFor == nil {
				clocks.SlowedFor = map[gpuinfo.Slowdown]time.Duration{}
			}
			clocks.SlowedFor[s.reason] = time.Duration(total)
		}
	}
	r.gpu.Health.Clocks = clocks
}

// The first three are there up to Hopper, and the rest from Blackwell on.
var linkFields = []int{
	nvml.FI_DEV_NVLINK_ERROR_DL_REPLAY, nvml.FI_DEV_NVLINK_ERROR_DL_RECOVERY, nvml.FI_DEV_NVLINK_ERROR_DL_CRC,
	nvml.FI_DEV_NVLINK_COUNT_RCV_ERRORS, nvml.FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
	nvml.FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, nvml.FI_DEV_NVLINK_COUNT_EFFECTIVE_BER,
}

func (r *reading) readLinkErrors() {
	for _, link := range lists.Filter(r.gpu.NVLinks, func(link gpuinfo.NVLink) bool { return link.Up }) {
		values := r.fields(lists.Map(linkFields, func(id int) field { return field{id, link.Number} })...)
		of := func(id int) uint64 { return values[field{id, link.Number}] }
		errors, ok := gpuinfo.LinkErrors{
			Link: link.Number, Replays: of(nvml.FI_DEV_NVLINK_ERROR_DL_REPLAY), CRC: of(nvml.FI_DEV_NVLINK_ERROR_DL_CRC),
			Recoveries:   of(nvml.FI_DEV_NVLINK_ERROR_DL_RECOVERY) + of(nvml.FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS),
			BadPackets:   of(nvml.FI_DEV_NVLINK_COUNT_RCV_ERRORS) + of(nvml.FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS),
			BitErrorRate: unpackRate(of(nvml.FI_DEV_NVLINK_COUNT_EFFECTIVE_BER)),
		}, len(values) > 0
		if !ok {
			errors, ok = r.olderLinkErrors(link.Number)
		}
		if ok {
			r.gpu.Health.LinkErrors = append(r.gpu.Health.LinkErrors, errors)
		}
	}
}

func (r *reading) olderLinkErrors(link int) (errors gpuinfo.LinkErrors, ok bool) {
	const symbol = "nvmlDeviceGetNvLinkErrorCounter"
	count := func(counter nvml.NvLinkErrorCounter) func() (uint64, nvml.Return) {
		return func() (uint64, nvml.Return) { return r.device.GetNvLinkErrorCounter(link, counter) }
	}
	if errors.Replays, ok = ask(r, gpuinfo.TopicLinkErrors, symbol, count(nvml.NVLINK_ERROR_DL_REPLAY)); ok {
		errors.Link = link
		errors.Recoveries, _ = try(r, symbol, count(nvml.NVLINK_ERROR_DL_RECOVERY))
		errors.CRC, _ = try(r, symbol, count(nvml.NVLINK_ERROR_DL_CRC_FLIT))
	}
	return errors, ok
}

// unpackRate reads a mantissa in bits 8 to 11 and a negative exponent below them. 15e-255 stands for none.
func unpackRate(packed uint64) float64 {
	mantissa, exponent := packed>>8&0xf, packed&0xff
	if exponent == 0xff {
		return 0
	}
	return float64(mantissa) * math.Pow10(-int(exponent))
}
