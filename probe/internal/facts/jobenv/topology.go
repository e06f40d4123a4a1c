package jobenv

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// defaultTopology is what NCCL loads when NCCL_TOPO_FILE is unset.
const defaultTopology = "/var/run/nvidia-topologyd/virtualTopology.xml"

// ErrNotHere says that a file of the job's may well exist where the job runs.
var ErrNotHere = errors.New("it is not on this machine")

// Topology is an NCCL topology file, which overrides where sysfs places the devices that it lists.
type Topology struct {
	Path string
	// GPUs and NICs are the devices that it lists.
	GPUs, NICs []pcie.Address
	// places holds the elements above each device, from its CPU down.
	places map[pcie.Address][]*element
}

type element struct {
	XMLName  xml.Name
	BusID    string     `xml:"busid,attr"`
	Class    string     `xml:"class,attr"`
	Children []*element `xml:",any"`
}

// topologyFile is the outcome of loading one, which many nodes share.
type topologyFile struct {
	topology *Topology
	err      error
}

// loadTopology reads the file on this machine, since clusters keep it at the same path everywhere.
func (s *Settings) loadTopology(ctx context.Context) (*Topology, error) {
	job, name := s.Job, s.Text("NCCL_TOPO_FILE")
	if _, named := s.Get("NCCL_TOPO_FILE"); name == "" && (named || job.Options.Elsewhere) {
		return nil, nil
	}
	file, loaded := job.topologies[name]
	if loaded {
		return file.topology, file.err
	}
	path := cmp.Or(name, defaultTopology)
	switch text, err := job.user.readFile(ctx, path); {
	case err == nil:
		file.topology, file.err = ParseTopology(path, text)
	case errors.Is(err, fs.ErrNotExist) && job.Options.Elsewhere:
		file.err = fmt.Errorf("%s: %w", path, ErrNotHere)
	case name != "":
		file.err = err
	}
	job.topologies[name] = file
	return file.topology, file.err
}

// ParseTopology reads the XML of a topology file.
func ParseTopology(path, text string) (*Topology, error) {
	const maxDepth = 64
	decoder := xml.NewDecoder(strings.NewReader(text))
	// NCCL's own parser knows no encodings, and all that matters here is ASCII.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var system element
	if err := decoder.Decode(&system); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s holds no XML", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if system.XMLName.Local != "system" {
		return nil, fmt.Errorf("%s is no NCCL topology: its top element is not <system>", path)
	}
	t := &Topology{Path: path, places: map[pcie.Address][]*element{}}
	var walk func(parent *element, above []*element)
	walk = func(parent *element, above []*element) {
		for _, e := range parent.Children {
			if address, err := pcie.ParseAddress(e.BusID); err == nil && e.XMLName.Local == "pci" {
				t.add(address, e, above)
			}
			if len(above) < maxDepth {
				walk(e, append(slices.Clip(above), e))
			}
		}
	}
	walk(&system, nil)
	return t, nil
}

func (t *Topology) add(address pcie.Address, e *element, above []*element) {
	holds := func(name string) bool {
		return slices.ContainsFunc(e.Children, func(child *element) bool { return child.XMLName.Local == name })
	}
	if len(above) == 0 {
		return
	}
	t.places[address] = above
	if strings.HasPrefix(e.Class, "0x03") || holds("gpu") {
		t.GPUs = append(t.GPUs, address)
	} else if strings.HasPrefix(e.Class, "0x02") || holds("nic") {
		t.NICs = append(t.NICs, address)
	}
}

// place finds a function under its own address or its card's, where NCCL puts all of a card's ports.
func (t *Topology) place(address pcie.Address) []*element {
	if above, listed := t.places[address]; listed {
		return above
	}
	card, _, _ := strings.Cut(string(address), ".")
	return t.places[pcie.Address(card+".0")]
}

// Lists reports whether the file places a function.
func (t *Topology) Lists(address pcie.Address) bool { return t.place(address) != nil }

func (t *Topology) distance(a, b pcie.Address) pcie.Distance {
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
		return t.distance(nic, gpu.Address)
	}
	if port.Function == nil {
		return pcie.Unplaced
	}
	if distance := s.fabric.Tree().Distance(port.Function, gpu); distance != pcie.NODE {
		return distance
	}
	return pcie.PHB
}

// GPUDistance returns the Distance of a port's nearest GPU.
func (s *Settings) GPUDistance(port facts.Port) pcie.Distance {
	nearest := pcie.Unplaced
	for _, gpu := range s.fabric.Tree().GPUs() {
		nearest = min(nearest, s.Distance(port, gpu))
	}
	return nearest
}
