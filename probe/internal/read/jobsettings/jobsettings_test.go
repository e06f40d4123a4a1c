package jobsettings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/test/harness"
)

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
		job, err := Read(t.Context(), jobenv.Options{})
		if err != nil {
			t.Fatal(err)
		}
		node := &facts.Node{}
		s := job.On(t.Context(), node, node.Fabric(nil))
		if s.Topology == nil {
			t.Fatalf("%s: %v", c.file, s.TopologyError)
		}
		file := s.Topology
		near, far := file.Distance(c.nic, c.gpu), file.Distance(c.nic, c.far)
		if len(file.GPUs) != 8 || len(file.NICs) != c.nics || near != c.near || far != pcie.SYS {
			t.Errorf("%s: GPUs %v, NICs %v, nearest %v", c.file, file.GPUs, file.NICs, file.Distance(c.nic, c.gpu))
		}
	}
}

func TestOnlySmallRegularFilesAreRead(t *testing.T) {
	dir := t.TempDir()
	pipe, large := filepath.Join(dir, "pipe"), filepath.Join(dir, "large")
	if err := unix.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(large, make([]byte, maxFileBytes+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		pipe: "not a regular", dir: "not a regular", os.DevNull: "not a regular", "/proc/self/status": "not a regular",
		large: "limit of 1 MiB",
	} {
		if _, err := new(user).readFile(t.Context(), name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add("<system><cpu><pci busid=\"0000:01:00.0\" class=\"0x03\"><gpu/></pci><pci busid=\"0000:02:00.0\"><nic/></pci></cpu></system>")
	f.Add("export NCCL_DEBUG = 1\r\nNCCL_IB_HCA=^=a:1:2,,b\nHOME=x\n")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := parseTopology("f", text); err == nil && len(file.GPUs) > 0 && len(file.NICs) > 0 {
			file.Distance(file.GPUs[0], file.NICs[0])
		}
		found, _ := confFile{"f", strings.Split(text, "\n")}.parse(jobenv.Version{Minor: 21})
		for _, setting := range found {
			if !strings.Contains(text, setting.Name+"="+setting.Value) {
				t.Errorf("%q is not in the file", setting.Name)
			}
			jobenv.ParseNameList(setting.Value).Takes("mlx5_0", 1)
			jobenv.ParseInt(setting.Value)
		}
	})
}
