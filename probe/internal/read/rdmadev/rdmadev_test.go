package rdmadev

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/machine"
)

var byValue = cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})

func oneCard() *machine.Node {
	m := machine.New("n1")
	slot := m.Root("0000:80:01.0", 1, machine.RootGen5)
	slot.Add("0000:81:00.0", machine.ConnectX7)
	slot.Add("0000:81:00.1", machine.ConnectX7)
	return machine.Boot(m)
}

func mustRead(t *testing.T, fsys fs.FS) []rdma.Device {
	t.Helper()
	devices, err := Read(fsys)
	if err != nil {
		t.Fatal(err)
	}
	return devices
}

func TestReadsBothLinkLayers(t *testing.T) {
	n := oneCard()
	n.AddRoCE("mlx5_10", "0000:81:00.1", 200, "10.1.2.3/22").GIDGap = 2
	n.AddInfiniBand("mlx5_2", "0000:81:00.0", 400).PKeys = []uint16{0x7fff, 0, 0x8003}
	devices := mustRead(t, n.FS())
	if len(devices) != 2 || devices[0].Name != "mlx5_2" {
		t.Fatalf("got %+v, want mlx5_2 and then mlx5_10", devices)
	}
	place := rdma.Place{PCI: "0000:81:00.0", NUMANode: 1, LocalCPUs: "16-31"}
	if devices[0].Place != place || devices[0].VerbsFile != "uverbs1" {
		t.Errorf("got %+v, want %+v and uverbs1", devices[0], place)
	}
	want := rdma.Port{
		Number: 1, State: rdma.StateActive, PhysState: "LinkUp", LinkLayer: rdma.InfiniBand, RateGbps: 400, Lanes: 4, Speed: "NDR",
		LID: 2, SMLID: 1, Netdev: "ib1", GIDSlots: 8, PKeySlots: 4, PKeys: []rdma.PKey{{Index: 0, Key: 0x7fff}, {Index: 2, Key: 0x8003}},
	}
	if diff := cmp.Diff(want, devices[0].Ports[0], cmpopts.IgnoreFields(rdma.Port{}, "GIDs", "Counters")); diff != "" {
		t.Error(diff)
	}
	best, _ := devices[1].Ports[0].BestGID()
	wantGID := rdma.GID{Index: 5, Address: netip.MustParseAddr("10.1.2.3"), Type: rdma.GIDRoCEv2, Netdev: "eth0"}
	if best != wantGID {
		t.Errorf("the best rdma.GID of a sparse table is %+v, want %+v", best, wantGID)
	}
	network := ReadNetwork(n.FS(), devices)
	if got := network.Prefix(best).String(); got != "10.1.2.3/22" || network.PrefixesAssumed {
		t.Errorf("prefix %s, assumed %v; want the route's /22", got, network.PrefixesAssumed)
	}
}

func TestPrefixIsAssumedOnlyWithoutRoutes(t *testing.T) {
	n := oneCard()
	n.AddRoCE("mlx5_0", "0000:81:00.0", 200, "10.1.2.3/22")
	n.File("proc/net/route", "")
	network := ReadNetwork(n.FS(), mustRead(t, n.FS()))
	if got := network.Netdev("eth0").Addresses; !network.PrefixesAssumed || fmt.Sprint(got) != "[10.1.2.3/24]" {
		t.Errorf("got %v, assumed %v", got, network.PrefixesAssumed)
	}
}

func TestSoftRoCESitsWhereItsNetdevDoes(t *testing.T) {
	for name, bond := range map[string][]bool{"plain": nil, "on a bond": {true, true}} {
		n := oneCard()
		nic := n.AddRoCE("rxe0", "0000:81:00.1", 10, "10.0.0.1/24")
		nic.Soft, nic.BondMembers = true, bond
		want := rdma.Place{PCI: "0000:81:00.1", NUMANode: 1, LocalCPUs: "16-31", Parent: "eth0"}
		if got := Locate(n.FS(), "rxe0"); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestDeviceWithoutSysfsEntryIsUnknown(t *testing.T) {
	empty := fstest.MapFS{}
	if place := Locate(empty, "sim0"); place != (rdma.Place{NUMANode: -1}) {
		t.Errorf("place %+v", place)
	}
	if counters := ReadCounters(empty, "sim0", 1); counters != nil {
		t.Errorf("counters %v", counters)
	}
	if _, err := ReadPort(empty, "sim0", 1); err == nil {
		t.Error("ReadPort found a port")
	}
}

// failing refuses the files whose names hold a word, as a device with dead firmware does.
type failing struct {
	fstest.MapFS
	word string
}

func (f failing) ReadFile(name string) ([]byte, error) {
	if strings.Contains(name, f.word) {
		return nil, &fs.PathError{Op: "read", Path: name, Err: syscall.EIO}
	}
	return f.MapFS.ReadFile(name)
}

func TestBrokenDeviceDoesNotStopTheOthers(t *testing.T) {
	n := oneCard()
	n.AddInfiniBand("mlx5_0", "0000:81:00.0", 400)
	n.AddInfiniBand("mlx5_1", "0000:81:00.1", 400).Counters["link_downed"] = 3
	devices := mustRead(t, failing{n.FS(), "mlx5_0/ports"})
	broken := devices[0]
	if !strings.Contains(broken.Unread, "input/output error") || broken.Ports[0].State != "" || broken.Ports[0].Counters != nil {
		t.Errorf("the broken device reads as %+v", broken)
	}
	counters := devices[1].Ports[0].Counters
	if _, listed := counters["lifespan"]; devices[1].Unread != "" || counters["link_downed"] != 3 || listed {
		t.Errorf("the healthy device reads as %+v", devices[1])
	}
}

func TestParseRate(t *testing.T) {
	for text, want := range map[string]string{
		"400 Gb/sec (4X NDR)": "400 4 NDR", "2.5 Gb/sec (1X SDR)": "2.5 1 SDR", "10 Gb/sec (4X)": "10 4 ",
		"": "0 0 ", "NaN Gb/sec (4X)": "0 0 ", "+Inf Gb/sec": "0 0 ", "-4 Gb/sec (1X)": "0 0 ",
	} {
		gbps, lanes, speed := parseRate(text)
		if got := fmt.Sprintf("%g %d %s", gbps, lanes, speed); got != want {
			t.Errorf("parseRate(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestKernelKnowsLoopback(t *testing.T) {
	for _, pid := range []int{0, os.Getpid()} {
		network := rdma.Network{Netdevs: []rdma.Netdev{{Name: "in-a-container"}}}
		if err := AskKernel(&network, pid); err != nil {
			t.Fatal(err)
		}
		want := netip.MustParsePrefix("127.0.0.1/8")
		if lo := network.Netdev("lo"); !network.Complete || lo == nil || !cmp.Equal(lo.Addresses[0], want, byValue) {
			t.Errorf("pid %d: got %+v", pid, network)
		}
		if network.Netdev("in-a-container") != nil {
			t.Errorf("pid %d: an interface of another namespace was kept", pid)
		}
	}
}

// FuzzAttribute puts any text in any one file of a healthy machine.
func FuzzAttribute(f *testing.F) {
	n := oneCard()
	n.AddRoCE("mlx5_0", "0000:81:00.0", 200, "10.1.2.3/22")
	n.AddInfiniBand("mlx5_1", "0000:81:00.1", 400)
	n.File("proc/net/if_inet6", "")
	files := n.FS()
	var names []string
	for name, file := range files {
		if file.Mode.IsRegular() && (strings.Contains(name, "infiniband/") || strings.Contains(name, "net/")) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for i, seed := range []string{"", "-1", "4: ", "1e999 Gb/sec (X)", "fe80::1%eth0", "eth0 zz zz 0 0 0 0 FFFFFFFFF", "00 1 ff"} {
		f.Add(uint16(i*17), seed)
	}
	f.Fuzz(func(t *testing.T, which uint16, text string) {
		name := names[int(which)%len(names)]
		original := files[name]
		files[name] = &fstest.MapFile{Data: []byte(text)}
		defer func() { files[name] = original }()
		devices := mustRead(t, files)
		if ReadNetwork(files, devices); len(devices) != 2 {
			t.Errorf("%s cost a device", name)
		}
	})
}

// watchedFS fails the test when a file with a word in its name is opened.
type watchedFS struct {
	fstest.MapFS
	t    *testing.T
	word string
}

func (w watchedFS) ReadFile(name string) ([]byte, error) {
	if strings.Contains(name, w.word) {
		w.t.Errorf("%s was read", name)
	}
	return w.MapFS.ReadFile(name)
}

func TestTheCountersOfAnNVSwitchBridgeAreLeftAlone(t *testing.T) {
	n := machine.Boot(machine.TwoPortsReport())
	n.AddInfiniBand("mlx5_0", "0000:41:00.0", 100).VPD = "SMDL=SW_MNG"
	n.AddInfiniBand("mlx5_1", "0000:41:00.1", 100)
	if devices, err := Read(watchedFS{n.FS(), t, "counters/"}); err != nil || len(devices) != 2 {
		t.Errorf("%v, %v", devices, err)
	}
}
