package pasted_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/pasted"
	"fabricprobe/test/machine"
)

const (
	ibstat = "CA 'mlx5_0'\n\tCA type: MT4129\n\tPort 1:\n\t\tState: Active\n\t\tPhysical state: LinkUp\n\t\tRate: 400\n\t\tLink layer: Ethernet\n"
	matrix = "\tGPU0\tGPU1\tNIC0\nGPU0\t X \tNV12\tPXB\t0-63\nGPU1\tNV12\t X \tSYS\t0-63\nNIC0\tPXB\tSYS\t X \nLegend:\n  NIC0: mlx5_3\n"
)

func port(n *facts.Node) string {
	p := n.RDMA[0].Ports[0]
	return fmt.Sprint(n.RDMA[0].Name, " ", p.State, " ", p.RateGbps, " ", p.LinkLayer, " ", p.Netdev, " ", len(p.GIDs))
}

func functions(n *facts.Node) string { return fmt.Sprint(len(n.Tree().GPUs()), " ", n.CPU.Online) }

var listings = []struct {
	text string
	show func(*facts.Node) string
	want string
}{
	{ibstat, port, "mlx5_0 ACTIVE 400 Ethernet  0"},
	{"Infiniband device 'mlx5_1' port 1 status:\n\tstate:\t 1: DOWN\n\tphys state:\t 2: Polling\n\trate:\t 10 Gb/sec (4X SDR)\n\tlink_layer:\t InfiniBand\n",
		port, "mlx5_1 DOWN 10 InfiniBand  0"},
	{"hca_id:\tmlx5_2\n\t\tport:\t1\n\t\t\tstate:\tPORT_ACTIVE (4)\n\t\t\tlink_layer:\tInfiniBand\n\t\t\tactive_width:\t4X (2)\n\t\t\tactive_speed:\t50.0 Gbps (64)\n",
		port, "mlx5_2 ACTIVE 200 InfiniBand  0"},
	{"mlx5_0\t1\t3\t0000:0000:0000:0000:0000:ffff:0a00:0001\t10.0.0.1  \tv2\teth4\n", port, "mlx5_0  0 Ethernet eth4 1"},
	{"mlx5_4 port 1 ==> ib2 (Up)\n", port, "mlx5_4 ACTIVE 0 InfiniBand ib2 0"},
	{"2: eth0: <BROADCAST,UP> mtu 9000 qdisc mq state UP\n    inet 10.0.0.1/24 scope global eth0\n",
		func(n *facts.Node) string {
			return fmt.Sprint(n.Network.Netdevs[0].MTU, n.Network.Netdevs[0].Addresses)
		}, "9000 [10.0.0.1/24]"},
	{"Module                  Size  Used by\nnvidia_peermem         16384  0\n",
		func(n *facts.Node) string { return fmt.Sprint(n.Host.PeerMemory.List) }, "[nvidia_peermem]"},
	{"node 0 cpus: 0 1\nnode 0 size: 9 MB\nnode 1 cpus: 2 3\n", functions, "0 0-3"},
	{matrix, func(n *facts.Node) string { return n.Listing.Class("GPU0", "GPU1") + n.Listing.Class("GPU1", "mlx5_3") }, "NV12SYS"},
	{"GPU 0: NVIDIA RTX A6000 (UUID: GPU-1)\n\t Link 0: 14.062 GB/s\n\t Link 1: <inactive>\n",
		func(n *facts.Node) string { return fmt.Sprint(n.Listing.GPUs) }, "[{GPU0 NVIDIA RTX A6000 2 1}]"},
	{"17:00.0 3D controller: NVIDIA Corporation GA100 [A100 PCIe 40GB] (rev a1)\n", functions, "1 "},
	{"Machine (8GB total)\n NUMANode L#0 (P#0 8GB)\n PU L#0 (P#0)\n PCI 17:00.0 (3D)\n  CoProc(CUDA) \"cuda0\"\n", functions, "1 0"},
	{`<system version="1"><cpu numaid="0"><pci busid="0000:17:00.0" class="0x030200" vendor="0x10de"/></cpu></system>`, functions, "1 "},
}

func nodes(t testing.TB, text string) []*facts.Node {
	t.Helper()
	sheets, err := pasted.Read("paste", text)
	if err != nil {
		t.Fatal(err)
	}
	return pasted.Nodes(sheets)
}

func TestEachListingWithAndWithoutItsLineBreaks(t *testing.T) {
	for _, l := range listings {
		for _, text := range []string{l.text, "As asked:\n```\n" + l.text + "```\nThanks", strings.Join(strings.Fields(l.text), " ") + " "} {
			if found := nodes(t, text); len(found) != 1 {
				t.Errorf("%q gives %d nodes", text, len(found))
			} else if got := l.show(found[0]); got != l.want {
				t.Errorf("%q gives %q, want %q", text, got, l.want)
			}
		}
	}
}

func TestListingsGoToTheirMachines(t *testing.T) {
	labelled := func(host string) string { return host + ": " + strings.ReplaceAll(ibstat, "\n", "\n"+host+": ") + "\n" }
	for text, want := range map[string][]string{
		ibstat + matrix:          {""},
		ibstat + matrix + ibstat: {"", ""},
		"me@head:~$ clush -b ibstat\n" + above("a1") + ibstat + above("b2") + ibstat: {"a1", "b2"},
		"root@a1:~# ibstat\n" + ibstat + "[me@b2 ~]$ ibstat\n" + ibstat:              {"a1", "b2"},
		labelled("n1") + labelled("n2"):                                              {"n1", "n2"},
		"The link is UP and GPU0 is fine.":                                           nil,
	} {
		if got := lists.Map(nodes(t, text), func(n *facts.Node) string { return n.Name }); !slices.Equal(got, want) {
			t.Errorf("%q gives the nodes %q, want %q", text, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, l := range listings {
		f.Add(l.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		sheets, _ := pasted.Read("paste", text)
		if found := pasted.Nodes(sheets); len(found) > len(sheets) || len(found) == 0 && len(sheets) > 0 {
			t.Errorf("%d listings give %d nodes", len(sheets), len(found))
		}
	})
}

func above(host string) string { return "---------------\n" + host + "\n---------------\n" }

func TestADumpAloneReadsAsItDoesInAPaste(t *testing.T) {
	m := machine.New("n1")
	m.AddHGX(0)
	dump := m.Hex()
	general, err := pasted.Read("a", dump)
	if quick := pasted.ReadDump("a", []byte(dump)); err != nil || len(quick) != 1 || !reflect.DeepEqual(quick, general) {
		t.Errorf("the two ways differ: %v", err)
	}
	if pasted.ReadDump("a", []byte(dump+ibstat)) != nil {
		t.Error("what follows the dump would be lost")
	}
}
