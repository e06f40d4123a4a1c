package pcie_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"fabricprobe/pcie"
	"fabricprobe/test/machine"
)

func read(tb testing.TB, m *machine.Machine) pcie.Inventory {
	tb.Helper()
	inv, err := pcie.ReadSysfs(m.FS())
	if err != nil {
		tb.Fatal(err)
	}
	return inv
}

func parse(tb testing.TB, text string) pcie.Inventory {
	tb.Helper()
	inv, err := pcie.ParseLspci([]byte(text))
	if err != nil {
		tb.Fatal(err)
	}
	return inv
}

func at(tb testing.TB, tree *pcie.Tree, address string) *pcie.Function {
	tb.Helper()
	f := tree.Function(pcie.Address(address))
	if f == nil {
		tb.Fatalf("no function at %s", address)
	}
	return f
}

func slurp(tb testing.TB, path ...string) string {
	tb.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

// lspci has the real lspci decode a hex dump.
func lspci(tb testing.TB, dump string, flags ...string) string {
	tb.Helper()
	if _, err := exec.LookPath("lspci"); err != nil {
		tb.Skip("lspci is not installed")
	}
	file := filepath.Join(tb.TempDir(), "dump")
	if err := os.WriteFile(file, []byte(dump), 0o600); err != nil {
		tb.Fatal(err)
	}
	var stderr bytes.Buffer
	cmd := exec.Command("lspci", append([]string{"-F", file}, flags...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("lspci %v: %v\n%s", flags, err, &stderr)
	}
	return string(out)
}

// registers is what config space alone tells of a function.
type registers struct {
	Address, Parent pcie.Address
	Root            string
	Type            pcie.Type
	GPU, NIC        bool
	Link            *pcie.Link
	MPS, MRRS       int
	ACS             *pcie.ACS
	State           pcie.ACSState
	ATS             *bool
	AER             *pcie.AER
}

func registersOf(inv pcie.Inventory) []registers {
	var all []registers
	for _, f := range inv.Functions {
		r := registers{f.Address, f.Parent, f.Root, f.Type, f.IsGPU(), f.IsNIC(), f.Link, f.MPS, f.MRRS, f.ACS, "", f.ATS, f.AER}
		if f.Type == pcie.RootPort || f.Type == pcie.DownstreamPort {
			r.State = f.ACSState()
		}
		all = append(all, r)
	}
	return all
}
