package facts

import (
	"fmt"

	"fabricprobe/probe/internal/facts/rdma"
)

// VerbsInventory is what libibverbs lists on a node, and so what it can test with.
type VerbsInventory struct {
	Host string `json:"host"`
	// Kernel is the boot ID. Ends that share it share their CPUs.
	Kernel  string        `json:"kernel,omitempty"`
	Devices []VerbsDevice `json:"devices"`
	// Fault says why the devices could not be listed.
	Fault *Fault `json:"fault,omitempty"`
}

// VerbsDevice is an RDMA device as libibverbs sees it.
type VerbsDevice struct {
	Name string `json:"name"`
	rdma.Place
	// Model is equal for devices of one kind.
	Model      string      `json:"model,omitempty"`
	QueueDepth int         `json:"queue_depth,omitempty"`
	Ports      []VerbsPort `json:"ports,omitempty"`
	// Fault says why the device could not be opened or queried.
	Fault *Fault `json:"fault,omitempty"`
}

// VerbsPort adds what only libibverbs knows to a port's facts.
type VerbsPort struct {
	rdma.Port
	MTU        int  `json:"mtu"`
	MaxMessage int  `json:"max_message"`
	NeedsGRH   bool `json:"needs_grh,omitempty"`
}

// Usable returns an error if the node has no libibverbs or no RDMA device. A device that is broken
// or stuck is no error, since a test reports it as a finding.
func (inventory VerbsInventory) Usable() error {
	switch fault := inventory.Fault; {
	case len(inventory.Devices) > 0:
		return nil
	case fault == nil:
		return fmt.Errorf("%s has no RDMA device that libibverbs can use: `fabricprobe node` there says what it has", inventory.Host)
	case fault.Kind == FaultNoLibrary:
		return fmt.Errorf("on %s, %w: install rdma-core", inventory.Host, fault)
	case !Hung(fault):
		return fmt.Errorf("%s has no RDMA device that libibverbs can use: %w", inventory.Host, fault)
	}
	return nil
}
