// This file uses go-nvml, whose nvml.h is copyright NVIDIA Corporation and asks that these notices go with it:
//
// NVIDIA MAKES NO REPRESENTATION ABOUT THE SUITABILITY OF THIS SOURCE
// CODE FOR ANY PURPOSE. IT IS PROVIDED "AS IS" WITHOUT EXPRESS OR
// IMPLIED WARRANTY OF ANY KIND. NVIDIA DISCLAIMS ALL WARRANTIES WITH
// REGARD TO THIS SOURCE CODE, INCLUDING ALL IMPLIED WARRANTIES OF
// MERCHANTABILITY, NONINFRINGEMENT, AND FITNESS FOR A PARTICULAR PURPOSE.
// IN NO EVENT SHALL NVIDIA BE LIABLE FOR ANY SPECIAL, INDIRECT, INCIDENTAL,
// OR CONSEQUENTIAL DAMAGES, OR ANY DAMAGES WHATSOEVER RESULTING FROM LOSS
// OF USE, DATA OR PROFITS, WHETHER IN AN ACTION OF CONTRACT, NEGLIGENCE
// OR OTHER TORTIOUS ACTION, ARISING OUT OF OR IN CONNECTION WITH THE USE
// OR PERFORMANCE OF THIS SOURCE CODE.
//
// U.S. Government End Users. This source code is a "commercial item" as
// that term is defined at 48 C.F.R. 2.101 (OCT 1995), consisting of
// "commercial computer software" and "commercial computer software
// documentation" as such terms are used in 48 C.F.R. 12.212 (SEPT 1995)
// and is provided to the U.S. Government only as a commercial end item.
// Consistent with 48 C.F.R.12.212 and 48 C.F.R. 227.7202-1 through
// 227.7202-4 (JUNE 1995), all U.S. Government End Users acquire the
// source code with only those rights set forth herein.

package cuda

//go:generate ./list-nvml

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"fabricprobe/cuda/gpuinfo"
)

// denial is the driver's refusal to let this process at NVML, or at one GPU.
type denial struct{}

func (denial) Error() string        { return "the NVIDIA driver denies this process access" }
func (denial) Is(target error) bool { return target == fs.ErrPermission }

// ErrUnexplained is NVML's "Unknown Error", which is also all that it says when a device cgroup keeps it out.
var ErrUnexplained error = nvml.ERROR_UNKNOWN

// NVML reads the GPUs' state. It changes nothing, and does not count as a user of a GPU.
type NVML struct {
	lib nvml.Interface
}

// OpenNVML starts NVML for the life of the process. The error matches fs.ErrPermission if the driver keeps it out.
func OpenNVML() (*NVML, error) {
	defer begin("nvmlInit", "")()
	// go-nvml would drop the loader's reason, and cannot do without these two.
	library := dl.New("libnvidia-ml.so.1", dl.RTLD_LAZY|dl.RTLD_GLOBAL)
	if err := library.Open(); err != nil {
		return nil, fmt.Errorf("NVML %w: %w", ErrNoLibrary, err)
	}
	for _, symbol := range []string{"nvmlInit_v2", "nvmlErrorString"} {
		if library.Lookup(symbol) != nil {
			return nil, fmt.Errorf("NVML %w: libnvidia-ml.so.1 lacks %s", ErrNoLibrary, symbol)
		}
	}
	return startNVML(nvml.New())
}

func startNVML(lib nvml.Interface) (*NVML, error) {
	if err := nvmlError("nvmlInit", lib.Init()); err != nil {
		return nil, err
	}
	return &NVML{lib: lib}, nil
}

func nvmlError(name string, result nvml.Return) error {
	switch result {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return ErrDriverNotLoaded
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return ErrDriverMismatch
	case nvml.ERROR_NO_PERMISSION, nvml.ERROR_OPERATING_SYSTEM:
		return fmt.Errorf("%s: %w", name, denial{})
	case nvml.ERROR_FUNCTION_NOT_FOUND:
		return fmt.Errorf("the NVIDIA driver is too old to have %s", name)
	}
	return fmt.Errorf("%s: %w", name, result)
}

// fetch looks the symbol up first, since go-nvml would put an older form in the place of one that is missing.
func fetch[T any](n *NVML, symbol, device string, get func() (T, nvml.Return)) (value T, result nvml.Return) {
	if n.lib.Extensions().LookupSymbol(symbol) != nil {
		return value, nvml.ERROR_FUNCTION_NOT_FOUND
	}
	defer begin(symbol, device)()
	return get()
}

// Driver describes the driver, as far as it will say.
func (n *NVML) Driver() (driver gpuinfo.Driver) {
	if version, result := fetch(n, "nvmlSystemGetDriverVersion", "", n.lib.SystemGetDriverVersion); result == nvml.SUCCESS {
		driver.Version = version
	}
	if release, result := fetch(n, "nvmlSystemGetCudaDriverVersion", "", n.lib.SystemGetCudaDriverVersion); result == nvml.SUCCESS {
		driver.CUDA = fmt.Sprintf("%d.%d", release/1000, release%1000/10)
	}
	return driver
}

// Count returns the number of GPUs. CUDA_VISIBLE_DEVICES has no bearing on it.
func (n *NVML) Count() (int, error) {
	const symbol = "nvmlDeviceGetCount_v2"
	count, result := fetch(n, symbol, "", n.lib.DeviceGetCount)
	return count, nvmlError(symbol, result)
}

// GPU reads the GPU of that index. The only error is fs.ErrPermission: a broken GPU comes back with Failure set.
func (n *NVML) GPU(index int) (gpuinfo.GPU, error) {
	const symbol = "nvmlDeviceGetHandleByIndex_v2"
	r := reading{nvml: n, gpu: gpuinfo.GPU{Index: index}}
	var result nvml.Return
	r.device, result = fetch(n, symbol, "", func() (nvml.Device, nvml.Return) { return n.lib.DeviceGetHandleByIndex(index) })
	switch err := nvmlError(symbol, result); {
	case errors.Is(err, fs.ErrPermission):
		return r.gpu, err
	case err != nil:
		r.gpu.Failure = err.Error()
	default:
		r.readAll()
	}
	return r.gpu, nil
}

// Link reads a GPU's PCIe link and replay count as they are at this moment. Both are empty where NVML does not say.
func (n *NVML) Link(address string) (link gpuinfo.Link, replays *int) {
	r, found := n.at(address)
	if !found {
		return link, nil
	}
	r.readLink()
	return r.gpu.Link, r.gpu.Replays
}

func (n *NVML) at(address string) (_ *reading, found bool) {
	device, result := fetch(n, "nvmlDeviceGetHandleByPciBusId_v2", address, func() (nvml.Device, nvml.Return) {
		return n.lib.DeviceGetHandleByPciBusId(address)
	})
	return &reading{nvml: n, device: device, gpu: gpuinfo.GPU{Address: address}}, result == nvml.SUCCESS
}

// Activity reads what the GPU of that index is doing. It returns false if NVML does not say, as under MIG.
func (n *NVML) Activity(index int) (gpuinfo.Activity, bool) {
	device, result := fetch(n, "nvmlDeviceGetHandleByIndex_v2", "",
		func() (nvml.Device, nvml.Return) { return n.lib.DeviceGetHandleByIndex(index) })
	if result != nvml.SUCCESS {
		return gpuinfo.Activity{}, false
	}
	r := &reading{nvml: n, device: device}
	pci, _ := try(r, "nvmlDeviceGetPciInfo_v3", device.GetPciInfo)
	use, known := try(r, "nvmlDeviceGetUtilizationRates", device.GetUtilizationRates)
	r.readPIDs()
	activity := gpuinfo.Activity{Address: pciAddress(pci), PIDs: r.gpu.PIDs, Busy: int(use.Gpu), MemoryBusy: int(use.Memory)}
	drawn, _ := try(r, "nvmlDeviceGetPowerUsage", device.GetPowerUsage)
	if limit, _ := try(r, "nvmlDeviceGetEnforcedPowerLimit", device.GetEnforcedPowerLimit); limit > 0 {
		activity.Power = int(100 * drawn / limit)
	}
	return activity, known
}
