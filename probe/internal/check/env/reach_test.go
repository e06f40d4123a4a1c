package envcheck

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts/rdma"
)

const rails = "NCCL_IB_HCA==mlx5_0,mlx5_1"

// faults runs a launch line on a node that needs only NCCL_IB_HCA, and leaves out the remarks.
func faults(t *testing.T, launch, conf string) *check.Result {
	t.Helper()
	node := small("n1", "1", true)
	node.File("etc/nccl.conf", conf)
	result := run(settingsOn(t, launch, "", node))
	result.Findings = lists.Filter(result.Findings, func(f check.Finding) bool { return f.Severity != probe.Info })
	return result
}

func TestSettingsThatTheRanksLose(t *testing.T) {
	const lost = "warn env.not-forwarded NCCL_IB_HCA"
	for launch, fix := range map[string]string{
		"#SBATCH --export=NONE\nexport " + rails + "\nsrun":     "srun --export=ALL",
		"#SBATCH --export=PATH\nexport " + rails + "\nsrun -N2": "srun --export=ALL",
		"export " + rails + "; srun --export=NONE":              "srun --export=ALL",
		"export " + rails + "; mpirun -H a,b":                   "-x NCCL_IB_HCA",
		"export " + rails + "; mpirun --hostfile hosts":         "-x NCCL_IB_HCA",
		"export " + rails + "; mpiexec -genvnone":               "-genvlist NCCL_IB_HCA",
		"export " + rails + "; docker run --ipc=host img":       "-e NCCL_IB_HCA",
	} {
		result := faults(t, launch, "")
		checktest.Want(t, result, lost)
		checktest.Says(t, result, fix)
	}
	for _, launch := range []string{
		"#SBATCH --export=NONE\nexport " + rails + "\nsrun --export=ALL",
		"#SBATCH --export=NONE\nexport " + rails + "\nunset SLURM_EXPORT_ENV\nsrun",
		"#SBATCH -N2\nexport " + rails + "\nmpirun -H a,b",
		"export " + rails + "; mpiexec -hosts a,b",
		"export NCCL_DEBUG=INFO; mpirun -H a,b -x " + rails,
	} {
		checktest.Want(t, faults(t, launch, ""))
	}
}

func TestAContainerCannotSeeTheHostsConf(t *testing.T) {
	for _, launch := range []string{"srun --container-image=pt.sqsh", "docker run --ipc=host img", "srun apptainer exec a.sif"} {
		result := faults(t, launch, rails)
		checktest.Want(t, result, "warn env.not-forwarded NCCL_IB_HCA")
		checktest.Says(t, result, "cannot see the host's /etc/nccl.conf")
	}
	for _, launch := range []string{
		"srun", "srun --container-image=pt.sqsh --container-mounts=/etc/nccl.conf:/etc/nccl.conf", "docker run --ipc=host -e " + rails + " img",
	} {
		checktest.Want(t, faults(t, launch, rails))
	}
}

func TestSourcedFiles(t *testing.T) {
	file := filepath.Join(t.TempDir(), "env.sh")
	for _, launch := range []string{"source " + file + "; srun", "NCCL_CONF_FILE=" + file + " srun", ". $SITE/env.sh; srun"} {
		result := run(settingsOn(t, launch, "2.27", small("n1", "1", false)))
		checktest.Says(t, result, "could not be read", "!is not set")
		if len(result.Findings) > 0 {
			t.Errorf("%s: %+v", launch, result.Findings)
		}
	}
	if err := os.WriteFile(file, []byte("export NCCL_IB_HCA=mlx5_1\nsource "+file), 0o600); err != nil {
		t.Fatal(err)
	}
	checktest.Says(t, faults(t, "source venv/bin/activate; source "+file+"; srun", ""), "mlx5_1 is a prefix", "!activate")
}

func TestTextThatIsNoLaunchLine(t *testing.T) {
	checktest.Want(t, faults(t, "hello world", rails), "unchecked env.not-forwarded")
}

func TestALinkLocalInterfaceThatComesFirst(t *testing.T) {
	judge := func(launch string, index int) *check.Result {
		settings := settingsOn(t, sound+launch, "", small("n1", "1", false))
		network := &settings[0].Node.Network
		for i := range network.Netdevs {
			network.Netdevs[i].Index = 3 + i
		}
		bmc := rdma.Netdev{Name: "usb0", Index: index, LinkLocal: []netip.Prefix{netip.MustParsePrefix("169.254.3.1/24")}}
		network.Netdevs, network.Complete = append(network.Netdevs, bmc), true
		return run(settings)
	}
	checktest.Want(t, judge("NCCL_SOCKET_IFNAME=", 2), "warn env.socket-ifname *")
	checktest.Want(t, judge("NCCL_SOCKET_IFNAME=", 9), "info env.socket-ifname *")
	checktest.Want(t, judge("NCCL_SOCKET_IFNAME=usb0", 9), "warn env.socket-ifname *")
	checktest.Want(t, judge("NCCL_SOCKET_IFNAME=usb0,eth2", 9))
}

func TestUCXOnRailsInDifferentOrders(t *testing.T) {
	nodes := threeNodes()[:2]
	addresses("10.0.1.2/24", "10.0.0.2/24")(nodes[1])
	checktest.Want(t, run(settingsOn(t, "mpirun -x UCX_PROTO_ENABLE=y", "", nodes...)), "warn env.cross-nic UCX_IB_ROCE_LOCAL_SUBNET")
	checktest.Want(t, run(settingsOn(t, "mpirun -x UCX_IB_ROCE_LOCAL_SUBNET=y", "", nodes...)))
}
