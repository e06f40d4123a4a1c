package paircheck_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

func TestMain(m *testing.M) { checktest.Main(m, "pair") }

const local, remote = pairrun.Local, pairrun.Remote

const (
	switchUp = "0000:01:00.0"
	gpuPort  = "0000:02:02.0"
)

// switchedNode has two 200 Gb/s NICs and a GPU on one switch, with every link Gen4 x16.
func switchedNode(host string, number byte) *pairrun.End {
	function := func(address, parent pcie.Address, kind pcie.Type, vendor, class pcie.ID) pcie.Function {
		return pcie.Function{
			Address: address, Parent: parent, Root: "0000:00", Type: kind, Vendor: vendor, Class: class, Extent: pcie.Full, MPS: 256,
			Link: &pcie.Link{Speed: 4, Width: 16, MaxSpeed: 4, MaxWidth: 16},
		}
	}
	const bridge, plx = 0x0604, 0x10b5
	node := &facts.Node{PCI: pcie.Inventory{Functions: []pcie.Function{
		function("0000:00:01.0", "", pcie.RootPort, 0x8086, bridge), function(switchUp, "0000:00:01.0", pcie.UpstreamPort, plx, bridge),
		function("0000:02:00.0", switchUp, pcie.DownstreamPort, plx, bridge),
		function("0000:02:01.0", switchUp, pcie.DownstreamPort, plx, bridge),
		function(gpuPort, switchUp, pcie.DownstreamPort, plx, bridge),
		function("0000:03:00.0", "0000:02:00.0", pcie.Endpoint, 0x15b3, 0x0207),
		function("0000:04:00.0", "0000:02:01.0", pcie.Endpoint, 0x15b3, 0x0207),
		function("0000:05:00.0", gpuPort, pcie.Endpoint, 0x10de, 0x0302),
	}}}
	e := &pairrun.End{VerbsInventory: facts.VerbsInventory{Host: host, Kernel: host}, Node: node, Tree: node.Tree()}
	for rail, address := range []string{"0000:03:00.0", "0000:04:00.0"} {
		gid := rdma.GID{Address: netip.AddrFrom4([4]byte{10, 0, byte(rail), number}), Type: rdma.GIDRoCEv2}
		port := pairrun.Port{
			End: e, Device: &facts.VerbsDevice{Name: fmt.Sprint("mlx5_", rail), Place: rdma.Place{PCI: address}},
			VerbsPort: &facts.VerbsPort{
				MTU: 4096, Port: rdma.Port{Number: 1, LinkLayer: rdma.Ethernet, RateGbps: 200, GIDs: []rdma.GID{gid}},
			},
		}
		e.Ports, e.Chosen = append(e.Ports, port), append(e.Chosen, port.Name())
	}
	return e
}

// record is a run between two switched nodes, whose rails work and have not been loaded yet.
type record struct {
	*pairrun.Run
	first, second *pairrun.Trial
}

func switchedPair() record {
	r := record{Run: &pairrun.Run{Ends: [2]*pairrun.End{switchedNode("n1", 1), switchedNode("n2", 2)}, Matched: true}}
	r.first, r.second = r.try(0, 0), r.try(1, 1)
	for _, t := range r.Trials {
		t.Reached, t.Carries, t.IsRail = true, true, true
		t.GPUs = [2]*pcie.Function{r.Ends[local].Tree.GPUs()[0], r.Ends[remote].Tree.GPUs()[0]}
	}
	return r
}

// try adds a trial between the ports at those positions.
func (r record) try(positions ...int) *pairrun.Trial {
	t := &pairrun.Trial{Path: pairrun.Path{MTU: 4096, Global: true}}
	for at, position := range positions {
		port := r.Ends[at].Ports[position]
		t.Sides[at] = pairrun.Side{Port: port, GID: port.GIDs[0]}
	}
	r.Trials = append(r.Trials, t)
	return t
}

// read adds a reading of one second, taken twice.
func read(t *pairrun.Trial, memory probe.Memory, gbps float64) *pairrun.Reading {
	flow := pairrun.Flow{Writes: uint64(gbps * 1e9 / 8 / pairrun.JudgedSize), Elapsed: time.Second}
	r := &pairrun.Reading{Memory: memory, Size: pairrun.JudgedSize, Other: &gbps}
	r.Elapsed, r.Flows = time.Second, []pairrun.Flow{flow}
	t.Readings = append(t.Readings, r)
	return r
}

// timedOut is a write that used up its retries.
func timedOut(step pairrun.Step) *pairrun.Failure {
	return &pairrun.Failure{Step: step, Fault: &facts.Fault{Kind: facts.FaultCompletion, Status: 12, Message: "retries exceeded"}}
}

func kill(trials ...*pairrun.Trial) {
	for _, t := range trials {
		t.Reached, t.Carries, t.Failure = false, false, timedOut(pairrun.StepSmallWrite)
	}
}

func count(t *pairrun.Trial, counter string, before, after uint64) {
	t.Before[local].Counters, t.After[local].Counters = rdma.Counters{counter: before}, rdma.Counters{counter: after}
}

type ruleCase struct {
	name  string
	plant func(record)
	// want has checktest.Want's entries, apart by semicolons.
	want string
	says []string
}

func judge(t *testing.T, cases []ruleCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			r := switchedPair()
			c.plant(r)
			result, _ := suite.PairLinks(r.Run)
			checktest.Want(t, result, strings.FieldsFunc(c.want, func(r rune) bool { return r == ';' })...)
			checktest.Says(t, result, c.says...)
		})
	}
}
