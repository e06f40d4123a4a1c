package node_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/node"
	"fabricprobe/test/machine"
)

type ruleCase struct {
	name  string
	plant func(*machine.Node)
	live  func(*facts.Node)
	want  []string
	says  []string
}

const allRails = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1,mlx5_4:1,mlx5_5:1,mlx5_6:1,mlx5_7:1"

func complete(n *facts.Node) { n.Network.Complete = true }

func swapCables(n *machine.Node, a, b string) {
	n.NIC(a).Address, n.NIC(b).Address = n.NIC(b).Address, n.NIC(a).Address
}

func TestDiffRules(t *testing.T) {
	reference := snapshotOf(t, machine.RoCEHGX(1), complete)
	for _, c := range []ruleCase{
		{name: "alike", says: list("NCCL_CROSS_NIC=0")},
		{name: "a renamed rail", plant: func(n *machine.Node) { n.NIC("mlx5_3").Name = "rocep94s0" }, want: list("warn diff.nic-names rocep94s0:1")},
		{
			name: "swapped names", plant: func(n *machine.Node) { n.NICs[0].Name, n.NICs[1].Name = "mlx5_1", "mlx5_0" },
			want: list("info diff.nic-names mlx5_1:1,mlx5_0:1"),
		},
		{name: "another management port", plant: func(n *machine.Node) { n.NIC("mlx5_8").Name, n.NIC("mlx5_10").MTU = "mgmt0", 1500 }},
		{name: "a rail down", plant: func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoCable }, want: list("fail diff.nic-count mlx5_3:1")},
		{name: "a card gone", plant: func(n *machine.Node) { n.Unplug(machine.HGXNIC(3)) }, want: list("fail diff.nic-count mlx5_3:1")},
		{name: "a GPU gone", plant: func(n *machine.Node) { n.Unplug(machine.HGXGPU(2)) }, want: list("fail diff.gpu-count " + machine.HGXGPU(2))},
		{name: "a GPU fallen off the bus", plant: func(n *machine.Node) { n.At(machine.HGXGPU(2)).Gone = true }, want: list("fail diff.gpu-count " + machine.HGXGPU(2))},
		{
			name: "swapped cables", plant: func(n *machine.Node) { swapCables(n, "mlx5_1", "mlx5_2") },
			want: list("fail diff.subnets mlx5_1:1,mlx5_2:1"), says: list("never reorders", "recabling", "and reaches mlx5_2:1"),
		},
		{name: "a rail in a foreign subnet", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "10.9.1.2/24" }, want: list("fail diff.subnets mlx5_1:1")},
		{name: "a route one way only", plant: func(n *machine.Node) {
			n.NIC("mlx5_1").Address, n.NIC("mlx5_1").Gateway = "10.9.1.2/24", "10.9.1.254"
		}, want: list("fail diff.subnets mlx5_1:1")},
		{name: "a rail with no address", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "" }, want: list("fail diff.subnets mlx5_1:1")},
		{name: "one address twice", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "10.0.1.1/24" }, want: list("fail diff.duplicate-address mlx5_1:1")},
		{name: "another GID index", plant: func(n *machine.Node) { n.NIC("mlx5_1").GIDGap = 2 }, want: list("info diff.gid-index mlx5_1:1"), says: list("index 5, against index 3")},
		{name: "MTU 1500", plant: func(n *machine.Node) { n.NIC("mlx5_1").MTU = 1500 }, want: list("warn diff.mtu mlx5_1:1"), says: list("ip link set dev eth1 mtu 9000")},
		{name: "MTU 4200", plant: func(n *machine.Node) { n.NIC("mlx5_1").MTU = 4200 }, want: list("info diff.mtu mlx5_1:1")},
		{name: "a slow port", plant: func(n *machine.Node) { n.NIC("mlx5_1").Gbps = 200 }, want: list("warn diff.link mlx5_1:1")},
		{name: "narrow PCIe links", plant: func(n *machine.Node) { n.At(machine.HGXNIC(1)).Width, n.At(machine.HGXGPU(5)).Width = 8, 8 },
			want: list("warn diff.link mlx5_1:1," + machine.HGXGPU(5))},
		{name: "an idle GPU", plant: func(n *machine.Node) { n.At(machine.HGXGPU(5)).Gen = 1 }},
		{name: "InfiniBand", plant: func(n *machine.Node) { n.NICs = machine.InfiniBandHGX(2).NICs }, want: list("fail diff.link " + allRails)},
		{name: "another driver", plant: func(n *machine.Node) { n.Modules["nvidia"] = "535.1" }, want: list("warn diff.versions nvidia")},
		{name: "no GPU driver", plant: func(n *machine.Node) { delete(n.Modules, "nvidia") }, want: list("warn diff.versions nvidia"), says: list("not loaded")},
		{name: "another kernel", plant: func(n *machine.Node) { n.Kernel = "6.8.0-47" }, want: list("info diff.versions kernel")},
		{name: "another NCCL", plant: func(n *machine.Node) { n.Libraries = list("libc.so.6", "libnccl.so.2.18.1") }, want: list("warn diff.versions libnccl")},
		{name: "other firmware", plant: func(n *machine.Node) { n.NIC("mlx5_1").Firmware = "28.1" }, want: list("warn diff.versions mlx5_1:1")},
		{name: "no peer memory", plant: func(n *machine.Node) { delete(n.Modules, "nvidia_peermem") },
			want: list("warn diff.versions nvidia_peermem"), says: list("modprobe nvidia-peermem")},
		{name: "a plugin on the loader's path", plant: func(n *machine.Node) {
			n.File("etc/ld.so.conf.d/ofi.conf", "# a comment\n/opt/ofi/lib\n")
			n.File("opt/ofi/lib/libnccl-net.so", "")
		}, want: list("warn diff.net-plugin libnccl-net.so")},
		{name: "a plugin off the path", plant: func(n *machine.Node) { n.File("opt/ofi/lib/libnccl-net.so", "") }},
		{name: "no libraries in the source", plant: func(n *machine.Node) { n.Libraries = nil }, want: list("unchecked diff.net-plugin n2")},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := machine.RoCEHGX(2)
			if c.plant != nil {
				c.plant(n)
			}
			report := inspect(t, node.Options{From: snapshotOf(t, n, complete), Like: reference})
			report.Findings = slices.DeleteFunc(report.Findings, func(f probe.Finding) bool { return !strings.HasPrefix(f.Rule, "diff.") })
			expect(t, report, c.want...)
			says(t, report, c.says...)
		})
	}
}

func TestRailsReport(t *testing.T) {
	first, second := machine.RailsReport()
	report := diff(t, archiveOf(t, first), archiveOf(t, second))
	expect(t, report, "warn diff.nic-names mlx5_1:1,mlx5_4:1,mlx5_5:1")
	says(t, report, "No renaming is needed", "NCCL_CROSS_NIC=0",
		"On n1 and its like, the line is NCCL_IB_HCA==mlx5_0:1,mlx5_3:1,mlx5_5:1,mlx5_8:1",
		"echo NCCL_IB_HCA==mlx5_0:1,mlx5_1:1,mlx5_4:1,mlx5_5:1 >> /etc/nccl.conf")
	if got, want := mappingOf(report), "mlx5_0:1=mlx5_0:1 mlx5_1:1=mlx5_3:1 mlx5_4:1=mlx5_5:1 mlx5_5:1=mlx5_8:1"; got != want {
		t.Errorf("the mapping is %s, want %s", got, want)
	}

	swapCables(second, "mlx5_1", "mlx5_4")
	first.File("proc/net/route", "")
	report = diff(t, archiveOf(t, first), archiveOf(t, second))
	expect(t, report, "warn diff.nic-names mlx5_1:1,mlx5_4:1,mlx5_5:1", "warn diff.subnets mlx5_1:1,mlx5_4:1")
	says(t, report, "Only routing", "/24 and no routing between subnets are assumed")
}

func TestAListingThatIsCutShortLacksNoGPU(t *testing.T) {
	n := machine.RoCEHGX(1)
	start, _, _ := strings.Cut(n.Hex(), machine.HGXGPU(4)+" ")
	whole, cut := tempFile(t, []byte(n.Hex())), tempFile(t, []byte(start))
	for _, report := range []*probe.Report{
		diff(t, whole, cut), diff(t, cut, cut, whole), inspect(t, node.Options{From: cut, ExpectGPUs: new(8)}),
	} {
		if slices.ContainsFunc(report.Findings, func(f probe.Finding) bool { return strings.HasSuffix(f.Rule, "-count") }) ||
			!slices.ContainsFunc(report.Unchecked, func(u probe.Unchecked) bool {
				return u.Rule == "diff.gpu-count" && strings.Contains(u.Reason, "cut short")
			}) {
			t.Errorf("want the count unchecked, got %+v and %+v", report.Findings, report.Unchecked)
		}
	}
	n.Unplug(machine.HGXGPU(2))
	if report := diff(t, whole, tempFile(t, []byte(n.Hex()))); report.Verdict != probe.VerdictFail {
		t.Errorf("a whole listing that lacks a GPU: %+v", report)
	}
}

func TestOwnListsInNCCLConfSettleTheNames(t *testing.T) {
	first, second := machine.RailsReport()
	first.File("etc/nccl.conf", "# rails\nNCCL_IB_HCA==mlx5_0:1,mlx5_3:1,mlx5_5:1,mlx5_8:1\n")
	reference := archiveOf(t, first)
	for conf, severity := range map[string]string{
		"NCCL_IB_HCA=mlx5_0,mlx5_1,mlx5_4,mlx5_5":                    "info",
		"NCCL_IB_HCA=mlx5_0,mlx5_3,mlx5_5,mlx5_8":                    "warn",
		"NCCL_IB_HCA=mlx5\nNCCL_IB_HCA==mlx5_0,mlx5_1,mlx5_4,mlx5_5": "warn",
	} {
		second.File("etc/nccl.conf", conf)
		expect(t, diff(t, reference, archiveOf(t, second)), severity+" diff.nic-names mlx5_1:1,mlx5_4:1,mlx5_5:1")
	}
}

func mappingOf(report *probe.Report) string {
	var pairs []string
	groups := report.Comparison.Groups
	for _, rail := range groups[len(groups)-1].Rails {
		pairs = append(pairs, rail.Port+"="+groups[0].Rails[*rail.Rail].Port)
	}
	return strings.Join(pairs, " ")
}

// Whatever the names, each port is matched with the one beside the same GPU.
func TestMappingIgnoresNames(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for _, healthy := range []func(int) *machine.Node{machine.InfiniBandHGX, machine.RoCEHGX} {
		reference := snapshotOf(t, healthy(1), nil)
		for range 4 {
			n := healthy(2)
			var want []string
			for i, number := range random.Perm(len(n.NICs)) {
				if n.NICs[i].Name = fmt.Sprintf("mlx5_%d", number); i < 8 {
					want = append(want, fmt.Sprintf("mlx5_%d:1=mlx5_%d:1", number, i))
				}
			}
			if got := mappingOf(diff(t, reference, archiveOf(t, n))); got != strings.Join(want, " ") {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	}
}

func TestRoutedRailsNeedNoCommonSubnet(t *testing.T) {
	var sources []string
	for host := 1; host <= 3; host++ {
		n := machine.RoCEHGX(host)
		for i, nic := range n.NICs[:8] {
			nic.Address, nic.Gateway = fmt.Sprintf("10.%d.%d.0/31", host, i), fmt.Sprintf("10.%d.%d.1", host, i)
		}
		sources = append(sources, snapshotOf(t, n, complete))
	}
	report := diff(t, sources...)
	if expect(t, report); len(report.Comparison.Groups) != 1 || len(report.Notes) != 0 {
		t.Errorf("groups %+v, notes %q", report.Comparison.Groups, report.Notes)
	}
}

func TestOddNodesAreNamedInAnyOrder(t *testing.T) {
	var sources []string
	for host := 1; host <= 8; host++ {
		n := machine.RoCEHGX(host)
		switch host {
		case 1:
			swapCables(n, "mlx5_0", "mlx5_1")
		case 3, 6:
			n.Modules["nvidia"] = "535.1"
		}
		sources = append(sources, snapshotOf(t, n, complete))
	}
	random := rand.New(rand.NewPCG(9, 10))
	for range 5 {
		report := diff(t, sources...)
		expect(t, report, "fail diff.subnets mlx5_0:1,mlx5_1:1", "warn diff.versions nvidia")
		var groups []string
		for _, group := range report.Comparison.Groups {
			groups = append(groups, strings.Join(slices.Sorted(slices.Values(group.Hosts)), " "))
		}
		if want := list("n2 n4 n5 n7 n8", "n3 n6", "n1"); !slices.Equal(groups, want) || report.Findings[0].Host != "n1" {
			t.Errorf("groups %q and host %s, want %q and n1", groups, report.Findings[0].Host, want)
		}
		random.Shuffle(len(sources), func(i, j int) { sources[i], sources[j] = sources[j], sources[i] })
	}
}

func TestOfTwoNodesTheOneThatLacksSomethingIsBlamed(t *testing.T) {
	broken := machine.InfiniBandHGX(1)
	broken.NIC("mlx5_2").State = machine.NoCable
	if report := diff(t, archiveOf(t, broken), archiveOf(t, machine.InfiniBandHGX(2))); report.Findings[0].Host != "n1" {
		t.Errorf("got %+v", report.Findings)
	}
}

func TestSharedAddressesThatAreNoFault(t *testing.T) {
	same := archiveOf(t, machine.RoCEHGX(1))
	expect(t, diff(t, same, same))

	bridges := func(n *facts.Node) {
		n.Network.Netdevs = append(n.Network.Netdevs,
			rdma.Netdev{Name: "docker0", Addresses: []netip.Prefix{netip.MustParsePrefix("172.17.0.1/16")}},
			rdma.Netdev{Name: "kube-ipvs0", Addresses: []netip.Prefix{netip.MustParsePrefix("10.96.0.1/32")}},
			rdma.Netdev{Name: "lo", Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8")}})
	}
	expect(t, diff(t, snapshotOf(t, machine.RoCEHGX(1), bridges), snapshotOf(t, machine.RoCEHGX(2), bridges)), "info diff.duplicate-address docker0")
}

func TestSourceWithoutPortsIsComparedByPCI(t *testing.T) {
	n := machine.InfiniBandHGX(2)
	n.Unplug(machine.HGXNIC(3))
	pciOnly := snapshotOf(t, n, func(n *facts.Node) { n.RDMA, n.RDMAUnread = nil, "no ports" })
	expect(t, diff(t, archiveOf(t, machine.InfiniBandHGX(1)), pciOnly), "fail diff.nic-count "+machine.HGXNIC(3),
		"unchecked diff.nic-names n2", "unchecked diff.subnets n2", "unchecked diff.duplicate-address n2", "unchecked diff.gid-index n2", "unchecked diff.mtu n2")
}
