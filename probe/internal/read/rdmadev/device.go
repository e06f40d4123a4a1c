// Package rdmadev reads RDMA devices, their ports and the IP network beneath them.
//
// Readers take a file system whose root holds sys/ and proc/, so the running machine
// (os.DirFS("/")), a capture and a test machine run the same code. A read of a live sysfs file can
// block on broken hardware, so callers bound it with a deadline of their own.
package rdmadev

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/rdma"
)

const (
	deviceClass = "sys/class/infiniband"
	verbsClass  = "sys/class/infiniband_verbs"
	netClass    = "sys/class/net"
)

// parallelReads bounds the devices read at once. Each counter is a firmware command, so a serial
// scan of a large node takes most of a second.
const parallelReads = 32

// Read returns every RDMA device in natural name order. A machine without the RDMA core has none.
// A device that cannot be read is returned with Unread set and does not stop the others.
func Read(fsys fs.FS) ([]rdma.Device, error) {
	names, err := Names(fsys)
	if err != nil {
		return nil, err
	}
	verbsFiles := readVerbsFiles(fsys)
	devices := make([]rdma.Device, len(names))
	eachAtOnce(devices, func(i int, device *rdma.Device) {
		*device = readDevice(fsys, names[i])
		if device.VerbsFile = verbsFiles[names[i]]; device.VerbsFile != "" {
			device.VerbsABI, _ = strconv.Atoi(openDir(fsys, verbsClass).optional(device.VerbsFile + "/abi_version"))
		}
	})
	markWholeBridges(devices)
	markPlanes(devices)
	// The counters come last, since each read of a bridge's logs an error in the kernel.
	eachAtOnce(devices, func(_ int, device *rdma.Device) {
		for i := 0; i < len(device.Ports) && !device.SwitchManagement; i++ {
			dir := openPort(fsys, device.Name, device.Ports[i].Number)
			device.Ports[i].Counters = readCounters(dir)
			device.Unread = cmp.Or(device.Unread, dir.failure())
		}
	})
	return devices, nil
}

func eachAtOnce(devices []rdma.Device, read func(int, *rdma.Device)) {
	var readers errgroup.Group
	readers.SetLimit(parallelReads)
	for i := range devices {
		readers.Go(func() error { read(i, &devices[i]); return nil })
	}
	_ = readers.Wait()
}

// markWholeBridges spreads the mark, which only some of a bridge's functions carry.
func markWholeBridges(devices []rdma.Device) {
	slot := func(d rdma.Device) string {
		name, _, _ := strings.Cut(d.PCI, ".")
		return name
	}
	bridges := map[string]bool{}
	for _, device := range devices {
		if device.SwitchManagement && device.PCI != "" {
			bridges[slot(device)] = true
		}
	}
	for i, device := range devices {
		devices[i].SwitchManagement = device.SwitchManagement || bridges[slot(device)]
	}
}

// markPlanes finds the SMI devices of multi-plane NICs. Sysfs has no mark for one, and each of its
// ports repeats the state and rate of the one real port, which is on the same PCI function.
func markPlanes(devices []rdma.Device) {
	infiniBand := func(d rdma.Device) bool { return len(d.Ports) > 0 && d.Ports[0].IsInfiniBand() }
	single := map[string]bool{}
	for _, device := range devices {
		if infiniBand(device) && len(device.Ports) == 1 {
			single[device.PCI] = true
		}
	}
	for i, device := range devices {
		besideItsParent := device.PCI != "" && single[device.PCI] && len(device.Ports) > 1
		if infiniBand(device) && (besideItsParent || strings.HasPrefix(device.Name, "smi")) {
			devices[i].ControlOnly, devices[i].Ports = true, nil
		}
	}
}

// Names lists the RDMA devices in natural order without touching any of them.
func Names(fsys fs.FS) ([]string, error) {
	entries, err := fs.ReadDir(fsys, deviceClass)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	if len(entries) > rdma.MaxDevices {
		return nil, fmt.Errorf("%d RDMA devices is more than the limit of %d", len(entries), rdma.MaxDevices)
	}
	names := lists.Map(lists.Filter(entries, func(entry fs.DirEntry) bool { return !entry.Type().IsRegular() }), fs.DirEntry.Name)
	slices.SortFunc(names, rdma.CompareNames)
	return names, nil
}

func readDevice(fsys fs.FS, name string) rdma.Device {
	dir := openDir(fsys, path.Join(deviceClass, name))
	device := rdma.Device{
		Name:     name,
		Driver:   dir.linkName("device/driver"),
		Model:    dir.optional("hca_type"),
		BoardID:  dir.optional("board_id"),
		Firmware: dir.optional("fw_ver"),
		GUID:     dir.optional("node_guid"),
		IWARP:    stateName(dir.optional("node_type")) == "RNIC",
		Place:    Locate(fsys, name),
	}
	if device.Model == "" && device.Parent == "" {
		if vendor, id := dir.optional("device/vendor"), dir.optional("device/device"); vendor != "" {
			device.Model = strings.TrimPrefix(vendor, "0x") + ":" + strings.TrimPrefix(id, "0x")
		}
	}
	numbers := dir.numbered("ports")
	for _, number := range numbers[:min(len(numbers), rdma.MaxPorts)] {
		portDir := dir.sub("ports/" + strconv.Itoa(number))
		// In switchdev mode there is such a port for every possible VF, and each is slow to read.
		if len(numbers) > 1 && lacksRoCE(portDir) {
			continue
		}
		port := readPort(portDir, number)
		if port.Netdev == "" {
			port.Netdev = portNetdev(dir, device.Place, number)
		}
		device.Ports = append(device.Ports, port)
	}
	device.ControlOnly = len(numbers) > 0 && len(device.Ports) == 0
	device.SwitchManagement = managesSwitches(dir, device)
	device.Unread = dir.failure()
	return device
}

// managesSwitches looks for the bridge's mark in the vital product data. That file is slow to
// read, so only ports of the bridge's rate and link layer are tried.
func managesSwitches(dir directory, device rdma.Device) bool {
	likeBridge := len(device.Ports) == 1 && device.Ports[0].IsInfiniBand() && device.Ports[0].RateGbps <= 100
	return likeBridge && strings.Contains(dir.optional("device/vpd"), "SMDL=SW_MNG")
}

// portNetdev finds the interface of a port whose GID table names none, as on InfiniBand.
func portNetdev(dir directory, place rdma.Place, number int) string {
	if place.Parent != "" {
		return place.Parent
	}
	for _, name := range dir.list("device/net") {
		index, err := strconv.Atoi(dir.optional("device/net/" + name + "/dev_port"))
		if err == nil && index == number-1 || err != nil && number == 1 {
			return name
		}
	}
	return ""
}

func readVerbsFiles(fsys fs.FS) map[string]string {
	dir := openDir(fsys, verbsClass)
	files := map[string]string{}
	for _, file := range dir.list(".") {
		if strings.HasPrefix(file, "uverbs") {
			files[dir.optional(file+"/ibdev")] = file
		}
	}
	return files
}

// maxStack bounds the walk down stacked interfaces, such as a VLAN on a bond on a port.
const maxStack = 8

var pciAddress = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
})

// Locate reads one device's place, and nothing that involves its firmware. A device with no sysfs
// entry has an unknown place.
func Locate(fsys fs.FS, device string) rdma.Place {
	dir := openDir(fsys, path.Join(deviceClass, device))
	place := rdma.Place{NUMANode: -1, Parent: dir.optional("parent")}
	if place.Parent != "" {
		dir = lowestNetdev(fsys, place.Parent)
	}
	place.PCI = pciAddressOf(dir)

	function := dir.sub("device")
	if place.PCI != "" {
		if onBus := openDir(fsys, "sys/bus/pci/devices/"+place.PCI); onBus.optional("vendor") != "" {
			function = onBus
		}
	}
	if node, err := strconv.Atoi(function.optional("numa_node")); err == nil && node >= 0 {
		place.NUMANode = node
	}
	place.LocalCPUs = function.optional("local_cpulist")
	place.VF = function.linkName("physfn") != ""
	return place
}

// lowestNetdev follows a stacked interface down to the first one that has hardware.
func lowestNetdev(fsys fs.FS, name string) directory {
	dir := openDir(fsys, path.Join(netClass, name))
	for range maxStack {
		lower := lowerNetdevs(dir)
		if len(lower) == 0 {
			break
		}
		dir = openDir(fsys, path.Join(netClass, lower[0]))
	}
	return dir
}

func lowerNetdevs(dir directory) []string {
	var lower []string
	for _, entry := range dir.list(".") {
		if name, ok := strings.CutPrefix(entry, "lower_"); ok {
			lower = append(lower, name)
		}
	}
	return lower
}

// pciAddressOf finds the PCI function nearest above a class entry. Virtio and mlx5 subfunctions put
// a device of another bus in between, and copies of sysfs may have lost their links.
func pciAddressOf(dir directory) string {
	if target, err := fs.ReadLink(dir.fsys, dir.path); err == nil {
		for _, part := range slices.Backward(strings.Split(target, "/")) {
			if pciAddress().MatchString(part) {
				return part
			}
		}
	}
	if name := dir.linkName("device"); pciAddress().MatchString(name) {
		return name
	}
	for line := range strings.Lines(dir.optional("device/uevent")) {
		name, ok := strings.CutPrefix(strings.TrimSpace(line), "PCI_SLOT_NAME=")
		if ok && pciAddress().MatchString(name) {
			return name
		}
	}
	return ""
}
