package probe

// Topology is the part of a report that topo and node add.
type Topology struct {
	// Tree holds the GPUs, the NICs and the bridges above them, by address.
	Tree []PCIFunction `json:"tree,omitzero"`
	// Paths holds each pair of GPUs and NICs once, unless the source does not place them.
	Paths []PCIPath `json:"paths,omitzero"`
	// NVLinks holds each pair of GPUs that NVLink joins. It is nil if the source has nothing from NVML.
	NVLinks []NVLinkPath `json:"nvlinks,omitzero"`
}

// NVLinkPath is the NVLinks between two GPUs, direct or through NVSwitches.
type NVLinkPath struct {
	A     string `json:"a"`
	B     string `json:"b"`
	Links int    `json:"links"`
	// Gbps is their signalling rate in each direction, if NVML gives it.
	Gbps float64 `json:"gbps,omitempty"`
}

// PCIRole says what a function is.
type PCIRole string

// The roles.
const (
	PCIGPU        PCIRole = "gpu"
	PCINIC        PCIRole = "nic"
	PCIDataDirect PCIRole = "data-direct"
	PCIRootPort   PCIRole = "root-port"
	PCISwitch     PCIRole = "switch" // its upstream port
	PCISwitchPort PCIRole = "switch-port"
	PCIBridge     PCIRole = "bridge"
)

// PCIFunction is one function of the tree.
type PCIFunction struct {
	Address string  `json:"address"`
	Parent  string  `json:"parent,omitempty"`
	Role    PCIRole `json:"role"`
	// Name is GPU0 and up in order of address, as in nvidia-smi. A NIC has its RDMA
	// device's name, or NIC0 and up.
	Name  string `json:"name,omitempty"`
	Model string `json:"model"`
	NUMA  *int   `json:"numa_node,omitempty"`
	// CPUs lists a GPU's or NIC's local CPUs.
	CPUs string `json:"cpus,omitempty"`
	// Link is the link above the function, if it has one and it could be read.
	Link *PCILink `json:"link,omitempty"`
	// ACS is clear, redirect or unknown, for a root or switch port.
	ACS string `json:"acs,omitempty"`
	// Fabric marks a NIC that jobs are meant to use.
	Fabric bool `json:"fabric,omitempty"`
	// BestNIC is the address of the fabric NIC that a GPU should use.
	BestNIC string `json:"best_nic,omitempty"`
}

// PCILink is the state of a link. Modes read like "Gen4 x16".
type PCILink struct {
	Current string `json:"current"`
	// Working is the mode under load. It differs from Current only while a GPU idles.
	Working string `json:"working"`
	// Capable is the lower of the two ends' limits, if both are known.
	Capable string `json:"capable,omitempty"`
	// Gbps is the data that Working carries in each direction.
	Gbps float64 `json:"gbps"`
}

// PCIPath is the way between two devices.
type PCIPath struct {
	A string `json:"a"`
	B string `json:"b"`
	// Class is PIX, PXB, PHB, NODE or SYS, as in nvidia-smi topo. It and the fields below are of the PCIe path.
	Class string `json:"class"`
	// ACS is clear, redirect or unknown. Redirecting lists the ports that redirect.
	ACS         string   `json:"acs"`
	Redirecting []string `json:"redirecting,omitempty"`
	// CeilingGbps is null if a link is unknown, and between the ports of one card.
	CeilingGbps *float64 `json:"ceiling_gbps"`
	// LimitedBy is the function at the lower end of the link that sets the ceiling.
	LimitedBy string `json:"limited_by,omitempty"`
}
