package cuda

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
)

const (
	topicIdentity gpuinfo.Topic = "identity"
	topicMemory   gpuinfo.Topic = "memory"
	topicLink     gpuinfo.Topic = "link"
	topicModes    gpuinfo.Topic = "modes"
)

// reading is one GPU's description in the making.
type reading struct {
	nvml   *NVML
	device nvml.Device
	gpu    gpuinfo.GPU
}

// ask returns an answer if there is one, and otherwise records why not, unless the GPU has no such thing.
func ask[T any](r *reading, topic gpuinfo.Topic, symbol string, get func() (T, nvml.Return)) (value T, ok bool) {
	if r.gpu.Failure != "" {
		return value, false
	}
	answer, result := fetch(r.nvml, symbol, r.gpu.Address, get)
	switch result {
	case nvml.SUCCESS:
		return answer, true
	case nvml.ERROR_NOT_SUPPORTED:
	case nvml.ERROR_GPU_IS_LOST, nvml.ERROR_RESET_REQUIRED:
		r.gpu.Failure = nvmlError(symbol, result).Error()
		if result == nvml.ERROR_RESET_REQUIRED {
			r.gpu.Health.Recovery = gpuinfo.RecoverReset
		}
	default:
		r.unread(topic, nvmlError(symbol, result).Error())
	}
	return value, false
}

// try is for a call that has a stand-by, or that nothing depends on.
func try[T any](r *reading, symbol string, get func() (T, nvml.Return)) (T, bool) {
	value, result := fetch(r.nvml, symbol, r.gpu.Address, get)
	return value, result == nvml.SUCCESS
}

func (r *reading) unread(topic gpuinfo.Topic, reason string) {
	if r.gpu.Unread == nil {
		r.gpu.Unread = map[gpuinfo.Topic]string{}
	}
	r.gpu.Unread[topic] = cmp.Or(r.gpu.Unread[topic], reason)
}

func (r *reading) readAll() {
	pci, ok := ask(r, topicIdentity, "nvmlDeviceGetPciInfo_v3", r.device.GetPciInfo)
	if !ok {
		r.gpu.Failure = cmp.Or(r.gpu.Failure, strings.TrimSuffix("NVML gives it no PCI address: "+r.gpu.Unread[topicIdentity], ": "))
		return
	}
	r.gpu.Address = pciAddress(pci)
	r.readIdentity()
	r.readMemory()
	r.readLink()
	r.readNVLinks()
	r.readFabric()
	r.readModes()
	r.readPIDs()
	r.readHealth()
}

// pciAddress takes the function from the text, which alone has it.
func pciAddress(pci nvml.PciInfo) string {
	function := byte('0')
	for i, c := range pci.BusId[:len(pci.BusId)-1] {
		if next := byte(pci.BusId[i+1]); c == '.' && next >= '0' && next <= '7' {
			function = next
		}
	}
	return fmt.Sprintf("%04x:%02x:%02x.%c", pci.Domain, pci.Bus, pci.Device, function)
}

func (r *reading) readIdentity() {
	const topic = topicIdentity
	r.gpu.Model, _ = ask(r, topic, "nvmlDeviceGetName", r.device.GetName)
	r.gpu.UUID, _ = ask(r, topic, "nvmlDeviceGetUUID", r.device.GetUUID)
	r.gpu.VBIOS, _ = ask(r, topic, "nvmlDeviceGetVbiosVersion", r.device.GetVbiosVersion)
	r.gpu.Capability, _ = ask(r, topic, "nvmlDeviceGetCudaComputeCapability", func() (int, nvml.Return) {
		major, minor, result := r.device.GetCudaComputeCapability()
		return 10*major + minor, result
	})
}

func (r *reading) readMemory() {
	// The drivers that have the second form count their own reserve as used in the first.
	if memory, ok := try(r, "nvmlDeviceGetMemoryInfo_v2", r.device.GetMemoryInfo_v2); ok {
		r.gpu.Memory = space(memory.Total, memory.Used)
	} else if memory, ok := ask(r, topicMemory, "nvmlDeviceGetMemoryInfo", r.device.GetMemoryInfo); ok {
		r.gpu.Memory = space(memory.Total, memory.Used)
	}
	if bar, ok := ask(r, gpuinfo.TopicBAR1, "nvmlDeviceGetBAR1MemoryInfo", r.device.GetBAR1MemoryInfo); ok {
		r.gpu.BAR1 = space(bar.Bar1Total, bar.Bar1Used)
	}
}

func space(total, used uint64) *gpuinfo.Space {
	return &gpuinfo.Space{Total: int64(total), Used: int64(used)}
}

func (r *reading) readLink() {
	const topic = topicLink
	link := &r.gpu.Link
	link.Gen, _ = ask(r, topic, "nvmlDeviceGetCurrPcieLinkGeneration", r.device.GetCurrPcieLinkGeneration)
	link.Width, _ = ask(r, topic, "nvmlDeviceGetCurrPcieLinkWidth", r.device.GetCurrPcieLinkWidth)
	link.MaxGen, _ = ask(r, topic, "nvmlDeviceGetMaxPcieLinkGeneration", r.device.GetMaxPcieLinkGeneration)
	link.MaxWidth, _ = ask(r, topic, "nvmlDeviceGetMaxPcieLinkWidth", r.device.GetMaxPcieLinkWidth)
	if replays, ok := ask(r, gpuinfo.TopicReplays, "nvmlDeviceGetPcieReplayCounter", r.device.GetPcieReplayCounter); ok {
		r.gpu.Replays = &replays
	}
}

func (r *reading) readNVLinks() {
	for number := range nvml.NVLINK_MAX_LINKS {
		state, ok := ask(r, gpuinfo.TopicNVLinks, "nvmlDeviceGetNvLinkState", func() (nvml.EnableState, nvml.Return) {
			state, result := r.device.GetNvLinkState(number)
			if result == nvml.ERROR_INVALID_ARGUMENT { // past the last link that this driver knows of
				result = nvml.ERROR_NOT_SUPPORTED
			}
			return state, result
		})
		if ok {
			// A link that sleeps to save power has a state of its own, and wakes on demand.
			r.gpu.NVLinks = append(r.gpu.NVLinks, r.describeNVLink(number, state != nvml.FEATURE_DISABLED))
		}
	}
	if i := slices.IndexFunc(r.gpu.NVLinks, func(link gpuinfo.NVLink) bool { return link.Up }); i >= 0 {
		r.readNVLinkSpeed(r.gpu.NVLinks[i].Number)
	}
}

func (r *reading) describeNVLink(number int, up bool) gpuinfo.NVLink {
	link := gpuinfo.NVLink{Number: number, Up: up}
	if !up {
		return link
	}
	kind, known := try(r, "nvmlDeviceGetNvLinkRemoteDeviceType", func() (nvml.IntNvLinkDeviceType, nvml.Return) {
		return r.device.GetNvLinkRemoteDeviceType(number)
	})
	link.Switch = known && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH
	if link.Switch {
		return link
	}
	pci, ok := try(r, "nvmlDeviceGetNvLinkRemotePciInfo_v2", func() (nvml.PciInfo, nvml.Return) {
		return r.device.GetNvLinkRemotePciInfo(number)
	})
	const hidden = 0xff // the device number of a far end that is outside this VM
	if ok && pci.Device != hidden {
		link.Peer = pciAddress(pci)
	}
	return link
}

func (r *reading) readNVLinkSpeed(number int) {
	common, own := field{nvml.FI_DEV_NVLINK_SPEED_MBPS_COMMON, 0}, field{nvml.FI_DEV_NVLINK_GET_SPEED, number}
	values := r.fields(common, own)
	r.gpu.NVLinkMBps = int(cmp.Or(uint32(values[common]), uint32(values[own])))
}

// field is one of NVML's numbered values. Its scope is a link's number, where it has one.
type field struct{ id, scope int }

// fields returns those of the values that the GPU has.
func (r *reading) fields(wanted ...field) map[field]uint64 {
	answers := lists.Map(wanted, func(f field) nvml.FieldValue {
		return nvml.FieldValue{FieldId: uint32(f.id), ScopeId: uint32(f.scope), NvmlReturn: uint32(nvml.ERROR_NOT_SUPPORTED)}
	})
	_, ok := try(r, "nvmlDeviceGetFieldValues", func() (struct{}, nvml.Return) { return struct{}{}, r.device.GetFieldValues(answers) })
	values := map[field]uint64{}
	for i, answer := range answers {
		switch kind := nvml.ValueType(answer.ValueType); {
		case !ok || nvml.Return(answer.NvmlReturn) != nvml.SUCCESS:
		case kind == nvml.VALUE_TYPE_UNSIGNED_INT || kind == nvml.VALUE_TYPE_SIGNED_INT:
			values[wanted[i]] = uint64(binary.NativeEndian.Uint32(answer.Value[:]))
		default:
			values[wanted[i]] = binary.NativeEndian.Uint64(answer.Value[:])
		}
	}
	return values
}

func (r *reading) readFabric() {
	const hopper = 90
	if r.gpu.Capability != 0 && r.gpu.Capability < hopper {
		return // Their drivers may predate the call, which leaves nothing unknown.
	}
	var state uint8
	var status uint32
	if info, ok := try(r, "nvmlDeviceGetGpuFabricInfoV", func() (nvml.GpuFabricInfo_v2, nvml.Return) {
		return r.device.GetGpuFabricInfoV().V2()
	}); ok {
		state, status = info.State, info.Status
	} else if info, ok := ask(r, gpuinfo.TopicFabric, "nvmlDeviceGetGpuFabricInfo", r.device.GetGpuFabricInfo); ok {
		state, status = info.State, info.Status
	}
	switch result := nvml.Return(status); {
	case state == nvml.GPU_FABRIC_STATE_NOT_STARTED:
		r.gpu.Fabric.State = gpuinfo.FabricNotStarted
	case state == nvml.GPU_FABRIC_STATE_IN_PROGRESS:
		r.gpu.Fabric.State = gpuinfo.FabricInProgress
	case state != nvml.GPU_FABRIC_STATE_COMPLETED || result == nvml.ERROR_NOT_SUPPORTED:
	case result == nvml.SUCCESS:
		r.gpu.Fabric.State = gpuinfo.FabricCompleted
	default:
		r.gpu.Fabric = gpuinfo.Fabric{State: gpuinfo.FabricCompleted, Error: result.Error()}
	}
}

func (r *reading) readModes() {
	const topic = topicModes
	if mode, ok := ask(r, topic, "nvmlDeviceGetMigMode", func() (int, nvml.Return) {
		current, _, result := r.device.GetMigMode()
		return current, result
	}); ok {
		r.gpu.MIG = new(mode == nvml.DEVICE_MIG_ENABLE)
	}
	if mode, ok := ask(r, topic, "nvmlDeviceGetVirtualizationMode", r.device.GetVirtualizationMode); ok {
		r.gpu.Virtualization = map[nvml.GpuVirtualizationMode]gpuinfo.Virtualization{
			nvml.GPU_VIRTUALIZATION_MODE_NONE: "none", nvml.GPU_VIRTUALIZATION_MODE_PASSTHROUGH: gpuinfo.PassThrough,
			nvml.GPU_VIRTUALIZATION_MODE_VGPU: gpuinfo.VGPU, nvml.GPU_VIRTUALIZATION_MODE_HOST_VGPU: gpuinfo.VGPUHost,
			nvml.GPU_VIRTUALIZATION_MODE_HOST_VSGA: gpuinfo.VGPUHost,
		}[mode]
	}
	if mode, ok := ask(r, topic, "nvmlDeviceGetComputeMode", r.device.GetComputeMode); ok {
		r.gpu.ComputeMode = map[nvml.ComputeMode]string{
			nvml.COMPUTEMODE_DEFAULT: "default", nvml.COMPUTEMODE_PROHIBITED: "prohibited",
			nvml.COMPUTEMODE_EXCLUSIVE_THREAD: "exclusive", nvml.COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive",
		}[mode]
	}
}

func (r *reading) readPIDs() {
	// go-nvml calls the newest form that the library has.
	symbol := "nvmlDeviceGetComputeRunningProcesses"
	for _, suffix := range []string{"_v3", "_v2"} {
		if r.nvml.lib.Extensions().LookupSymbol(symbol+suffix) == nil {
			symbol += suffix
			break
		}
	}
	processes, ok := ask(r, gpuinfo.TopicPIDs, symbol, r.device.GetComputeRunningProcesses)
	if !ok && r.gpu.Failure == "" {
		r.unread(gpuinfo.TopicPIDs, "the driver does not list its processes")
	}
	for _, process := range processes {
		r.gpu.PIDs = append(r.gpu.PIDs, int(process.Pid))
	}
}
