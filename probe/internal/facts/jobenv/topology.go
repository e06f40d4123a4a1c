package jobenv

import (
	"errors"
	"slices"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// ErrNotHere says that a file of the job's may well exist where the job runs.
var ErrNotHere = errors.New("it is not on this machine")

// Topology is an NCCL topology file, which overrides where sysfs places the devices that it lists.
type Topology struct {
	Path string
	// GPUs and NICs are the devices that it lists.
	GPUs, NICs []pcie.Address
	// Above numbers the CPU and the switches above each device, from the CPU down.
	Above map[pcie.Address][]int
}

// place finds a function under its own address or its card's, where NCCL puts all of a card's ports.
func (t *Topology) place(address pcie.Address) []int {
	if above, listed := t.Above[address]; listed {
		return above
	}
	card, _, _ := strings.Cut(string(address), ".")
	return t.Above[pcie.Address(card+".0")]
}

// Lists reports whether the file places a function.
func (t *Topology) Lists(address pcie.Address) bool { return t.place(address) != nil }

// Distance returns how far apart two functions are that the file lists.
func (t *Topology) Distance(a, b pcie.Address) pcie.Distance {
	aboveA, aboveB := t.place(a), t.place(b)
	switch {
	case aboveA[0] != aboveB[0]:
		return pcie.SYS
	case len(aboveA) == 1 || len(aboveB) == 1 || aboveA[1] != aboveB[1]:
		return pcie.PHB
	case slices.Equal(aboveA, aboveB):
		return pcie.PIX
	}
	return pcie.PXB
}

// Distance returns how far NCCL takes a port to be from a GPU. NCCL has no NODE: to it, that is PHB.
func (s *Settings) Distance(port facts.Port, gpu *pcie.Function) pcie.Distance {
	if t, nic := s.Topology, pcie.Address(port.Device.PCI); t != nil && t.Lists(nic) && t.Lists(gpu.Address) {
		return t.Distance(nic, gpu.Address)
	}
	if port.Function == nil {
		return pcie.Unplaced
	}
	if distance := s.Fabric.Tree().Distance(port.Function, gpu); distance != pcie.NODE {
		return distance
	}
	return pcie.PHB
}

// GPUDistance returns the Distance of a port's nearest GPU.
func (s *Settings) GPUDistance(port facts.Port) pcie.Distance {
	nearest := pcie.Unplaced
	for _, gpu := range s.GPUs {
		nearest = min(nearest, s.Distance(port, gpu))
	}
	return nearest
}
