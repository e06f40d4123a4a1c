package pairrun

import (
	"fmt"
	"strings"

	"fabricprobe/probe/internal/facts/rdma"
)

// Routes is what many one-way flows between two ports showed.
type Routes struct {
	Flows, Timed int
	MedianGbps   float64
	Bad          []BadFlow
	// GoodLabels are each end's flow labels of the QPs that worked both ways.
	GoodLabels [2][]int
	// Unsure says why the sweep proves nothing.
	Unsure string
}

// BadFlow fails, or with Gbps is slow.
type BadFlow struct {
	Sender, QP, FlowLabel int
	Gbps                  float64
}

// Faulty reports whether there was a sweep, and it found a bad route.
func (r *Routes) Faulty() bool { return r != nil && len(r.Bad) > 0 }

// Failed counts the flows that carry nothing.
func (r *Routes) Failed() (count int) {
	for _, flow := range r.Bad {
		if flow.Gbps == 0 {
			count++
		}
	}
	return count
}

// Describe gives the share of the flows that are bad.
func (r *Routes) Describe() string {
	share := func(count, of int, fate string) string {
		return fmt.Sprintf("%d of %d flows %s (%.1f%%, or 1 in %.0f)", count, of, fate,
			100*float64(count)/float64(of), float64(of)/float64(count))
	}
	var parts []string
	if failed := r.Failed(); failed > 0 {
		parts = append(parts, share(failed, r.Flows, "fail"))
	}
	if slow := len(r.Bad) - r.Failed(); slow > 0 {
		parts = append(parts, share(slow, r.Timed, "are slow"))
	}
	return strings.Join(parts, ", and ")
}

// OverUDP reports whether the path's packets have a source port for switches to hash.
func (p *Path) OverUDP() bool {
	return p.Sides[Local].IsEthernet() && p.Sides[Local].GID.Type != rdma.GIDRoCEv1
}

// SourcePort returns a flow's UDP source port, or 0 if it has none. Linux gives drivers one way to make it
// from the flow label (rdma_flow_label_to_udp_sport).
func (p *Path) SourcePort(flow BadFlow) int {
	const firstPort = 0xc000
	if !p.OverUDP() {
		return 0
	}
	return firstPort | (flow.FlowLabel^flow.FlowLabel>>portBits)&(1<<portBits-1)
}

// portBits is how many bits of a source port a flow label sets.
const portBits = 14

// FlowLabel returns that of a sweep's nth flow, counted from 1. An odd stride near the golden section spreads the
// ports evenly over both their low and their high bits, whichever a switch hashes.
func FlowLabel(n int) int {
	const stride = 10125
	return n * stride % (1 << portBits)
}
