package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxa100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxh100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"
	"github.com/google/go-cmp/cmp"

	"fabricprobe/cuda/gpuinfo"
)

func answer[T any](value T) func() (T, nvml.Return) {
	return func() (T, nvml.Return) { return value, nvml.SUCCESS }
}

func refuse[T any](result nvml.Return) func() (T, nvml.Return) {
	return func() (none T, _ nvml.Return) { return none, result }
}

func pciOf(index int) (pci nvml.PciInfo) {
	pci.Domain, pci.Bus = 0x10000, uint32(0x18+index)
	for i, c := range fmt.Sprintf("%08X:%02X:00.4", pci.Domain, pci.Bus) {
		pci.BusId[i] = int8(c)
	}
	return pci
}

// machine is one of go-nvml's mock servers, with the parts that it leaves unset.
type machine struct {
	*server.Server
	gpus []*server.Device
	// lacks holds the symbols that the library does not have. A mock panics on a call that it does not expect.
	lacks []string
}

func newMachine(s *server.Server, links int) *machine {
	// The versioned form of the fabric call cannot be mocked. The stand-in library has it.
	m := &machine{Server: s, lacks: []string{
		"nvmlDeviceGetGpuFabricInfoV", "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetRemappedRows", "nvmlDeviceGetRetiredPagesPendingStatus",
		"nvmlDeviceGetSramEccErrorStatus", "nvmlDeviceGetRepairStatus", "nvmlDeviceGetUnrepairableMemoryFlag_v1", "nvmlDeviceGetClockInfo",
		"nvmlDeviceGetMaxClockInfo", "nvmlDeviceGetTemperature", "nvmlDeviceGetEnforcedPowerLimit", "nvmlDeviceGetPowerManagementDefaultLimit",
	}}
	s.LookupSymbolFunc = func(symbol string) error {
		if slices.Contains(m.lacks, symbol) {
			return errors.New("undefined symbol")
		}
		return nil
	}
	for i, device := range s.Devices {
		gpu := device.(*server.Device)
		m.gpus = append(m.gpus, gpu)
		gpu.GetPciInfoFunc, gpu.GetVbiosVersionFunc = answer(pciOf(i)), answer("96.00.74.00.01")
		gpu.GetMemoryInfo_v2Func = answer(nvml.Memory_v2{Total: 80 << 30, Reserved: 500 << 20, Used: 1 << 20})
		gpu.GetBAR1MemoryInfoFunc = answer(nvml.BAR1Memory{Bar1Total: 128 << 30, Bar1Used: 2 << 20})
		gpu.GetCurrPcieLinkGenerationFunc, gpu.GetMaxPcieLinkGenerationFunc = answer(1), answer(5)
		gpu.GetCurrPcieLinkWidthFunc, gpu.GetMaxPcieLinkWidthFunc, gpu.GetPcieReplayCounterFunc = answer(8), answer(16), answer(0)
		gpu.GetVirtualizationModeFunc, gpu.GetComputeModeFunc = answer(nvml.GPU_VIRTUALIZATION_MODE_NONE), answer(nvml.COMPUTEMODE_DEFAULT)
		gpu.GetComputeRunningProcessesFunc = answer[[]nvml.ProcessInfo](nil)
		gpu.GetGpuFabricInfoFunc = answer(nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_COMPLETED})
		gpu.GetNvLinkStateFunc = func(link int) (nvml.EnableState, nvml.Return) {
			if link >= links {
				return 0, nvml.ERROR_INVALID_ARGUMENT
			}
			return nvml.FEATURE_ENABLED, nvml.SUCCESS
		}
		gpu.GetNvLinkRemoteDeviceTypeFunc = func(int) (nvml.IntNvLinkDeviceType, nvml.Return) {
			return nvml.NVLINK_DEVICE_TYPE_SWITCH, nvml.SUCCESS
		}
		gpu.GetFieldValuesFunc = fieldsOf(map[uint32]uint64{nvml.FI_DEV_NVLINK_SPEED_MBPS_COMMON: 26562})
		gpu.GetCurrentClocksThrottleReasonsFunc = refuse[uint64](nvml.ERROR_NOT_SUPPORTED)
		gpu.GetTotalEccErrorsFunc = func(nvml.MemoryErrorType, nvml.EccCounterType) (uint64, nvml.Return) {
			return 0, nvml.ERROR_NOT_SUPPORTED
		}
		gpu.GetNvLinkErrorCounterFunc = func(int, nvml.NvLinkErrorCounter) (uint64, nvml.Return) { return 0, nvml.ERROR_NOT_SUPPORTED }
	}
	return m
}

func fieldsOf(values map[uint32]uint64) func([]nvml.FieldValue) nvml.Return {
	return func(fields []nvml.FieldValue) nvml.Return {
		for i := range fields {
			if value, has := values[fields[i].FieldId]; has {
				fields[i].NvmlReturn, fields[i].ValueType = uint32(nvml.SUCCESS), uint32(nvml.VALUE_TYPE_UNSIGNED_LONG_LONG)
				binary.NativeEndian.PutUint64(fields[i].Value[:], value)
			}
		}
		return nvml.SUCCESS
	}
}

func (m *machine) read(t *testing.T) []gpuinfo.GPU {
	t.Helper()
	lib, err := startNVML(m.Server)
	if err != nil {
		t.Fatal(err)
	}
	count, err := lib.Count()
	if err != nil {
		t.Fatal(err)
	}
	gpus := make([]gpuinfo.GPU, count)
	for i := range gpus {
		gpus[i], err = lib.GPU(i)
		if err != nil {
			t.Fatal(err)
		}
	}
	return gpus
}

func TestReadsEveryFieldOfADGXH100(t *testing.T) {
	m := newMachine(dgxh100.New(), 18)
	m.gpus[3].GetComputeRunningProcessesFunc = answer([]nvml.ProcessInfo{{Pid: 41}, {Pid: 42}})
	want := gpuinfo.GPU{
		Index: 3, Address: "10000:1b:00.4", Model: m.gpus[3].Config.Name, UUID: m.gpus[3].UUID, VBIOS: "96.00.74.00.01", Capability: 90,
		Memory: &gpuinfo.Space{Total: 80 << 30, Used: 1 << 20}, BAR1: &gpuinfo.Space{Total: 128 << 30, Used: 2 << 20},
		Link: gpuinfo.Link{Gen: 1, Width: 8, MaxGen: 5, MaxWidth: 16}, Replays: new(0), NVLinkMBps: 26562,
		Fabric: gpuinfo.Fabric{State: gpuinfo.FabricCompleted}, MIG: new(false), Virtualization: "none",
		ComputeMode: "default", PIDs: []int{41, 42},
	}
	for number := range 18 {
		want.NVLinks = append(want.NVLinks, gpuinfo.NVLink{Number: number, Up: true, Switch: true})
	}
	gpus := m.read(t)
	if diff := cmp.Diff(want, gpus[3]); len(gpus) != 8 || diff != "" {
		t.Errorf("%d GPUs; the fourth (-want +got):\n%s", len(gpus), diff)
	}
	if driver := (&NVML{m.Server}).Driver(); driver != (gpuinfo.Driver{Version: "550.54.15", CUDA: "12.4"}) {
		t.Errorf("the driver is %+v", driver)
	}
}

func TestDirectLinksOfAnOldDriver(t *testing.T) {
	m := newMachine(dgxa100.New(), 12)
	m.lacks = append(m.lacks, "nvmlDeviceGetGpuFabricInfo", "nvmlDeviceGetNvLinkRemoteDeviceType", "nvmlDeviceGetMemoryInfo_v2")
	for i, gpu := range m.gpus {
		gpu.GetGpuFabricInfoFunc, gpu.GetNvLinkRemoteDeviceTypeFunc, gpu.GetMemoryInfo_v2Func = nil, nil, nil
		gpu.GetNvLinkRemotePciInfoFunc = func(int) (nvml.PciInfo, nvml.Return) { return pciOf(i ^ 1), nvml.SUCCESS }
	}
	gpus := m.read(t)
	if links := gpus[0].NVLinks; len(links) != 12 || links[11] != (gpuinfo.NVLink{Number: 11, Up: true, Peer: gpus[1].Address}) {
		t.Errorf("the links to the bridged GPU are %+v", links)
	}
	if gpus[0].Unread != nil || gpus[0].Memory == nil {
		t.Errorf("an A100 needs none of the missing calls: %+v", gpus[0])
	}
}

func TestAMissingFunctionIsUnknownAndNeverCalled(t *testing.T) {
	m := newMachine(dgxh100.New(), 18)
	m.lacks = append(m.lacks, "nvmlDeviceGetGpuFabricInfo", "nvmlDeviceGetNvLinkState")
	m.gpus[0].GetGpuFabricInfoFunc, m.gpus[0].GetNvLinkStateFunc = nil, nil
	m.gpus[0].GetBAR1MemoryInfoFunc = refuse[nvml.BAR1Memory](nvml.ERROR_NOT_SUPPORTED)
	gpu := m.read(t)[0]
	want := map[gpuinfo.Topic]string{
		gpuinfo.TopicFabric:  "the NVIDIA driver is too old to have nvmlDeviceGetGpuFabricInfo",
		gpuinfo.TopicNVLinks: "the NVIDIA driver is too old to have nvmlDeviceGetNvLinkState",
	}
	if diff := cmp.Diff(want, gpu.Unread); diff != "" || gpu.BAR1 != nil || gpu.Model == "" {
		t.Errorf("%+v\n%s", gpu, diff)
	}
}

func TestFabricStates(t *testing.T) {
	m := newMachine(dgxh100.New(), 18)
	cases := []struct {
		state  uint8
		status nvml.Return
		want   gpuinfo.Fabric
	}{
		{nvml.GPU_FABRIC_STATE_NOT_SUPPORTED, nvml.SUCCESS, gpuinfo.Fabric{}},
		{nvml.GPU_FABRIC_STATE_NOT_STARTED, nvml.SUCCESS, gpuinfo.Fabric{State: gpuinfo.FabricNotStarted}},
		{nvml.GPU_FABRIC_STATE_IN_PROGRESS, nvml.ERROR_UNKNOWN, gpuinfo.Fabric{State: gpuinfo.FabricInProgress}},
		{nvml.GPU_FABRIC_STATE_COMPLETED, nvml.ERROR_NOT_SUPPORTED, gpuinfo.Fabric{}},
		{nvml.GPU_FABRIC_STATE_COMPLETED, nvml.ERROR_TIMEOUT, gpuinfo.Fabric{State: gpuinfo.FabricCompleted, Error: "ERROR_TIMEOUT"}},
	}
	for i, c := range cases {
		m.gpus[i].GetGpuFabricInfoFunc = answer(nvml.GpuFabricInfo{State: c.state, Status: uint32(c.status)})
	}
	for i, gpu := range m.read(t)[:len(cases)] {
		if gpu.Fabric != cases[i].want {
			t.Errorf("%+v gives %+v", cases[i], gpu.Fabric)
		}
	}
}

func TestALostGPULeavesTheOthersReadable(t *testing.T) {
	m := newMachine(dgxh100.New(), 18)
	m.gpus[2].GetBAR1MemoryInfoFunc, m.gpus[2].GetCurrPcieLinkGenerationFunc = refuse[nvml.BAR1Memory](nvml.ERROR_GPU_IS_LOST), nil
	m.gpus[5].GetPciInfoFunc = refuse[nvml.PciInfo](nvml.ERROR_UNKNOWN)
	var failures []string
	for _, gpu := range m.read(t) {
		if gpu.Failure != "" {
			failures = append(failures, fmt.Sprint(gpu.Index, " ", gpu.Address, " ", gpu.Failure))
		}
	}
	want := []string{
		"2 10000:1a:00.4 nvmlDeviceGetBAR1MemoryInfo: ERROR_GPU_IS_LOST",
		"5  NVML gives it no PCI address: nvmlDeviceGetPciInfo_v3: ERROR_UNKNOWN",
	}
	if diff := cmp.Diff(want, failures); diff != "" {
		t.Error(diff)
	}
}

func TestStartFailuresAreTyped(t *testing.T) {
	for result, want := range map[nvml.Return]error{
		nvml.ERROR_DRIVER_NOT_LOADED:       ErrDriverNotLoaded,
		nvml.ERROR_LIB_RM_VERSION_MISMATCH: ErrDriverMismatch,
		nvml.ERROR_NO_PERMISSION:           fs.ErrPermission,
	} {
		s := dgxh100.New()
		s.InitFunc = func() nvml.Return { return result }
		if _, err := startNVML(s); !errors.Is(err, want) {
			t.Errorf("%v gives %v", result, err)
		}
	}
}

func TestHealthOfEachGeneration(t *testing.T) {
	m := newMachine(dgxh100.New(), 1)
	m.gpus[0].GetCurrentClocksThrottleReasonsFunc = answer[uint64](0x1 | 0x4 | 0x8 | 0x80)
	m.gpus[0].GetNvLinkErrorCounterFunc = func(_ int, c nvml.NvLinkErrorCounter) (uint64, nvml.Return) { return uint64(c) + 1, nvml.SUCCESS }
	m.gpus[1].GetFieldValuesFunc = fieldsOf(map[uint32]uint64{208: 4, 215: 1, 220: 15<<8 | 255, 230: 2})
	m.gpus[2].GetFieldValuesFunc = fieldsOf(map[uint32]uint64{220: 2<<8 | 9})
	m.gpus[3].GetBAR1MemoryInfoFunc = refuse[nvml.BAR1Memory](nvml.ERROR_RESET_REQUIRED)
	gpus := m.read(t)
	for i, want := range []gpuinfo.Health{
		{
			Clocks:     &gpuinfo.Clocks{Reasons: []gpuinfo.Slowdown{gpuinfo.PowerCap, gpuinfo.HardwareSlowdown, gpuinfo.PowerBrake}},
			LinkErrors: []gpuinfo.LinkErrors{{Replays: 1, Recoveries: 2, CRC: 3}},
		},
		{Recovery: gpuinfo.RecoverReboot, LinkErrors: []gpuinfo.LinkErrors{{BadPackets: 4, Recoveries: 1}}},
		{LinkErrors: []gpuinfo.LinkErrors{{BitErrorRate: 2e-9}}},
		{Recovery: gpuinfo.RecoverReset},
	} {
		if diff := cmp.Diff(want, gpus[i].Health); diff != "" {
			t.Errorf("GPU %d: %s", i, diff)
		}
	}
}
