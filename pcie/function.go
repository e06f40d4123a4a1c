// Package pcie reads a machine's PCI functions from sysfs or lspci output and
// answers questions about them: where each sits, what its links carry, and
// which ports redirect traffic between two of them.
//
// [ReadSysfs] and [ParseLspci] yield an [Inventory], which is plain data that
// survives JSON. [NewTree] indexes one for queries. Nothing here writes to a device.
package pcie

import (
	"fmt"
	"slices"
)

// MaxFunctions is the most functions that one machine may have.
const MaxFunctions = 65536

// Inventory is a machine's PCI functions.
type Inventory struct {
	// Functions is sorted by address.
	Functions []Function `json:"functions,omitempty"`
	// Total counts the functions found, including any that Trim dropped.
	Total int `json:"total,omitempty"`
	// DeadEnds holds the ports whose link is up, and below which lspci output lists nothing, and a function
	// in which it breaks off. They show that it was cut short or filtered.
	DeadEnds []Address `json:"dead_ends,omitempty"`
	// Emulated says that the bridges are a hypervisor's, so that their links
	// mean nothing. Readers set it on seeing a virtual chipset.
	Emulated bool `json:"emulated,omitempty"`
}

// Function is one PCI function. Nil and zero fields were absent or unreadable;
// Extent tells which.
type Function struct {
	Address Address `json:"address"`
	// Parent is the bridge above, if there is one and the source shows it.
	Parent Address `json:"parent,omitempty"`
	// Root names the host bridge by its bus, such as "0000:80". It is empty
	// when the source leaves out the bridges that lead there.
	Root string `json:"root,omitempty"`

	Vendor    ID `json:"vendor,omitempty"`
	Device    ID `json:"device,omitempty"`
	SubVendor ID `json:"subvendor,omitempty"`
	// Class is the base class and subclass, such as 0x0302.
	Class ID `json:"class,omitempty"`
	// Name is the device's name as lspci printed it. It is untrusted text.
	Name   string `json:"name,omitempty"`
	Driver string `json:"driver,omitempty"`
	Type   Type   `json:"type,omitempty"`
	// VF marks an SR-IOV virtual function.
	VF bool `json:"vf,omitempty"`

	NUMA *int `json:"numa,omitempty"`
	// CPUs lists the local CPUs, such as "0-15,32-47".
	CPUs string `json:"cpus,omitempty"`
	// IOMMU is how the function's DMA is mapped.
	IOMMU IOMMUMode `json:"iommu,omitempty"`

	Extent Extent `json:"extent,omitempty"`
	// Unresponsive says that config space reads as all ones: the device has left the bus.
	Unresponsive bool  `json:"unresponsive,omitempty"`
	Link         *Link `json:"link,omitempty"`
	// MPS and MRRS are the maximum payload and read request sizes in use, in bytes.
	MPS  int  `json:"mps,omitempty"`
	MRRS int  `json:"mrrs,omitempty"`
	ACS  *ACS `json:"acs,omitempty"`
	// ATS says whether address translation services are enabled.
	ATS *bool `json:"ats,omitempty"`
	AER *AER  `json:"aer,omitempty"`
	// Errors holds the kernel's AER totals, which only sysfs has.
	Errors *ErrorCounts `json:"errors,omitempty"`
}

// Type is a function's role in the tree. Where config space is unreadable, a
// bridge's is inferred from its place.
type Type string

// The roles. Conventional PCI functions have none.
const (
	Endpoint       Type = "endpoint"
	Integrated     Type = "integrated" // part of the root complex, with no link
	RootPort       Type = "root-port"
	UpstreamPort   Type = "upstream"
	DownstreamPort Type = "downstream"
	LegacyBridge   Type = "bridge" // to or from conventional PCI
)

// Extent is how much of a function's config space the source showed.
type Extent string

// The extents. The empty one means that nothing was read.
const (
	// HeaderOnly is the 64 bytes that readers without CAP_SYS_ADMIN get.
	HeaderOnly Extent = "header"
	// Standard lacks some or all extended capabilities: ACS, ATS and AER.
	Standard Extent = "standard"
	// Full means that a capability that is nil does not exist.
	Full Extent = "full"
)

// IOMMUMode is the kind of IOMMU domain that a function is in.
type IOMMUMode string

// The modes. The empty one means that the source shows no IOMMU group.
const (
	IOMMUIdentity    IOMMUMode = "identity"
	IOMMUTranslating IOMMUMode = "translating"
	// IOMMUUnmanaged is a domain that VFIO or the like owns.
	IOMMUUnmanaged IOMMUMode = "unmanaged"
	// IOMMUPresent is a group whose mode the source does not give.
	IOMMUPresent IOMMUMode = "present"
)

// Link is one end's view of a link. Speeds and widths of zero are unknown.
type Link struct {
	Speed    Gen `json:"gen,omitempty"`
	Width    int `json:"width,omitempty"`
	MaxSpeed Gen `json:"max_gen,omitempty"`
	MaxWidth int `json:"max_width,omitempty"`
	// Target is the speed that software lets the link train to.
	Target Gen  `json:"target_gen,omitempty"`
	Flit   bool `json:"flit,omitempty"`
}

// ErrorCounts is the number of AER errors since boot.
type ErrorCounts struct {
	Correctable uint64 `json:"correctable,omitempty"`
	// NonFatal leaves out unsupported requests, which probing causes.
	NonFatal uint64 `json:"nonfatal,omitempty"`
	Fatal    uint64 `json:"fatal,omitempty"`
}

var errTooMany = fmt.Errorf("more than %d PCI functions, which is the limit for one machine", MaxFunctions)

// newInventory sorts freshly read functions, and infers what their places imply.
func newInventory(functions []Function) Inventory {
	slices.SortFunc(functions, func(a, b Function) int { return a.Address.Compare(b.Address) })
	inv := Inventory{Functions: functions, Total: len(functions)}
	tree := NewTree(inv)
	for i := range functions {
		f := &functions[i]
		inv.Emulated = inv.Emulated || f.emulated()
		if f.Type == "" && f.isBridge() && f.Extent != Full {
			f.Type = inferBridgeType(f, tree.Parent(f))
		}
	}
	return inv
}

// inferBridgeType relies on upstream and downstream ports alternating below a root port.
func inferBridgeType(f, parent *Function) Type {
	switch {
	case parent == nil && f.Root != "":
		return RootPort
	case parent == nil:
		return ""
	case parent.facesDown():
		return UpstreamPort
	case parent.Type == UpstreamPort:
		return DownstreamPort
	}
	return ""
}

// Trim returns the inventory with only GPUs, network functions and the bridges
// above them: about a tenth of a server's functions, and all that a [Tree] consults.
func (inv Inventory) Trim() Inventory {
	wanted := relevant(inv.Functions)
	kept := make([]Function, 0, len(wanted))
	for _, f := range inv.Functions {
		if wanted[f.Address] {
			kept = append(kept, f)
		}
	}
	inv.Functions = kept
	return inv
}

func relevant(functions []Function) map[Address]bool {
	parents := make(map[Address]Address, len(functions))
	for i := range functions {
		parents[functions[i].Address] = functions[i].Parent
	}
	wanted := map[Address]bool{}
	for i := range functions {
		if f := &functions[i]; f.mayCarryJobData() || f.Unidentified() {
			for a := f.Address; a != "" && !wanted[a]; a = parents[a] {
				wanted[a] = true
			}
		}
	}
	return wanted
}
