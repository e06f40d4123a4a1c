package pciecheck_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/machine"
)

// rig is a test machine, with the facts that do not come from PCI.
type rig struct {
	*machine.Machine
	host facts.Host
	rdma []rdma.Device
}

func bareMetal(m *machine.Machine) *rig {
	return &rig{Machine: m, host: facts.Host{Platform: facts.BareMetal, IOMMU: facts.IOMMUOff}}
}

// cable gives a function an active port.
func (r *rig) cable(address string, gbps float64) {
	r.rdma = append(r.rdma, rdma.Device{
		Name: fmt.Sprintf("mlx5_%d", len(r.rdma)), Model: fmt.Sprint(r.At(address).Device), Place: rdma.Place{PCI: address},
		Ports: []rdma.Port{{Number: 1, State: rdma.StateActive, LinkLayer: rdma.Ethernet, RateGbps: gbps}},
	})
}

func (r *rig) unplug(address string) {
	i := slices.IndexFunc(r.rdma, func(d rdma.Device) bool { return d.PCI == address })
	r.rdma[i].Ports[0].State = rdma.StateDown
}

// isolate turns ACS on at every port, as the kernel does when there is an IOMMU.
func (r *rig) isolate() {
	for _, f := range r.Functions() {
		f.ACSControl = machine.ACSIsolating
	}
}

func (r *rig) clearACS() {
	for _, f := range r.Functions() {
		f.ACSControl = 0
	}
}

// hgx has eight 400G rails and two slower management ports.
func hgx() *rig {
	r := bareMetal(machine.HGX("n1"))
	for i := range 8 {
		r.cable(machine.HGXNIC(i), 400)
	}
	r.cable("0000:1b:00.0", 100)
	r.cable("0000:9d:00.0", 100)
	return r
}

func acsReport() *rig { return bareMetal(machine.ACSReport()) }

func twoPorts() *rig {
	r := bareMetal(machine.TwoPortsReport())
	r.cable("0000:41:00.0", 200)
	r.cable("0000:41:00.1", 200)
	return r
}

// switchless has two GPUs on root ports, and no NIC.
func switchless() *rig {
	m := machine.New("n1")
	m.Root("0000:00:01.1", 0, machine.RootGen4).Add("0000:01:00.0", machine.A100)
	m.Root("0000:00:03.1", 0, machine.RootGen4).Add("0000:02:00.0", machine.A100)
	return bareMetal(m)
}

// oneSwitch has the parts at 0000:03:00.0 and on, behind 0000:02:00.0 and on. Its NICs are cabled at 400G.
func oneSwitch(parts ...machine.Part) *rig {
	r := bareMetal(machine.New("n1"))
	up := r.Root("0000:00:01.0", 0, machine.RootGen5).Add("0000:01:00.0", machine.PEX89Up)
	for i, part := range parts {
		f := up.Add(fmt.Sprintf("0000:02:%02x.0", i), machine.PEX89Down).Add(fmt.Sprintf("0000:%02x:00.0", 3+i), part)
		if part.Class == machine.ConnectX7.Class {
			r.cable(f.Address, 400)
		}
	}
	return r
}

// passThrough is a host that has given a GPU and its NIC to a VM, and is set up for that.
func passThrough() *rig {
	gpu, nic := machine.H100, machine.ConnectX7
	gpu.Driver, nic.Driver, nic.ATS = "vfio-pci", "vfio-pci", true
	r := oneSwitch(gpu, nic)
	r.rdma, r.IOMMU, r.At("0000:04:00.0").ATSEnabled = nil, "DMA-FQ", true
	r.isolate()
	return r
}

// guest is a VM with a GPU and a NIC on its root bus.
func guest() *rig {
	r := &rig{Machine: machine.New("vm"), host: facts.Host{Platform: facts.VM}}
	r.Root("0000:00:06.0", -1, machine.H100)
	r.cable(r.Root("0000:00:07.0", -1, machine.ConnectX7).Address, 400)
	return r
}

func (r *rig) node(tb testing.TB) *facts.Node {
	tb.Helper()
	inv, err := pcie.ReadSysfs(r.FS())
	if err != nil {
		tb.Fatal(err)
	}
	return &facts.Node{Origin: facts.Live, Host: r.host, PCI: inv.Trim(), RDMA: r.rdma}
}

func TestMain(m *testing.M) { checktest.Main(m, "pcie") }

func judge(node, earlier *facts.Node) *check.Result {
	return check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil), Earlier: earlier}, suite.Tree)
}

func (r *rig) judge(tb testing.TB) []check.Finding {
	tb.Helper()
	return judge(r.node(tb), nil).Findings
}

// shortAddress is a subject without its PCI domain, after a space.
var shortAddress = regexp.MustCompile(` (\w\w:\w\w\.\d)`)

// expect is checktest.Want for subjects that are short addresses.
func expect(t *testing.T, result *check.Result, want ...string) {
	t.Helper()
	checktest.Want(t, result, lists.Map(want, func(line string) string {
		return strings.Replace(shortAddress.ReplaceAllString(line, ",0000:$1"), ",", " ", 1)
	})...)
}

func mentions(t *testing.T, f check.Finding, phrases ...string) {
	t.Helper()
	checktest.Says(t, &check.Result{Findings: []check.Finding{f}}, phrases...)
}
