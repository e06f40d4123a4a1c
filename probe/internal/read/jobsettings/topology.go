package jobsettings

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
	"fabricprobe/probe/internal/facts/jobenv"
)

// defaultTopology is what NCCL loads when NCCL_TOPO_FILE is unset.
const defaultTopology = "/var/run/nvidia-topologyd/virtualTopology.xml"

// loadTopology reads the file on this machine, since clusters keep it at the same path everywhere.
func (r *Reader) loadTopology(ctx context.Context, name string) (*jobenv.Topology, error) {
	path := cmp.Or(name, defaultTopology)
	switch text, err := r.user.readFile(ctx, path); {
	case err == nil:
		return parseTopology(path, text)
	case errors.Is(err, fs.ErrNotExist) && r.job.Options.Elsewhere:
		return nil, fmt.Errorf("%s: %w", path, jobenv.ErrNotHere)
	case name != "":
		return nil, err
	}
	return nil, nil
}

type element struct {
	XMLName  xml.Name
	BusID    string     `xml:"busid,attr"`
	Class    string     `xml:"class,attr"`
	Children []*element `xml:",any"`
}

func (e *element) is(class, childName string) bool {
	named := func(child *element) bool { return child.XMLName.Local == childName }
	return strings.HasPrefix(e.Class, class) || slices.ContainsFunc(e.Children, named)
}

func parseTopology(path, text string) (*jobenv.Topology, error) {
	const maxDepth = 64
	decoder := xml.NewDecoder(strings.NewReader(text))
	// NCCL's own parser knows no encodings, and all that matters here is ASCII.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	var system element
	switch err := decoder.Decode(&system); {
	case errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%s holds no XML", path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	case system.XMLName.Local != "system":
		return nil, fmt.Errorf("%s is no NCCL topology: its top element is not <system>", path)
	}
	t, number := &jobenv.Topology{Path: path, Above: map[pcie.Address][]int{}}, 0
	var walk func(parent *element, above []int)
	walk = func(parent *element, above []int) {
		for _, e := range parent.Children {
			if address, err := pcie.ParseAddress(e.BusID); err == nil && e.XMLName.Local == "pci" && len(above) > 0 {
				t.Above[address] = above
				if e.is("0x03", "gpu") {
					t.GPUs = append(t.GPUs, address)
				} else if e.is("0x02", "nic") {
					t.NICs = append(t.NICs, address)
				}
			}
			if len(above) < maxDepth {
				number++
				walk(e, append(slices.Clip(above), number))
			}
		}
	}
	walk(&system, nil)
	return t, nil
}
