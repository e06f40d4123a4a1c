package pcie_test

import (
	"fmt"
	"math"
	"testing"

	"fabricprobe/pcie"
	"fabricprobe/test/machine"
)

// below adds a switch under a port, and returns its two downstream ports.
func below(port *machine.Function, bus int, up, down machine.Part) (first, second *machine.Function) {
	head := port.Add(fmt.Sprintf("0000:%02x:00.0", bus), up)
	return head.Add(fmt.Sprintf("0000:%02x:00.0", bus+1), down), head.Add(fmt.Sprintf("0000:%02x:01.0", bus+1), down)
}

// assorted has every kind of distance, a two-tier switch, VFs and a VMD domain.
func assorted() *machine.Machine {
	m := machine.New("n1")
	left, right := below(m.Root("0000:00:01.0", 0, machine.RootGen5), 0x01, machine.PEX89Up, machine.PEX89Down)
	tier, _ := below(left, 0x03, machine.PEX89Up.Limited(1, 1), machine.PEX89Down)
	tier.Add("0000:05:00.0", machine.H100).Gen = 1 // idle
	tier, cascade := below(right, 0x07, machine.PEX89Up.Limited(1, 1), machine.PEX89Down)
	pf := tier.Add("0000:09:00.0", machine.ConnectX7)
	tier.Add("0000:09:00.1", machine.ConnectX7)
	tier.Add("0000:0a:00.2", machine.ConnectXVF).PF = pf
	plx, _ := below(cascade, 0x0b, machine.PLXUp, machine.PLXDown.Limited(4, 16))
	plx.Add("0000:0d:00.0", machine.ConnectX6)
	m.Root("0000:00:02.0", 0, machine.RootGen4).Add("0000:10:00.0", machine.ConnectX6Lx)
	m.Root("0000:40:01.0", 0, machine.RootGen5).Add("0000:41:00.0", machine.ConnectX7)
	m.Root("0000:80:01.0", 1, machine.RootGen5).Add("0000:81:00.0", machine.ConnectX7).Width = 4
	m.Root("0000:80:00.5", 1, machine.VMD).Add("10000:e0:02.0", machine.RootGen4).Add("10000:e1:00.0", machine.ConnectX6)
	return m
}

func TestPaths(t *testing.T) {
	tree := pcie.NewTree(read(t, assorted()))
	const gpu = "0000:05:00.0"
	for _, c := range []struct {
		name, a, b string
		distance   pcie.Distance
		gbps       float64
		limit      pcie.Address
	}{
		{"two tiers of one switch", gpu, "0000:09:00.0", pcie.PIX, 451, gpu},
		{"a second function", gpu, "0000:09:00.1", pcie.PIX, 451, gpu},
		{"a VF on the next bus", "0000:0a:00.2", gpu, pcie.PIX, 451, "0000:09:00.0"},
		{"one card", "0000:09:00.0", "0000:09:00.1", pcie.PIX, 0, ""},
		{"a slower switch between", gpu, "0000:0d:00.0", pcie.PXB, 113, "0000:0b:00.0"},
		{"one host bridge", gpu, "0000:10:00.0", pcie.PHB, 113, "0000:10:00.0"},
		{"two host bridges", gpu, "0000:41:00.0", pcie.NODE, 451, gpu},
		{"two sockets", gpu, "0000:81:00.0", pcie.SYS, 113, "0000:81:00.0"},
		{"through VMD", "0000:81:00.0", "10000:e1:00.0", pcie.PHB, 113, "0000:81:00.0"},
	} {
		path := tree.Path(at(t, tree, c.a), at(t, tree, c.b))
		gbps, hop := path.Ceiling()
		var limit pcie.Address
		if hop.Device != nil {
			limit = hop.Device.Address
		}
		if path.Distance != c.distance || math.Round(gbps) != c.gbps || limit != c.limit || path.ACS() != pcie.ACSClear {
			t.Errorf("%s: %s at %.0f Gb/s set by %q, ACS %s; want %s at %g set by %q",
				c.name, path.Distance, gbps, limit, path.ACS(), c.distance, c.gbps, c.limit)
		}
	}
	if n := len(tree.NICs()); n != 7 {
		t.Errorf("%d NICs, want the 7 physical functions", n)
	}
}

func TestTwoBroadcomChipsAreTwoSwitches(t *testing.T) {
	m := assorted()
	m.At("0000:03:00.0").SubVendor = 0x10de
	tree := pcie.NewTree(read(t, m))
	if got := tree.Distance(at(t, tree, "0000:05:00.0"), at(t, tree, "0000:09:00.0")); got != pcie.PXB {
		t.Errorf("got %s", got)
	}
}

func TestTheSwitchOnAnAMDGPUMayIdle(t *testing.T) {
	for vendor, degraded := range map[uint16]bool{0x1002: false, 0x10b5: true} {
		m, up := machine.New("n1"), machine.PLXUp
		up.Vendor = vendor
		port, _ := below(m.Root("0000:00:01.0", 0, machine.RootGen3), 1, up, machine.PLXDown)
		port.Add("0000:03:00.0", machine.Part{Vendor: 0x1002, Class: 0x0380, MaxGen: 3, MaxWidth: 16})
		port.Parent().Gen = 1
		tree := pcie.NewTree(read(t, m))
		if got := tree.HostPath(tree.GPUs()[0]).Hops[1].Degraded(); got != degraded {
			t.Errorf("a switch of vendor %04x at Gen1: degraded is %v", vendor, got)
		}
	}
}

func TestTheSwitchOnAnAMDGPURedirectsNothing(t *testing.T) {
	for vendor, want := range map[uint16]pcie.ACSState{0x1002: pcie.ACSClear, 0x10b5: pcie.ACSRedirect} {
		m, down := machine.New("n1"), machine.PLXDown
		down.Vendor = vendor
		port, _ := below(m.Root("0000:00:01.0", 0, machine.RootGen3), 1, machine.PLXUp, down)
		port.Add("0000:03:00.0", machine.Part{Vendor: 0x1002, Class: 0x0380, MaxGen: 3, MaxWidth: 16})
		port.ACSControl = machine.ACSIsolating
		tree := pcie.NewTree(read(t, m))
		if got := tree.HostPath(tree.GPUs()[0]).ACS(); got != want {
			t.Errorf("a port of vendor %04x: got %v, want %v", vendor, got, want)
		}
	}
}

func TestHostPathTakesTheSmallestPayload(t *testing.T) {
	m := machine.TwoPortsReport()
	m.At("0000:40:01.1").MPS = 128
	tree := pcie.NewTree(read(t, m))
	if gbps, _ := tree.HostPath(tree.NICs()[1]).Ceiling(); math.Round(gbps) != 204 {
		t.Errorf("got %.1f Gb/s", gbps)
	}
}

func TestAVirtualBridgeSetsNoCeiling(t *testing.T) {
	m := machine.New("guest")
	m.Root("0000:00:00.0", -1, machine.QEMUHost)
	port, _ := below(m.Root("0000:00:02.0", -1, machine.RootQEMU), 1, machine.PLXUp.Limited(1, 1), machine.PLXDown.Limited(1, 1))
	nic := port.Add("0000:03:00.0", machine.ConnectX7)
	nic.Gen, nic.Width = 5, 16
	tree := pcie.NewTree(read(t, m))
	path := tree.HostPath(tree.NICs()[0])
	if gbps, _ := path.Ceiling(); math.Round(gbps) != 451 || path.ACS() != pcie.ACSUnknown {
		t.Errorf("got %.0f Gb/s, ACS %s", gbps, path.ACS())
	}
}

func TestOnlyRedirectingBitsCount(t *testing.T) {
	for bit, want := range []pcie.ACSState{
		pcie.ACSClear, pcie.ACSClear, pcie.ACSRedirect, pcie.ACSRedirect, pcie.ACSClear, pcie.ACSRedirect, pcie.ACSClear,
	} {
		m := machine.ACSReport()
		m.At("0000:89:08.0").ACSControl, m.At("0000:89:10.0").ACSControl = 1<<bit, 0
		m.At("0000:80:02.0").ACSControl = machine.ACSIsolating // above the switch, so off the path
		tree := pcie.NewTree(read(t, m))
		if got := tree.Path(tree.GPUs()[0], tree.GPUs()[1]).ACS(); got != want {
			t.Errorf("with bit %d ACS is %s, want %s", bit, got, want)
		}
	}
}

func TestTreeSurvivesLoopsAndDuplicates(t *testing.T) {
	tree := pcie.NewTree(pcie.Inventory{Functions: []pcie.Function{
		{Address: "0000:02:00.0", Parent: "0000:01:00.0", Class: 0x0302},
		{Address: "0000:01:00.0", Parent: "0000:02:00.0", Class: 0x0302},
		{Address: "0000:01:00.0", Class: 0x0302},
		{Address: "0000:03:00.0", Parent: "0000:03:00.0", Class: 0x0302},
		{Class: 0x0302},
	}})
	gpus := tree.GPUs()
	if len(gpus) != 4 {
		t.Fatalf("%d GPUs", len(gpus))
	}
	for _, a := range gpus {
		for _, b := range gpus {
			if gbps, _ := tree.Path(a, b).Ceiling(); gbps != 0 {
				t.Errorf("%s to %s carries %g Gb/s over unknown links", a.Address, b.Address, gbps)
			}
		}
	}
}
