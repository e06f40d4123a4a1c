package jobenv

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/harness"
)

func settings(minor int, assignments string) *Settings {
	s := &Settings{Version: Version{Minor: minor}}
	for assignment := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(assignment, "=")
		s.List = append(s.List, Setting{Name: name, Value: value})
	}
	return s
}

func TestLinkDefaultsFollowTheVersion(t *testing.T) {
	for minor, timeout := range map[int]int{13: 14, 14: 18, 22: 18, 23: 20} {
		if got, want := settings(minor, "").Link(), (Link{QPs: 1, Timeout: timeout, RetryCount: 7, CrossNIC: 2}); got != want {
			t.Errorf("2.%d: got %+v, want %+v", minor, got, want)
		}
	}
	got := settings(21, "NCCL_IB_TC=0x6a NCCL_IB_SL=010 NCCL_IB_PKEY=1x NCCL_IB_QPS_PER_CONNECTION=4 NCCL_IB_TIMEOUT=99999999999999999999 NCCL_CROSS_NIC=on").Link()
	if want := (Link{TrafficClass: 106, SL: 8, PKeyIndex: 1, QPs: 4, Timeout: 18, RetryCount: 7}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestGIDSearch(t *testing.T) {
	// Each address takes two slots, RoCE v1 first.
	port := facts.Port{Port: &rdma.Port{LinkLayer: rdma.Ethernet}}
	for i, address := range []string{"fe80::1", "fd00::1", "10.0.0.1", "10.1.0.1"} {
		for k, kind := range []rdma.GIDType{rdma.GIDRoCEv1, rdma.GIDRoCEv2} {
			port.GIDs = append(port.GIDs, rdma.GID{Index: 2*i + k, Address: netip.MustParseAddr(address), Type: kind})
		}
	}
	for assignments, want := range map[string]int{
		"": 5, "NCCL_IB_ROCE_VERSION_NUM=1": 4, "NCCL_IB_ADDR_FAMILY=AF_INET6": 3, "NCCL_IB_ADDR_RANGE=10.1.0.0/16": 7,
		"NCCL_IB_ADDR_RANGE=10.2.0.0/16": 0, "NCCL_IB_ADDR_RANGE=10.1.0.0": 5, "NCCL_IB_GID_INDEX=9": 9,
	} {
		if got := settings(21, assignments).NCCLChoice(port).GIDIndex; got != want {
			t.Errorf("%q: got %d, want %d", assignments, got, want)
		}
	}
	if got := settings(21, "").ucxChoice(port).GIDIndex; got != 5 {
		t.Errorf("UCX takes %d, want 5", got)
	}
}

func TestVendorTopologiesLoad(t *testing.T) {
	for _, c := range []struct {
		file          string
		nics          int
		nic, gpu, far pcie.Address
		near          pcie.Distance
	}{
		{"aws-p4d-24xl.xml", 4, "0000:10:1b.0", "0000:10:1c.0", "0000:90:1c.0", pcie.PIX},
		{"azure-ndv5.xml", 8, "0101:00:00.0", "0001:00:00.0", "0009:00:00.0", pcie.PIX},
		{"oci-h100.xml", 8, "0000:0c:00.1", "0000:0f:00.0", "0000:89:00.0", pcie.PXB},
	} {
		t.Setenv("NCCL_TOPO_FILE", filepath.Join(harness.Captures(t), "nccl-xml", c.file))
		job, err := Read(t.Context(), Options{})
		if err != nil {
			t.Fatal(err)
		}
		s := job.On(t.Context(), &facts.Node{}, facts.Fabric{})
		if s.Topology == nil {
			t.Fatalf("%s: %v", c.file, s.TopologyError)
		}
		file := s.Topology
		if len(file.GPUs) != 8 || len(file.NICs) != c.nics || file.distance(c.nic, c.gpu) != c.near || file.distance(c.nic, c.far) != pcie.SYS {
			t.Errorf("%s: GPUs %v, NICs %v, nearest %v", c.file, file.GPUs, file.NICs, file.distance(c.nic, c.gpu))
		}
	}
}

func TestOnlySmallRegularFilesAreRead(t *testing.T) {
	dir := t.TempDir()
	pipe, large := filepath.Join(dir, "pipe"), filepath.Join(dir, "large")
	if err := unix.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(large, make([]byte, MaxFileBytes+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{pipe: "not a regular", dir: "not a regular", os.DevNull: "not a regular", "/proc/self/status": "not a regular", large: "limit of 1 MiB"} {
		if _, err := new(user).readFile(t.Context(), name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add("<system><cpu><pci busid=\"0000:01:00.0\" class=\"0x03\"><gpu/></pci><pci busid=\"0000:02:00.0\"><nic/></pci></cpu></system>")
	f.Add("export NCCL_DEBUG = 1\r\nNCCL_IB_HCA=^=a:1:2,,b\nHOME=x\n")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := ParseTopology("f", text); err == nil && len(file.GPUs) > 0 && len(file.NICs) > 0 {
			file.distance(file.GPUs[0], file.NICs[0])
		}
		found, _ := confFile{"f", strings.Split(text, "\n")}.parse(Version{Minor: 21})
		for _, setting := range found {
			if !strings.Contains(text, setting.Name+"="+setting.Value) {
				t.Errorf("%q is not in the file", setting.Name)
			}
			ParseNameList(setting.Value).Takes("mlx5_0", 1)
			ParseInt(setting.Value)
		}
	})
}
