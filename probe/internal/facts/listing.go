package facts

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
)

// Listing holds GPUs and NICs as nvidia-smi shows them: by their labels, and with no PCI tree.
type Listing struct {
	GPUs []ListedGPU `json:"gpus,omitempty"`
	// NICs and Paths come from the matrix of `nvidia-smi topo -m`.
	NICs  []string     `json:"nics,omitempty"`
	Paths []ListedPath `json:"paths,omitempty"`
}

// ListedGPU is a GPU of a Listing. Links is 0 if its NVLinks are not shown.
type ListedGPU struct {
	Label   string `json:"label"`
	Model   string `json:"model,omitempty"`
	Links   int    `json:"links,omitempty"`
	LinksUp int    `json:"links_up,omitempty"`
}

// ListedPath is a cell of the matrix. Class is such as PIX, SYS or NV12.
type ListedPath struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Class string `json:"class"`
}

// BetweenGPUs reports whether both ends are GPUs.
func (p ListedPath) BetweenGPUs() bool {
	return strings.HasPrefix(p.From, "GPU") && strings.HasPrefix(p.To, "GPU")
}

// Class returns that of the path between two labels, or "".
func (l *Listing) Class(a, b string) string {
	path, _ := lists.Find(l.Paths, func(p ListedPath) bool { return p.From == a && p.To == b || p.From == b && p.To == a })
	return path.Class
}

func fillListing(to, from *Node) {
	gpus := slices.Clone(withNew(to.Listing.GPUs, from.Listing.GPUs, func(gpu ListedGPU) string { return gpu.Label }))
	for i := range gpus {
		if slices.Contains(from.Listing.GPUs, gpus[i]) {
			continue
		}
		other, _ := lists.Find(from.Listing.GPUs, func(gpu ListedGPU) bool { return gpu.Label == gpus[i].Label })
		fillEmptyFields(&gpus[i], other)
	}
	to.Listing.GPUs = gpus
	fillEmptyFields(&to.Listing, from.Listing)
}
