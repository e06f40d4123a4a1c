package gpuwork

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/cuda"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/remote/wire"
)

type listing struct {
	Driver  gpuinfo.Driver      `json:"driver"`
	Count   int                 `json:"count"`
	Trouble facts.DriverTrouble `json:"trouble"`
	Detail  string              `json:"detail"`
}

var (
	listGPUs = wire.Op[wire.Nothing, listing]{Name: "list", Limit: stepLimit}
	// readGPU gives nil for a GPU that this process may not use.
	readGPU       = wire.Op[int, *gpuinfo.GPU]{Name: "read", Limit: stepLimit}
	findReachable = wire.Op[[]string, []string]{Name: "reach", Limit: stepLimit}
)

// Inventory is NVML's account of this machine.
type Inventory struct {
	nvidia facts.NVIDIA
	// reachable holds the GPUs that NVML lacks though this process could open them.
	reachable []string
}

// Survey asks NVML about every GPU. Whatever goes wrong is part of the result.
func Survey(ctx context.Context) (found Inventory) {
	process, err := start(ctx)
	if err != nil {
		found.note(err)
		return found
	}
	defer process.Kill()
	list, err := listGPUs.Ask(ctx, process, wire.Nothing{})
	if err != nil || list.Trouble != "" {
		found.nvidia.Trouble, found.nvidia.TroubleDetail = list.Trouble, list.Detail
		found.note(err)
		return found
	}
	found.nvidia.Listed, found.nvidia.Driver = true, list.Driver

	gpus, errs := make([]*gpuinfo.GPU, list.Count), make([]error, list.Count)
	var readers sync.WaitGroup
	for i := range gpus {
		readers.Go(func() { gpus[i], errs[i] = readGPU.Ask(ctx, process, i) })
	}
	readers.Wait()
	var listed []string
	for _, gpu := range gpus {
		if gpu != nil {
			found.nvidia.GPUs, listed = append(found.nvidia.GPUs, *gpu), append(listed, gpu.Address)
		}
	}
	// One stuck GPU ends the worker, and all that were still being read report that same fault.
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		found.note(fmt.Errorf("%w, while reading NVML's GPU %d", errs[i], i))
		return found
	}
	found.reachable, err = findReachable.Ask(ctx, process, listed)
	found.note(err)
	return found
}

func (inv *Inventory) note(err error) {
	switch {
	case err == nil:
	case facts.Hung(err):
		fault := facts.AsFault(err)
		stuck := facts.Stuck{Device: fault.Device, Action: fault.Message}
		if stuck.Device == "" {
			stuck.Action = err.Error()
		}
		inv.nvidia.Stuck = append(inv.nvidia.Stuck, stuck)
	default:
		inv.nvidia = facts.NVIDIA{TroubleDetail: "NVML was not asked in full: " + err.Error()}
	}
}

// AddTo merges the inventory into the facts that were read from files.
func (inv Inventory) AddTo(node *facts.Node) {
	fromNVML := &facts.Node{NVIDIA: inv.nvidia}
	*node = *facts.Merge(fromNVML.From(facts.OnThisMachine("NVML"), facts.PartNVIDIA), node)
	addOffBus(node)
	if !inv.nvidia.Listed || len(inv.nvidia.Stuck) > 0 {
		return
	}
	for _, gpu := range facts.NVIDIAOnBus(node.Tree()) {
		if gpu.Driver == "nvidia" && !gpu.Unresponsive && node.NVIDIA.GPU(gpu.Address) == nil &&
			!slices.Contains(inv.reachable, string(gpu.Address)) {
			node.NVIDIA.Withheld = append(node.NVIDIA.Withheld, gpu.Address)
		}
	}
}

// addOffBus lets topo, diff and pair see the GPUs of a sandbox that hides the PCI bus.
func addOffBus(node *facts.Node) {
	const class3D = 0x0302
	tree := node.Tree()
	for _, gpu := range node.NVIDIA.GPUs {
		address, err := pcie.ParseAddress(gpu.Address)
		if err != nil || tree.Function(address) != nil {
			continue
		}
		l := gpu.Link
		node.NVIDIA.OffBus = append(node.NVIDIA.OffBus, address)
		node.PCI.Functions = append(node.PCI.Functions, pcie.Function{
			Address: address, Vendor: facts.NVIDIAVendor, Class: class3D, Name: gpu.Model, Driver: "nvidia", Type: pcie.Endpoint,
			Link: &pcie.Link{Speed: pcie.Gen(l.Gen), Width: l.Width, MaxSpeed: pcie.Gen(l.MaxGen), MaxWidth: l.MaxWidth},
		})
	}
	slices.SortFunc(node.PCI.Functions, func(a, b pcie.Function) int { return a.Address.Compare(b.Address) })
}

func (w *workerState) list(context.Context, wire.Nothing) (list listing, _ error) {
	nvml, err := w.nvml()
	if err == nil {
		list.Driver = nvml.Driver()
		list.Count, err = nvml.Count()
	}
	if err != nil {
		list = listing{Trouble: troubleOf(err), Detail: err.Error()}
	}
	return list, nil
}

func troubleOf(err error) facts.DriverTrouble {
	switch {
	case errors.Is(err, cuda.ErrNoLibrary):
		return facts.NoNVML
	case errors.Is(err, cuda.ErrDriverNotLoaded):
		return facts.DriverNotLoaded
	case errors.Is(err, cuda.ErrDriverMismatch):
		return facts.DriverMismatch
	case isCutOff(err, unix.Access("/dev/nvidiactl", unix.R_OK|unix.W_OK), proc.InContainer(os.DirFS("/"))):
		return facts.DriverCutOff
	case errors.Is(err, fs.ErrPermission):
		return facts.DriverDenied
	}
	return facts.DriverFailed
}

// isCutOff takes either sign in a container, and elsewhere both. control is what /dev/nvidiactl says to this
// process: a device cgroup refuses with EPERM, and a file's mode with EACCES.
func isCutOff(err, control error, inContainer bool) bool {
	unexplained, barred := errors.Is(err, cuda.ErrUnexplained), errors.Is(control, unix.EPERM)
	return unexplained && barred || inContainer && (unexplained || barred)
}

func (w *workerState) read(_ context.Context, index int) (*gpuinfo.GPU, error) {
	nvml, err := w.nvml()
	if err != nil {
		return nil, err
	}
	gpu, err := nvml.GPU(index)
	if errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	if err != nil || !worthSecondLook(&gpu) {
		return &gpu, err
	}
	time.Sleep(facts.SecondLook)
	again, err := nvml.GPU(index)
	again.Health.NewLinkErrors = again.Health.LinkErrorsSince(gpu.Health)
	return &again, err
}

// worthSecondLook finds NVLinks that may be on their way up, and error counts that may be growing.
func worthSecondLook(gpu *gpuinfo.GPU) bool {
	switched := facts.NVLinksToSwitch(gpu) > 0 || gpu.Fabric.State != ""
	return switched && facts.NVLinksUp(gpu) < len(gpu.NVLinks) ||
		slices.ContainsFunc(gpu.Health.LinkErrors, func(l gpuinfo.LinkErrors) bool { return l.Replays+l.Recoveries+l.CRC+l.BadPackets > 0 })
}

func reachable(_ context.Context, except []string) ([]string, error) {
	// access(2) obeys the device cgroup, and unlike open(2) does not wake the GPU.
	return reachableIn(os.DirFS("/"), except, func(file string) bool { return unix.Access(file, unix.R_OK|unix.W_OK) == nil }), nil
}

// reachableIn lists the GPUs that the driver knows, has not been told to exclude, and whose device files are usable.
func reachableIn(fsys fs.FS, except []string, usable func(file string) bool) (addresses []string) {
	for _, gpu := range proc.GPUs(fsys) {
		address, err := pcie.ParseAddress(gpu.Address)
		if err != nil || slices.Contains(except, string(address)) {
			continue
		}
		// A GPU that cannot even give its minor number is broken, not withheld.
		if !gpu.Excluded && (gpu.Minor == "" || usable("/dev/nvidia"+gpu.Minor)) {
			addresses = append(addresses, string(address))
		}
	}
	return addresses
}
