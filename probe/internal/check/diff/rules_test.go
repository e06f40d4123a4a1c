package diffcheck_test

import (
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/test/machine"
)

func TestMain(m *testing.M) { checktest.Main(m, "diff") }

type ruleCase struct {
	name  string
	plant func(*machine.Node)
	want  []string
	says  []string
}

const allRails = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1,mlx5_4:1,mlx5_5:1,mlx5_6:1,mlx5_7:1"

func list(entries ...string) []string { return entries }

func swapCables(n *machine.Node, a, b string) {
	n.NIC(a).Address, n.NIC(b).Address = n.NIC(b).Address, n.NIC(a).Address
}

// judge holds the archives against the first, as if their routes had been read from running kernels.
func judge(t *testing.T, archives ...[]byte) *check.Result {
	t.Helper()
	profiles := lists.Map(archives, func(archive []byte) *profile.Node {
		node := checktest.Node(t, archive)
		node.Network.Complete = true
		return profile.New(node, node.Fabric(nil))
	})
	result, _ := diffcheck.Judge(profile.Compare(profiles[0], profiles))
	return result
}

func expect(t *testing.T, result *check.Result, want ...string) {
	t.Helper()
	checktest.Want(t, result, want...)
	for _, f := range result.Findings {
		if f.Severity != probe.Info && len(f.Fix) == 0 {
			t.Errorf("%s has no fix", f.Rule)
		}
		if _, err := syntax.NewParser().Parse(strings.NewReader(strings.Join(f.Fix, "\n")), ""); err != nil {
			t.Errorf("the fix of %s is not valid shell: %v", f.Rule, err)
		}
	}
}

func TestDiffRules(t *testing.T) {
	reference := machine.RoCEHGX(1).Tar(t)
	for _, c := range []ruleCase{
		{name: "alike", says: list("NCCL_CROSS_NIC=0")},
		{name: "a renamed rail", plant: func(n *machine.Node) { n.NIC("mlx5_3").Name = "rocep94s0" },
			want: list("warn diff.nic-names rocep94s0:1")},
		{
			name: "swapped names", plant: func(n *machine.Node) { n.NICs[0].Name, n.NICs[1].Name = "mlx5_1", "mlx5_0" },
			want: list("info diff.nic-names mlx5_1:1,mlx5_0:1"),
		},
		{name: "another management port", plant: func(n *machine.Node) { n.NIC("mlx5_8").Name, n.NIC("mlx5_10").MTU = "mgmt0", 1500 }},
		{name: "a rail down", plant: func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoCable },
			want: list("fail diff.nic-count mlx5_3:1")},
		{name: "a card gone", plant: func(n *machine.Node) { n.Unplug(machine.HGXNIC(3)) }, want: list("fail diff.nic-count mlx5_3:1")},
		{name: "a GPU gone", plant: func(n *machine.Node) { n.Unplug(machine.HGXGPU(2)) },
			want: list("fail diff.gpu-count " + machine.HGXGPU(2))},
		{name: "a GPU fallen off the bus", plant: func(n *machine.Node) { n.At(machine.HGXGPU(2)).Gone = true },
			want: list("fail diff.gpu-count " + machine.HGXGPU(2))},
		{
			name: "swapped cables", plant: func(n *machine.Node) { swapCables(n, "mlx5_1", "mlx5_2") },
			want: list("fail diff.subnets mlx5_1:1,mlx5_2:1"), says: list("never reorders", "recabling", "and reaches mlx5_2:1"),
		},
		{name: "a rail in a foreign subnet", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "10.9.1.2/24" },
			want: list("fail diff.subnets mlx5_1:1")},
		{name: "a route one way only", plant: func(n *machine.Node) {
			n.NIC("mlx5_1").Address, n.NIC("mlx5_1").Gateway = "10.9.1.2/24", "10.9.1.254"
		}, want: list("fail diff.subnets mlx5_1:1")},
		{name: "a rail with no address", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "" },
			want: list("fail diff.subnets mlx5_1:1")},
		{name: "one address twice", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "10.0.1.1/24" },
			want: list("fail diff.duplicate-address mlx5_1:1")},
		{name: "another GID index", plant: func(n *machine.Node) { n.NIC("mlx5_1").GIDGap = 2 },
			want: list("info diff.gid-index mlx5_1:1"), says: list("index 5, against index 3")},
		{name: "MTU 1500", plant: func(n *machine.Node) { n.NIC("mlx5_1").MTU = 1500 },
			want: list("warn diff.mtu mlx5_1:1"), says: list("ip link set dev eth1 mtu 9000")},
		{name: "MTU 4200", plant: func(n *machine.Node) { n.NIC("mlx5_1").MTU = 4200 }, want: list("info diff.mtu mlx5_1:1")},
		{name: "a slow port", plant: func(n *machine.Node) { n.NIC("mlx5_1").Gbps = 200 }, want: list("warn diff.link mlx5_1:1")},
		{name: "narrow PCIe links", plant: func(n *machine.Node) { n.At(machine.HGXNIC(1)).Width, n.At(machine.HGXGPU(5)).Width = 8, 8 },
			want: list("warn diff.link mlx5_1:1," + machine.HGXGPU(5))},
		{name: "an idle GPU", plant: func(n *machine.Node) { n.At(machine.HGXGPU(5)).Gen = 1 }},
		{name: "InfiniBand", plant: func(n *machine.Node) { n.NICs = machine.InfiniBandHGX(2).NICs },
			want: list("fail diff.link " + allRails)},
		{name: "another driver", plant: func(n *machine.Node) { n.Modules["nvidia"] = "535.1" }, want: list("warn diff.versions nvidia")},
		{name: "no GPU driver", plant: func(n *machine.Node) { delete(n.Modules, "nvidia") },
			want: list("warn diff.versions nvidia"), says: list("not loaded")},
		{name: "another kernel", plant: func(n *machine.Node) { n.Kernel = "6.8.0-47" }, want: list("info diff.versions kernel")},
		{name: "another NCCL", plant: func(n *machine.Node) { n.Libraries = list("libc.so.6", "libnccl.so.2.18.1") },
			want: list("warn diff.versions libnccl")},
		{name: "other firmware", plant: func(n *machine.Node) { n.NIC("mlx5_1").Firmware = "28.1" },
			want: list("warn diff.versions mlx5_1:1")},
		{name: "no peer memory", plant: func(n *machine.Node) { delete(n.Modules, "nvidia_peermem") },
			want: list("warn diff.versions nvidia_peermem"), says: list("modprobe nvidia-peermem")},
		{name: "a plugin on the loader's path", plant: func(n *machine.Node) {
			n.File("etc/ld.so.conf.d/ofi.conf", "# a comment\n/opt/ofi/lib\n")
			n.File("opt/ofi/lib/libnccl-net.so", "")
		}, want: list("warn diff.net-plugin libnccl-net.so")},
		{name: "a plugin off the path", plant: func(n *machine.Node) { n.File("opt/ofi/lib/libnccl-net.so", "") }},
		{name: "no libraries in the source", plant: func(n *machine.Node) { n.Libraries = nil },
			want: list("unchecked diff.net-plugin n2")},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := machine.RoCEHGX(2)
			if c.plant != nil {
				c.plant(n)
			}
			result := judge(t, reference, n.Tar(t))
			expect(t, result, c.want...)
			checktest.Says(t, result, c.says...)
		})
	}
}

func TestNodesShareAFindingOnlyIfTheyDifferAlike(t *testing.T) {
	var archives [][]byte
	for i, gbps := range []int{400, 200, 100, 200} {
		n := machine.RoCEHGX(i + 1)
		n.NIC("mlx5_1").Gbps = gbps
		if gbps == 200 {
			n.Libraries = nil
		}
		archives = append(archives, n.Tar(t))
	}
	result := judge(t, archives...)
	expect(t, result, "warn diff.link mlx5_1:1", "warn diff.link mlx5_1:1", "unchecked diff.net-plugin n2,n4")
	got := lists.Map(result.Findings, func(f check.Finding) string { return f.Host + ":" + strings.Join(f.Nodes, ",") })
	if want := list(":n2,n4", "n3:n3"); !slices.Equal(got, want) {
		t.Errorf("hosts and nodes are %q, want %q", got, want)
	}
}

func TestTheSitesCounts(t *testing.T) {
	node := checktest.Node(t, machine.RoCEHGX(1).Tar(t))
	known := check.Facts{Node: node, Profile: profile.New(node, node.Fabric(nil))}
	for count, want := range map[int][]string{
		7: list("warn diff.gpu-count", "warn diff.nic-count"), 8: nil, 9: list("fail diff.gpu-count", "fail diff.nic-count"),
	} {
		known.ExpectGPUs, known.ExpectPorts = &count, &count
		expect(t, check.Run(&known, diffcheck.Expected), want...)
	}
}
