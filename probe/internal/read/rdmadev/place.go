package rdmadev

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"fabricprobe/probe/internal/facts/rdma"
)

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
