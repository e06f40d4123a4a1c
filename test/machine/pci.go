package machine

import (
	"fmt"
	"strconv"
	"strings"
	"testing/fstest"
)

// Function is one PCI function of a machine.
type Function struct {
	Part
	Address string
	// NUMA is the function's node, or -1.
	NUMA int
	// Gen and Width override what the link above the function trained to. By
	// default that is the lower of what its two ends can do.
	Gen, Width int
	// TargetGen caps a port's speed, as firmware can.
	TargetGen int
	// ACSControl is the ACS control register of a part that has one.
	ACSControl uint16
	ATSEnabled bool
	// Uncorrectable and Correctable are the AER status registers.
	Uncorrectable, Correctable uint32
	// The kernel's AER totals.
	CorrectableCount, NonFatalCount, FatalCount int
	// PF makes this a virtual function of another.
	PF *Function
	// Gone makes config space read as all ones.
	Gone bool

	machine  *Machine
	parent   *Function
	children []*Function
}

// ACSIsolating is what the kernel writes to ACS control when there is an IOMMU.
const ACSIsolating = 0x001d

// Root adds a function on a root bus: a root port, or a VM's device.
func (m *Machine) Root(address string, numa int, part Part) *Function {
	f := &Function{Part: part, Address: address, NUMA: numa, machine: m}
	m.functions = append(m.functions, f)
	return f
}

// Add adds a function behind the bridge f, or in the domain of the VMD device f.
func (f *Function) Add(address string, part Part) *Function {
	child := f.machine.Root(address, f.NUMA, part)
	child.parent = f
	f.children = append(f.children, child)
	return child
}

// At returns the function at a full address, and panics if there is none.
func (m *Machine) At(address string) *Function {
	for _, f := range m.functions {
		if f.Address == address {
			return f
		}
	}
	panic("machine: no function at " + address)
}

// Functions returns every function, in the order added.
func (m *Machine) Functions() []*Function { return m.functions }

// Parent returns the bridge above f, or nil.
func (f *Function) Parent() *Function { return f.parent }

// Dir returns the function's folder, such as "sys/devices/pci0000:00/0000:00:01.0".
func (f *Function) Dir() string {
	rootBus := "/pci" + f.Address[:len(f.Address)-len(":00.0")]
	switch {
	case f.parent == nil:
		return "sys/devices" + rootBus + "/" + f.Address
	case !f.parent.isBridge():
		return f.parent.Dir() + rootBus + "/" + f.Address
	}
	return f.parent.Dir() + "/" + f.Address
}

func (f *Function) bus() int {
	fields := strings.Split(f.Address, ":")
	n, err := strconv.ParseUint(fields[1], 16, 8)
	if err != nil {
		panic("machine: bad address " + f.Address)
	}
	return int(n)
}

func (f *Function) lastBus() int {
	last := f.bus()
	for _, child := range f.children {
		last = max(last, child.lastBus())
	}
	return last
}

// trained returns the state of the function's link, on which both ends agree.
func (f *Function) trained() (gen, width int) {
	switch {
	case f.PF != nil, f.facesDown() && len(f.children) == 0:
		return 0, 0
	case f.facesDown():
		return f.children[0].trained()
	}
	gen, width = f.MaxGen, f.MaxWidth
	if port := f.parent; port != nil && port.facesDown() {
		f = port.children[0]
		gen, width = min(gen, port.MaxGen), min(width, port.MaxWidth)
		if port.TargetGen != 0 {
			gen = min(gen, port.TargetGen)
		}
	}
	if f.Gen != 0 {
		gen = f.Gen
	}
	if f.Width != 0 {
		width = f.Width
	}
	return gen, width
}

var speedNames = []string{
	"Unknown", "2.5 GT/s PCIe", "5.0 GT/s PCIe", "8.0 GT/s PCIe", "16.0 GT/s PCIe", "32.0 GT/s PCIe", "64.0 GT/s PCIe",
}

func (f *Function) render(files fstest.MapFS, group int) {
	m, dir := f.machine, f.Dir()
	attr := func(name, format string, args ...any) {
		putFile(files, dir+"/"+name, fmt.Sprintf(format+"\n", args...))
	}
	putLink(files, "sys/bus/pci/devices/"+f.Address, dir)
	putFile(files, dir+"/config", string(f.Config()))
	attr("vendor", "0x%04x", f.Vendor)
	attr("device", "0x%04x", f.Device)
	attr("subsystem_vendor", "0x%04x", f.SubVendor)
	attr("class", "0x%04x00", f.Class)
	attr("numa_node", "%d", f.NUMA)
	first := max(f.NUMA, 0) * m.CPUsPerNode
	attr("local_cpulist", "%d-%d", first, first+m.CPUsPerNode-1)
	if f.MaxGen != 0 {
		gen, width := f.trained()
		attr("current_link_speed", "%s", speedNames[gen])
		attr("current_link_width", "%d", width)
		attr("max_link_speed", "%s", speedNames[f.MaxGen])
		attr("max_link_width", "%d", f.MaxWidth)
		attr("aer_dev_correctable", "RxErr 0\nBadTLP %d\nTOTAL_ERR_COR %[1]d", f.CorrectableCount)
		attr("aer_dev_nonfatal", "CmpltTO %d\nUnsupReq 0\nTOTAL_ERR_NONFATAL %[1]d", f.NonFatalCount)
		attr("aer_dev_fatal", "DLP %d\nUnsupReq 0\nTOTAL_ERR_FATAL %[1]d", f.FatalCount)
	}
	if f.Driver != "" {
		putFile(files, "sys/bus/pci/drivers/"+f.Driver+"/uevent", "")
		putLink(files, dir+"/driver", "sys/bus/pci/drivers/"+f.Driver)
	}
	if f.PF != nil {
		putLink(files, dir+"/physfn", f.PF.Dir())
	}
	if m.IOMMU != "" {
		groupDir := "sys/kernel/iommu_groups/" + strconv.Itoa(group)
		putFile(files, groupDir+"/type", m.IOMMU+"\n")
		putLink(files, dir+"/iommu_group", groupDir)
	}
}
