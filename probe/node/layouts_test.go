package node_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/probe/node"
	"fabricprobe/test/machine"
)

const eightRails = "mlx5_0 mlx5_1 mlx5_2 mlx5_3 mlx5_4 mlx5_5 mlx5_6 mlx5_7"

// withPlanes gives each rail the device through which an XDR NIC's four planes are managed.
func withPlanes(prefix string) *machine.Node {
	n := machine.InfiniBandHGX(1)
	for i := range 8 {
		planes := n.AddInfiniBand(fmt.Sprint(prefix, i), machine.HGXNIC(i), 400)
		planes.ExtraPorts, planes.NoFile = 3, true
	}
	return n
}

// addVFs takes each rail's address away, and gives its card two virtual functions: vf0 to vf7, and idle ones.
func addVFs(n *machine.Node) {
	for i := range 8 {
		physical := n.At(machine.HGXNIC(i))
		for function, name := range []string{"vf", "vf_idle"} {
			virtual := physical.Parent().Add(fmt.Sprint(strings.TrimSuffix(physical.Address, "0"), function+2), machine.ConnectXVF)
			virtual.PF = physical
			n.AddRoCE(fmt.Sprint(name, i), virtual.Address, 400, "")
		}
		n.NICs[i].Address = ""
	}
}

func withVFs(addressed, switchdev bool) *machine.Node {
	n := machine.RoCEHGX(1)
	addVFs(n)
	for i := range 8 {
		if addressed {
			n.NIC(fmt.Sprint("vf", i)).Address = fmt.Sprintf("10.0.%d.1/24", i)
		}
		if switchdev {
			n.NICs[i].NoRoCE, n.NICs[i].ExtraPorts = true, 3
		}
	}
	return n
}

func TestFabricOfNICsWithSeveralDevices(t *testing.T) {
	const eightVFs = "vf0 vf1 vf2 vf3 vf4 vf5 vf6 vf7"
	unaddressed := func(devices string) []string {
		return list("info rdma.gid-unroutable " + strings.ReplaceAll(devices, " ", ":1,") + ":1")
	}
	oneDown := withVFs(true, true)
	oneDown.NIC("vf3").State = machine.NoCable
	oneBare := withVFs(true, false)
	oneBare.NIC("vf3").Address = ""
	for _, c := range []struct {
		name   string
		node   *machine.Node
		fabric string
		want   []string
	}{
		{"XDR planes", withPlanes("smi"), eightRails, nil},
		{"renamed XDR planes", withPlanes("ibp"), eightRails, nil},
		{"addresses on the VFs", withVFs(true, false), eightVFs, nil},
		{"one VF has lost its address", oneBare, "mlx5_3 vf0 vf1 vf2 vf4 vf5 vf6 vf7", list("warn rdma.gid-unroutable mlx5_3:1")},
		{"switchdev", withVFs(true, true), eightVFs, nil},
		{"switchdev, with a rail down", oneDown, eightVFs, list("fail rdma.port-down vf3:1")},
		{"VFs that wait for containers", withVFs(false, false), eightRails, unaddressed(eightRails)},
		{"switchdev, with VFs that wait for containers", withVFs(false, true), eightVFs, unaddressed(eightVFs)},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			report := inspect(t, node.Options{From: snapshotOf(t, c.node, nil)})
			expect(t, report, c.want...)
			if got := fabricOf(report); got != c.fabric {
				t.Errorf("the fabric is %s, want %s", got, c.fabric)
			}
			for _, f := range report.Findings {
				if strings.HasPrefix(f.Rule, "pcie.") {
					t.Errorf("%s: %s", f.Rule, f.Summary)
				}
			}
		})
	}
}
