package observe

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/read/proc"
)

// deviceFinder finds the GPUs and NICs among processes' open files.
type deviceFinder struct {
	// root is the folder that holds sys/ and proc/, if that is not the real one.
	root string
	// devices holds what each path under /dev turned out to be: nil for neither a GPU nor a NIC.
	devices map[string]*affinity.Device
	told    map[openDevice]bool
}

type openDevice struct {
	pid  int
	path string
}

func (f *deviceFinder) newlyOpen(task affinity.Task) (events []affinity.Event) {
	for _, path := range Process(task.PID).OpenFiles() {
		if device := f.lookUp(path); device != nil && !f.told[openDevice{task.PID, path}] {
			f.told[openDevice{task.PID, path}] = true
			events = append(events, affinity.Event{Kind: affinity.Open, Time: affinity.Now(), Task: task, Device: device})
		}
	}
	return events
}

func (f *deviceFinder) lookUp(path string) *affinity.Device {
	var locate func(node string) (name, folder string)
	switch {
	case strings.HasPrefix(path, "/dev/infiniband/uverbs"):
		locate = f.locateNIC
	case strings.HasPrefix(path, "/dev/dri/renderD"):
		locate = func(node string) (string, string) { return node, f.path("sys/class/drm", node, "device") }
	case strings.HasPrefix(path, "/dev/nvidia"):
		locate = f.locateNVIDIA
	default:
		return nil
	}
	device, known := f.devices[path]
	if !known {
		if f.devices == nil {
			f.devices, f.told = map[string]*affinity.Device{}, map[openDevice]bool{}
		}
		device = describeDevice(locate(filepath.Base(path)))
		f.devices[path] = device
	}
	return device
}

func (f *deviceFinder) path(parts ...string) string {
	return filepath.Join(cmp.Or(f.root, "/"), filepath.Join(parts...))
}

func (f *deviceFinder) locateNIC(node string) (name, folder string) {
	name = readLine(f.path("sys/class/infiniband_verbs", node, "ibdev"))
	// A software device names the network interface that it runs on.
	if parent := readLine(f.path("sys/class/infiniband", name, "parent")); parent != "" {
		return name, f.path("sys/class/net", parent, "device")
	}
	return name, f.path("sys/class/infiniband", name, "device")
}

// locateNVIDIA finds nothing for nvidiactl and the like, which belong to no one GPU.
func (f *deviceFinder) locateNVIDIA(node string) (name, folder string) {
	for _, gpu := range proc.GPUs(os.DirFS(f.path())) {
		if gpu.Minor != "" && "nvidia"+gpu.Minor == node {
			return node, f.path("sys/bus/pci/devices", strings.ToLower(gpu.Address))
		}
	}
	return "", ""
}

// describeDevice climbs from a device's folder to the PCI function that it is, or that it sits on.
func describeDevice(name, folder string) *affinity.Device {
	if name == "" {
		return nil
	}
	folder, _ = filepath.EvalSymlinks(folder)
	for ; len(folder) > 1; folder = filepath.Dir(folder) {
		if near, err := affinity.ParseList(readLine(filepath.Join(folder, "local_cpulist"))); err == nil && !near.IsZero() {
			return &affinity.Device{Name: name, Address: filepath.Base(folder), Near: near}
		}
	}
	return &affinity.Device{Name: name}
}

func readLine(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}
