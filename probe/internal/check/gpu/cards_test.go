package gpucheck_test

import (
	"slices"
	"testing"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/machine"
)

type plant = func(*facts.Node)

// ruleCase plants things in a healthy server. With no want, it is a twin that must stay silent.
type ruleCase struct {
	name   string
	plants []plant
	want   []string
	says   []string
}

func runCases(t *testing.T, cases []ruleCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			node := hgx(t)
			for _, plant := range c.plants {
				plant(node)
			}
			expect(t, check.Run(factsOf(node), gpucheck.Cards), c.want, c.says)
		})
	}
}

// on changes the GPUs of those ranks, or all of them.
func on(change func(*gpuinfo.GPU), ranks ...int) plant {
	return func(n *facts.Node) {
		for i := range n.NVIDIA.GPUs {
			if len(ranks) == 0 || slices.Contains(ranks, i) {
				change(&n.NVIDIA.GPUs[i])
			}
		}
	}
}

func onBus(change func(*pcie.Function), ranks ...int) plant {
	return func(n *facts.Node) {
		for i := range n.PCI.Functions {
			if f := &n.PCI.Functions[i]; slices.ContainsFunc(ranks, func(rank int) bool { return machine.HGXGPU(rank) == string(f.Address) }) {
				change(f)
			}
		}
	}
}

func inVM(n *facts.Node)        { n.Host.Platform = facts.VM }
func noPeerMem(n *facts.Node)   { n.Host.PeerMemory.List = nil }
func closed(n *facts.Node)      { n.NVIDIA.Flavour = facts.ProprietaryModule }
func withoutLast(n *facts.Node) { n.NVIDIA.GPUs = n.NVIDIA.GPUs[:7] }

func version(name, value string) plant {
	return func(n *facts.Node) { n.Host.Versions[name] = value }
}

func trouble(kind facts.DriverTrouble) plant {
	return func(n *facts.Node) { n.NVIDIA = facts.NVIDIA{Trouble: kind, TroubleDetail: "the detail"} }
}

func unchecked(findings ...string) []string {
	return append(findings, "unchecked gpu.missing", "unchecked gpu.fabric-manager", "unchecked gpu.nvlink-down", "unchecked gpu.bar1")
}

func TestDriverAndMissingGPUs(t *testing.T) {
	noBus := func(n *facts.Node) { n.PCI.Functions = nil }
	runCases(t, []ruleCase{
		{name: "healthy"},
		{"no library", []plant{trouble(facts.NoNVML)}, unchecked(), []string{"the detail"}},
		{"no library and no GPU", []plant{trouble(facts.NoNVML), noBus}, nil, nil},
		{"a library and no GPU", []plant{trouble(facts.DriverNotLoaded), noBus}, nil, nil},
		{"a capture", []plant{func(n *facts.Node) { n.NVIDIA = facts.NVIDIA{} }}, unchecked(), []string{"node --save"}},
		{"module not loaded", []plant{trouble(facts.DriverNotLoaded), version("nvidia", "")}, unchecked("fail gpu.driver " + allGPUs), []string{"modprobe nvidia"}},
		{"container without device files", []plant{trouble(facts.DriverNotLoaded)}, unchecked(), []string{"/dev"}},
		{"upgraded without a reboot", []plant{trouble(facts.DriverMismatch)}, unchecked("fail gpu.driver " + allGPUs), []string{"550.90.07", "Reboot"}},
		{"NVML broken", []plant{trouble(facts.DriverFailed)}, unchecked("fail gpu.driver " + allGPUs), nil},
		{"absent from NVML", []plant{withoutLast}, []string{"fail gpu.missing " + gpus(7)}, []string{"GPU7 (0000:db:00.0) is on the PCI bus"}},
		{"taken by nouveau", []plant{withoutLast, onBus(func(f *pcie.Function) { f.Driver = "nouveau" }, 7)}, []string{"fail gpu.missing " + gpus(7)}, []string{"nouveau"}},
		{"passed to a VM", []plant{withoutLast, onBus(func(f *pcie.Function) { f.Driver = "vfio-pci" }, 7)}, nil, nil},
		{"withheld by a cgroup", []plant{withoutLast, func(n *facts.Node) { n.NVIDIA.Withheld = []pcie.Address{pcie.Address(gpus(7))} }}, unchecked(), nil},
		{"lost", []plant{on(func(g *gpuinfo.GPU) { g.Failure = "GPU is lost" }, 2)}, []string{"fail gpu.missing " + gpus(2)}, []string{"GPU is lost"}},
		{
			"lost with its address", []plant{on(func(g *gpuinfo.GPU) { *g = gpuinfo.GPU{Index: 2, Failure: "Unknown Error"} }, 2)},
			[]string{"fail gpu.missing " + gpus(2)}, []string{"Unknown Error"},
		},
		{"absent from the bus", []plant{func(n *facts.Node) { n.NVIDIA.OffBus = []pcie.Address{pcie.Address(gpus(4))} }}, []string{"info gpu.missing " + gpus(4)}, nil},
		{
			"stuck", []plant{withoutLast, func(n *facts.Node) { n.NVIDIA.Stuck = []facts.Stuck{{Device: gpus(7), Action: "a call"}} }},
			unchecked("fail gpu.stuck " + gpus(7)), nil,
		},
	})
}

func linksDown(numbers ...int) func(*gpuinfo.GPU) {
	return func(g *gpuinfo.GPU) {
		for i := range g.NVLinks {
			if len(numbers) == 0 || slices.Contains(numbers, i) {
				g.NVLinks[i] = gpuinfo.NVLink{Number: i}
			}
		}
	}
}

// bridgedCards turns the GPUs into H100 PCIe cards, paired by bridges that use 12 of their 18 links.
func bridgedCards(n *facts.Node) {
	onBus(func(f *pcie.Function) { f.Device = 0x2331 }, 0, 1, 2, 3, 4, 5, 6, 7)(n)
	on(func(g *gpuinfo.GPU) {
		g.Model, g.Fabric = "NVIDIA H100 PCIe", gpuinfo.Fabric{}
		for i := range g.NVLinks {
			g.NVLinks[i] = gpuinfo.NVLink{Number: i, Up: true, Peer: machine.HGXGPU(g.Index ^ 1)}
		}
		linksDown(4, 5, 10, 11, 16, 17)(g)
	})(n)
}

func TestNVLinkAndFabricManager(t *testing.T) {
	waiting := func(g *gpuinfo.GPU) { g.Fabric.State = gpuinfo.FabricInProgress }
	alone := func(n *facts.Node) {
		n.NVIDIA.GPUs = n.NVIDIA.GPUs[:1]
		onBus(func(f *pcie.Function) { f.Driver = "vfio-pci" }, 1, 2, 3, 4, 5, 6, 7)(n)
	}
	runCases(t, []ruleCase{
		{"one link", []plant{on(linksDown(4), 3)}, []string{"warn gpu.nvlink-down " + gpus(3)}, []string{"17 of 18 links up; down: 4."}},
		{"one link in a VM", []plant{inVM, on(linksDown(4), 3)}, []string{"warn gpu.nvlink-down " + gpus(3)}, nil},
		{"one GPU cut off", []plant{on(linksDown(), 3)}, []string{"warn gpu.nvlink-down " + gpus(3)}, nil},
		{"one NVSwitch dead", []plant{on(linksDown(0, 1, 2, 3))}, []string{"warn gpu.nvlink-down " + allGPUs}, nil},
		{"an H800 has fewer by design", []plant{on(linksDown(0, 1, 2, 3)), on(func(g *gpuinfo.GPU) { g.Model = "NVIDIA H800" })}, nil, nil},
		{"a whole board down", []plant{on(linksDown())}, []string{"warn gpu.nvlink-down " + allGPUs}, []string{"nvidia-fabricmanager"}},
		{"part of a board in a VM", []plant{inVM, on(linksDown())}, []string{"info gpu.nvlink-down " + allGPUs}, nil},
		{"a lone SXM GPU", []plant{alone, on(linksDown())}, nil, nil},
		{"MIG", []plant{on(linksDown(), 1), on(func(g *gpuinfo.GPU) { g.MIG = new(true) }, 1)}, nil, nil},
		{"bridged cards", []plant{bridgedCards}, nil, nil},
		{"cards with no bridge", []plant{bridgedCards, on(linksDown())}, nil, nil},
		{"some cards with no bridge", []plant{bridgedCards, on(linksDown(), 6, 7)}, nil, nil},
		{"a loose bridge", []plant{bridgedCards, on(linksDown(0, 1, 2, 3), 6, 7)}, []string{"warn gpu.nvlink-down " + gpus(6, 7)}, nil},
		{"Fabric Manager not running", []plant{on(waiting), on(linksDown())}, []string{"fail gpu.fabric-manager " + allGPUs}, []string{"in progress", "550.90.07"}},
		{
			"an NVLink rack", []plant{on(waiting), on(func(g *gpuinfo.GPU) { g.Model = "NVIDIA GB200" })},
			[]string{"fail gpu.fabric-manager " + allGPUs}, []string{"switch trays", "!systemctl"},
		},
		{
			"registration failed", []plant{on(func(g *gpuinfo.GPU) { g.Fabric.Error = "Insufficient Resources" }, 5)},
			[]string{"fail gpu.fabric-manager " + gpus(5)}, []string{"Insufficient Resources"},
		},
		{
			"driver too old to say", []plant{on(func(g *gpuinfo.GPU) { g.Unread = map[gpuinfo.Topic]string{gpuinfo.TopicFabric: "too old"} })},
			[]string{"unchecked gpu.fabric-manager"}, nil,
		},
	})
}

func TestBAR1(t *testing.T) {
	small := on(func(g *gpuinfo.GPU) { g.BAR1.Total = 256 << 20 }, 1)
	runCases(t, []ruleCase{
		{"small", []plant{small}, []string{"info gpu.bar1 " + gpus(1)}, []string{"Resizable BAR"}},
		{"small, with no NIC to use it", []plant{small, func(n *facts.Node) { n.RDMA = nil }}, nil, nil},
		{"full", []plant{on(func(g *gpuinfo.GPU) { g.BAR1.Used = g.BAR1.Total - 1<<20 }, 1)}, []string{"warn gpu.bar1 " + gpus(1)}, []string{"1 MiB of its 128 GiB"}},
	})
}

func TestGPUDirectFromVersionsAlone(t *testing.T) {
	warned := []string{"warn gpu.direct " + allGPUs}
	runCases(t, []ruleCase{
		{"dma-buf replaces the module", []plant{noPeerMem}, nil, nil},
		{"the module replaces dma-buf", []plant{closed, version("kernel", "5.4.0")}, nil, nil},
		{"flavour unknown", []plant{noPeerMem, func(n *facts.Node) { n.NVIDIA.Flavour = "" }}, []string{"unchecked gpu.direct"}, nil},
		{"no NIC", []plant{noPeerMem, closed, func(n *facts.Node) { n.RDMA = nil }}, nil, nil},
		{"Red Hat's backports", []plant{noPeerMem, version("kernel", "4.18.0-553.el8_10.x86_64")}, nil, nil},
		{"proprietary module", []plant{noPeerMem, closed}, warned, []string{"open kernel module", "modprobe nvidia-peermem"}},
		{"old kernel", []plant{noPeerMem, version("kernel", "5.11.0-27-generic")}, warned, []string{"Linux 5.12"}},
		{"old rdma-core", []plant{noPeerMem, version("libibverbs", "1.8.28.0")}, warned, []string{"rdma-core 34"}},
	})
}
