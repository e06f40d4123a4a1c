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

func complete(n *facts.Node) { n.Network.Complete = true }

func swapCables(n *machine.Node, a, b string) {
	n.NIC(a).Address, n.NIC(b).Address = n.NIC(b).Address, n.NIC(a).Address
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
