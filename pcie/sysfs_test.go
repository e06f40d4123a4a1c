package pcie_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/pcie"
	"fabricprobe/test/machine"
)

func TestSysfsGivesEveryField(t *testing.T) {
	m := machine.New("n1")
	m.IOMMU = "DMA-FQ"
	part := machine.ConnectX7
	part.ATS, part.ACSAt, part.MPS = true, 0x230, 512
	nic := m.Root("0000:80:01.0", 1, machine.RootGen4).Add("0000:81:00.0", part)
	nic.Width, nic.ATSEnabled, nic.ACSControl = 8, true, 0x41
	nic.Uncorrectable, nic.Correctable = 1<<14, 1<<6
	nic.CorrectableCount, nic.NonFatalCount, nic.FatalCount = 7, 2, 1
	want := pcie.Function{
		Address: "0000:81:00.0", Parent: "0000:80:01.0", Root: "0000:80",
		Vendor: 0x15b3, Device: 0x1021, SubVendor: 0x15b3, Class: 0x0200, Driver: "mlx5_core", Type: pcie.Endpoint,
		NUMA: new(1), CPUs: "16-31", IOMMU: pcie.IOMMUTranslating, Extent: pcie.Full,
		Link: &pcie.Link{Speed: 4, Width: 8, MaxSpeed: 5, MaxWidth: 16}, MPS: 512, MRRS: 4096,
		ACS: &pcie.ACS{Supported: 0x7f, Enabled: 0x41}, ATS: new(true),
		AER:    &pcie.AER{Uncorrectable: 1 << 14, Correctable: 1 << 6},
		Errors: &pcie.ErrorCounts{Correctable: 7, NonFatal: 2, Fatal: 1},
	}
	for name, fsys := range map[string]fs.FS{"memory": m.FS(), "disk": os.DirFS(m.Write(t))} {
		inv, err := pcie.ReadSysfs(fsys)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, inv.Functions[1]); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestCutOffConfigIsUnknownNeverClear(t *testing.T) {
	// The PLX ports' ACS control register ends at 0xf2c.
	for size, want := range map[int]pcie.ACSState{
		0: pcie.ACSUnknown, 64: pcie.ACSUnknown, 256: pcie.ACSUnknown, 0xf28: pcie.ACSUnknown, 0xf2c: pcie.ACSRedirect,
	} {
		m := machine.ACSReport()
		m.ConfigBytes = size
		tree := pcie.NewTree(read(t, m))
		path := tree.Path(tree.GPUs()[0], tree.GPUs()[1])
		if path.ACS() != want {
			t.Errorf("with %d bytes ACS is %s, want %s", size, path.ACS(), want)
		}
		// The tree and the links need no privilege.
		if gbps, _ := path.Ceiling(); path.Distance != pcie.PIX || int(gbps) != 112 || len(path.Ports) != 2 {
			t.Errorf("with %d bytes the path is %s at %g Gb/s over %d ports", size, path.Distance, gbps, len(path.Ports))
		}
	}
}

func TestDamagedCapabilityListsAreUnknown(t *testing.T) {
	for name, damage := range map[string]func(config []byte){
		"standard list loops":      func(c []byte) { c[0x41] = 0x40 },
		"standard list in header":  func(c []byte) { c[0x34] = 0x10 },
		"extended list loops":      func(c []byte) { c[0x102], c[0x103] = 0x01, 0x10 },
		"extended list goes below": func(c []byte) { c[0x102], c[0x103] = 0x01, 0x04 },
		"extended space all ones":  func(c []byte) { copy(c[0x100:], "\xff\xff\xff\xff") },
		"extended space mirrored":  func(c []byte) { copy(c[0x100:], c[:0x100]) },
	} {
		m := machine.ACSReport()
		port := m.At("0000:8d:10.0")
		config := port.Config()
		damage(config)
		m.File(port.Dir()+"/config", string(config))
		if got := at(t, pcie.NewTree(read(t, m)), port.Address).ACSState(); got != pcie.ACSUnknown {
			t.Errorf("%s: ACS is %s", name, got)
		}
	}
}

func TestIntelChipsetPortsKeepACSControlAtEight(t *testing.T) {
	m := machine.New("n1")
	part := machine.RootGen3
	part.Device = 0xa110
	port := m.Root("0000:00:1c.0", 0, part)
	port.Add("0000:01:00.0", machine.P100)
	config := port.Config()
	config[part.ACSAt+8] = machine.ACSIsolating
	m.File(port.Dir()+"/config", string(config))
	f := read(t, m).Functions[0]
	if f.ACSState() != pcie.ACSRedirect || f.ClearACSCommand() != "setpci -s 0000:00:1c.0 ECAP_ACS+0x8.w=0000" {
		t.Errorf("ACS is %s, cleared by %q", f.ACSState(), f.ClearACSCommand())
	}
}

func TestUnsupportedRequestsAreNotCounted(t *testing.T) {
	m := machine.TwoPortsReport()
	m.File(m.At("0000:01:00.0").Dir()+"/aer_dev_nonfatal", "CmpltTO 1\nUnsupReq 40\nTOTAL_ERR_NONFATAL 41\n")
	if got := at(t, pcie.NewTree(read(t, m)), "0000:01:00.0").Errors.NonFatal; got != 1 {
		t.Errorf("%d non-fatal errors, want 1", got)
	}
}

// countingFS counts the config files opened.
type countingFS struct {
	fstest.MapFS
	opened atomic.Int32
}

func (c *countingFS) Open(name string) (fs.File, error) {
	if strings.HasSuffix(name, "/config") {
		c.opened.Add(1)
	}
	return c.MapFS.Open(name)
}

func TestOnlyWhatMattersIsWokenOrStored(t *testing.T) {
	fsys := &countingFS{MapFS: machine.HGX("n1").FS()}
	inv, err := pcie.ReadSysfs(fsys)
	if err != nil {
		t.Fatal(err)
	}
	// Eight branches of six, two more ports with two functions each, and the onboard NIC with its port.
	const want = 8*6 + 2*3 + 2
	trimmed := inv.Trim()
	if fsys.opened.Load() != want || len(trimmed.Functions) != want || trimmed.Total != len(inv.Functions) {
		t.Errorf("read %d and kept %d of %d functions, want %d", fsys.opened.Load(), len(trimmed.Functions), trimmed.Total, want)
	}
	stored, err := json.Marshal(trimmed)
	if err != nil {
		t.Fatal(err)
	}
	var loaded pcie.Inventory
	if err := json.Unmarshal(stored, &loaded); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(trimmed, loaded); diff != "" {
		t.Errorf("after JSON (-want +got):\n%s", diff)
	}
}

func TestOneBrokenFunctionStopsNoOther(t *testing.T) {
	m := machine.ACSReport()
	m.At("0000:8a:00.0").Gone = true
	root := m.Write(t)
	pipe := filepath.Join(root, m.At("0000:8b:00.0").Dir(), "config")
	if err := errors.Join(os.Remove(pipe), syscall.Mkfifo(pipe, 0o600)); err != nil {
		t.Fatal(err)
	}
	inv, err := pcie.ReadSysfs(os.DirFS(root))
	if err != nil {
		t.Fatal(err)
	}
	gpus := pcie.NewTree(inv).GPUs()
	if len(gpus) != 4 || !gpus[0].Unresponsive || gpus[1].Extent != "" || gpus[2].Extent != pcie.Full {
		t.Errorf("read %+v", gpus)
	}
}

func TestNoPCIBus(t *testing.T) {
	if _, err := pcie.ReadSysfs(fstest.MapFS{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func FuzzConfigSpace(f *testing.F) {
	for _, function := range machine.ACSReport().Functions()[:4] {
		f.Add(function.Config())
	}
	f.Fuzz(func(t *testing.T, config []byte) {
		decode := func(config []byte) pcie.Function {
			inv, err := pcie.ReadSysfs(fstest.MapFS{"sys/bus/pci/devices/0000:00:01.0/config": {Data: config}})
			if err != nil {
				t.Fatal(err)
			}
			return inv.Functions[0]
		}
		whole, half := decode(config), decode(config[:len(config)/2])
		if whole.ACSState() == pcie.ACSRedirect && half.ACSState() == pcie.ACSClear && half.ACS == nil {
			t.Errorf("cutting the read short turned %+v into %+v", whole, half)
		}
	})
}
