package pcie_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/pcie"
	"fabricprobe/test/machine"
)

// randomMachine grows a tree of switches, GPUs and NICs with random links and ACS settings.
func randomMachine(seed uint64) *machine.Machine {
	r, m, bus := rand.New(rand.NewPCG(seed, 0)), machine.New("random"), 0
	limited := func(p machine.Part) machine.Part {
		p.MPS = 128 << r.IntN(3)
		return p.Limited(1+r.IntN(5), 1<<r.IntN(5))
	}
	var fill func(port *machine.Function, depth int)
	fill = func(port *machine.Function, depth int) {
		port.ACSControl = uint16(r.IntN(0x80) * r.IntN(2))
		bus++
		if depth == 2 || r.IntN(2) == 0 {
			part := []machine.Part{machine.H100, machine.ConnectX7}[r.IntN(2)]
			port.Add(fmt.Sprintf("0000:%02x:00.0", bus), limited(part)).Uncorrectable = r.Uint32() & 0x3ff030
			return
		}
		up := port.Add(fmt.Sprintf("0000:%02x:00.0", bus), limited(machine.PLXUp))
		bus++
		inner := bus
		for slot := range 1 + r.IntN(3) {
			fill(up.Add(fmt.Sprintf("0000:%02x:%02x.0", inner, slot), limited(machine.PLXDown)), depth+1)
		}
	}
	for numa := range 1 + r.IntN(2) {
		root := bus
		for slot := range 1 + r.IntN(2) {
			fill(m.Root(fmt.Sprintf("0000:%02x:%02x.0", root, slot), numa, limited(machine.RootGen5)), 0)
		}
		bus++
	}
	return m
}

func TestSysfsHexAndTextAgreeOnRandomMachines(t *testing.T) {
	for seed := range uint64(25) {
		m := randomMachine(seed)
		want := registersOf(read(t, m))
		for name, text := range map[string]string{"hex": m.Hex(), "text": lspci(t, m.Hex(), "-vvv")} {
			if diff := cmp.Diff(want, registersOf(parse(t, text))); diff != "" {
				t.Fatalf("seed %d (-sysfs +%s):\n%s", seed, name, diff)
			}
		}
	}
}

// redirectingAbove walks the builder's own tree from f up to the first bridge that is also above other.
func redirectingAbove(f, other *machine.Function) (ports []pcie.Address) {
	for ; f != nil; f = f.Parent() {
		for o := other; o != nil; o = o.Parent() {
			if o == f {
				return ports
			}
		}
		if f.ACSControl&0x2c != 0 {
			ports = append(ports, pcie.Address(f.Address))
		}
	}
	return ports
}

func TestPathsOnRandomMachines(t *testing.T) {
	for seed := range uint64(40) {
		m := randomMachine(seed)
		tree := pcie.NewTree(parse(t, m.Hex()))
		devices := slices.Concat(tree.GPUs(), tree.NICs())
		for i, a := range devices {
			for _, b := range devices[:i] {
				there, back := tree.Path(a, b), tree.Path(b, a)
				gbps, _ := there.Ceiling()
				if gbpsBack, _ := back.Ceiling(); gbps != gbpsBack || there.Distance != back.Distance {
					t.Fatalf("seed %d: %s to %s differs from the way back", seed, a.Address, b.Address)
				}
				if gbps <= 0 || gbps > a.Link.Capable().Gbps(a.MPS) || gbps > b.Link.Capable().Gbps(b.MPS) {
					t.Fatalf("seed %d: %s to %s carries %g Gb/s", seed, a.Address, b.Address, gbps)
				}
				builtA, builtB := m.At(string(a.Address)), m.At(string(b.Address))
				want := slices.Concat(redirectingAbove(builtA, builtB), redirectingAbove(builtB, builtA))
				var got []pcie.Address
				for _, port := range there.Redirecting() {
					got = append(got, port.Address)
				}
				slices.Sort(want)
				if !slices.Equal(slices.Sorted(slices.Values(got)), want) {
					t.Fatalf("seed %d: %s to %s is redirected by %v, want %v", seed, a.Address, b.Address, got, want)
				}
			}
		}
	}
}
