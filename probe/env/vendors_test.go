package env_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/env"
	"fabricprobe/test/machine"
)

// withoutStorageNICs leaves an HGX server its rails, and one Ethernet port away from the GPUs, as cloud machines have.
func withoutStorageNICs(n *machine.Node) *machine.Node {
	for i := 8; i < 12; i++ {
		n.RemoveNIC(fmt.Sprint("mlx5_", i))
	}
	n.Root("0000:00:09.0", 0, machine.RootGen5).Add("0000:09:00.0", machine.ConnectX6Dx)
	n.AddRoCE("mlx5_an0", "0000:09:00.0", 100, "192.168.0.1/24").Netdev = "front0"
	return n
}

// The settings are of the kinds that cloud vendors publish for their healthy clusters.
func TestVendorsSettingsRaiseNoWarning(t *testing.T) {
	infiniBand, roce := sources(t, withoutStorageNICs(machine.InfiniBandHGX(1))), sources(t, withoutStorageNICs(machine.RoCEHGX(1)))
	const rails = "=mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_4,mlx5_5,mlx5_6,mlx5_7"
	for name, options := range map[string]env.Options{
		"no NIC list": {From: infiniBand, Launch: "mpirun -x UCX_TLS=tcp -x NCCL_SOCKET_IFNAME=front0 " +
			"-x NCCL_NET_GDR_LEVEL=5 -x NCCL_IB_PCI_RELAXED_ORDERING=1 ./app"},
		"MPI on TCP, and NCCL's settings in nccl.conf": {From: infiniBand,
			Launch: "mpirun -x UCX_TLS=tcp -x UCX_NET_DEVICES=front0 ./all_reduce_perf"},
		"NCCL's settings in a script": {From: roce,
			Launch: "export UCX_TLS=tcp,sm,self\nsrun bash -c 'source /opt/set_nccl_env.sh; python train.py'"},
		"MPI on one NIC": {From: roce, Launch: "mpirun -x UCX_TLS=ud,self,sm -x UCX_NET_DEVICES=mlx5_0:1 " +
			"-x NCCL_IB_TC=41 -x NCCL_IB_GID_INDEX=3 -x NCCL_IB_QPS_PER_CONNECTION=4 -x NCCL_IB_HCA=" + rails + " ./app"},
		"a plugin": {From: roce, Launch: "NCCL_NET=gIB NCCL_CROSS_NIC=0 NCCL_NET_GDR_LEVEL=PIX " +
			"NCCL_TUNER_CONFIG_PATH=/a NCCL_IB_NET_LATENCY=50 srun ./app"},
		"a proxy": {From: infiniBand, Launch: "srun --export=NCCL_DEBUG=INFO,http_proxy,NCCL_SOCKET_IFNAME=front0,https_proxy ./app"},
	} {
		want := probe.VerdictPass
		if strings.Contains(options.Launch, "source") {
			want = probe.VerdictIncomplete
		}
		if report := check(t, options); report.Verdict != want {
			t.Errorf("%s: %s\n%s", name, report.Verdict, text(report))
		}
	}
}

func TestGraceReachesItsNICsThroughTheCPU(t *testing.T) {
	node := machine.Boot(machine.Grace())
	node.AddInfiniBand("mlx5_0", "0000:03:00.0", 400)
	options := env.Options{From: sources(t, node), NCCLVersion: "2.27"}
	wantFindings(t, check(t, options))
	options.NCCLVersion = "2.26"
	wantFindings(t, check(t, options), "info env.gdr-off")
}
