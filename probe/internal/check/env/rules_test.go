package envcheck

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/test/machine"
)

// sound is all that the small machine needs. Each case's settings come after it, and so win.
const sound = "NCCL_IB_HCA==mlx5_0,mlx5_1 NCCL_CROSS_NIC=0 NCCL_IB_TC=106 NCCL_SOCKET_IFNAME==eth2 "

// twin is a fault and its nearest healthy neighbour, which differ in their settings, their machine or the version.
type twin struct {
	name            string
	faulty, healthy string
	// ucx leaves out NCCL's settings.
	ucx, infiniBand bool
	// both changes the two machines, and fault only the faulty one.
	both, fault func(*machine.Node)
	// version is that of the faulty job, and since that of the healthy one.
	version, since string
	// want may leave out the subjects.
	want string
	says []string
}

func addresses(first, second string) func(*machine.Node) {
	return func(n *machine.Node) { n.NIC("mlx5_0").Address, n.NIC("mlx5_1").Address = first, second }
}

var twins = []twin{
	{name: "no list", faulty: "NCCL_IB_HCA=", want: "info env.hca-selection NCCL_IB_HCA,mlx5_10:1",
		says: []string{"export NCCL_IB_HCA='=mlx5_0:1,mlx5_1:1'\n"}},
	{name: "no list, and a slow port beside a GPU", faulty: "NCCL_IB_HCA=", want: "warn env.hca-selection",
		both: func(n *machine.Node) {
			n.At("0000:10:00.0").Add("0000:11:02.0", machine.PEX89Down).Add("0000:14:00.0", machine.ConnectX6Dx)
			n.NIC("mlx5_10").PCI = "0000:14:00.0"
		}},
	{name: "no list, and more GPUs than rails", faulty: "NCCL_IB_HCA=", want: "warn env.hca-selection", both: func(n *machine.Node) {
		n.At("0000:10:00.0").Add("0000:11:02.0", machine.PEX89Down).Add("0000:14:00.0", machine.H100)
	}},
	{name: "no list, and a port that is up", faulty: "NCCL_IB_HCA=", healthy: "NCCL_IB_HCA=", want: "info env.hca-selection",
		both: func(n *machine.Node) {
			n.NIC("mlx5_10").State = machine.SwitchedOff
			n.NIC("mlx5_10").Netdev = "eth9"
			n.NIC("mlx5_0").Netdev = "eth2"
		},
		fault: func(n *machine.Node) { n.NIC("mlx5_10").State = machine.Active }},
	{name: "prefix", faulty: "NCCL_IB_HCA=mlx5_0,mlx5_1", healthy: "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1,mlx5_7",
		want: "warn env.hca-selection", says: []string{"mlx5_1 is a prefix, and so matches mlx5_10:1"}},
	{name: "prefix in an exclusion", faulty: "NCCL_IB_HCA=^mlx5_1", healthy: "NCCL_IB_HCA=^=mlx5_10",
		want: "warn env.hca-selection", says: []string{"leave 1 of the 2"}},
	{name: "marks in the wrong order", faulty: "NCCL_IB_HCA==^mlx5_10", healthy: "NCCL_IB_HCA=^mlx5_10",
		want: "warn env.hca-selection", says: []string{"fall back to TCP", "only at its very start"}},
	{name: "wrong port", faulty: "NCCL_IB_HCA==mlx5_0:1,mlx5_1:2", healthy: "NCCL_IB_HCA==mlx5_0:1:0:0,mlx5_1::1",
		want: "warn env.hca-selection"},
	{name: "RoCE beside InfiniBand", infiniBand: true, faulty: "NCCL_IB_HCA=mlx5", want: "warn env.hca-selection",
		says: []string{"cannot connect an InfiniBand port"}},
	{name: "verbs off", faulty: "NCCL_IB_DISABLE=1", healthy: "NCCL_IB_DISABLE=0", want: "warn env.hca-selection",
		says: []string{"Remove NCCL_IB_DISABLE"}},
	{name: "sockets", faulty: "NCCL_NET=Socket", healthy: "NCCL_NET='AWS Libfabric' NCCL_IB_HCA=none NCCL_IB_DISABLE=1",
		want: "warn env.hca-selection"},
	{name: "UCX on one rail", ucx: true, faulty: "UCX_NET_DEVICES=mlx5_1:1", healthy: "UCX_NET_DEVICES=mlx5_0:1,mlx5_1:1,eth2",
		want: "warn env.hca-selection UCX_NET_DEVICES,mlx5_0:1"},
	{name: "UCX range", ucx: true, faulty: "UCX_NET_DEVICES='mlx5_[0-10]:1'", healthy: "UCX_NET_DEVICES='mlx5_[0-9]:1'",
		version: "1.22", since: "1.22",
		want: "warn env.hca-selection"},
	{name: "UCX without ports", ucx: true, faulty: "UCX_NET_DEVICES=mlx5_0,mlx5_1", healthy: "UCX_NET_DEVICES=^mlx5_10:1",
		since: "1.21", want: "fail env.hca-selection", says: []string{"UCX_NET_DEVICES=mlx5_0:1,mlx5_1:1", "from 1.21"}},
	{name: "UCX on a port that is not there", ucx: true, faulty: "UCX_NET_DEVICES=mlx5_0:2", want: "fail env.hca-selection",
		says: []string{"dies", "!TCP"}},
	{name: "UCX with a pattern", ucx: true, faulty: "UCX_NET_DEVICES='mlx5*'", want: "fail env.hca-selection"},

	{name: "no auxiliary transport", ucx: true, faulty: "UCX_TLS=rc_verbs,sm,self,cuda", healthy: "UCX_TLS=rc_verbs,ud:aux,sm,self,cuda",
		want: "fail env.ucx-tls", says: []string{"no auxiliary transport"}},
	{name: "no ud", ucx: true, faulty: "UCX_TLS=^ud", healthy: "UCX_TLS=^ud", since: "1.15", want: "warn env.ucx-tls",
		says: []string{"before 1.15"}},
	{name: "mlx5's transports on another NIC", ucx: true, faulty: "UCX_TLS=rc_x,sm,cuda", healthy: "UCX_TLS=dc,sm,cuda",
		fault: func(n *machine.Node) {
			for i, nic := range n.NICs {
				nic.Name = fmt.Sprint("bnxt_re", i)
				n.At(nic.PCI).Driver = "bnxt_en"
			}
		}, want: "fail env.ucx-tls", says: []string{"mlx5 alone"}},
	{name: "an MPI without UCX", ucx: true, faulty: "mpirun --mca pml ob1 -x UCX_IB_ROCE_LOCAL_SUBNET -x UCX_TLS=rc_verbs",
		want: "info env.ucx-tls"},
	{name: "UCX across rails", ucx: true, faulty: "UCX_IB_ROCE_LOCAL_SUBNET=n", healthy: "UCX_IB_ROCE_LOCAL_SUBNET=n", since: "1.19",
		want: "info env.cross-nic", says: []string{"export UCX_IB_ROCE_LOCAL_SUBNET=y"}},
	{name: "verbs off beside a plugin", faulty: "NCCL_IB_DISABLE=1", want: "info env.hca-selection",
		both: func(n *machine.Node) { n.Libraries = append(n.Libraries, "libnccl-net.so") }},
	{name: "one node", faulty: "NCCL_IB_DISABLE=1 torchrun --standalone", healthy: "torchrun --nnodes 2", want: "info env.hca-selection"},
	{name: "no such network", faulty: "NCCL_NET=RoCE", healthy: "NCCL_NET=IB", want: "fail env.bad-value"},
	{name: "no such algorithm", faulty: "NCCL_ALGO=Rnig", healthy: "NCCL_ALGO='ring;allreduce:^Tree,NVLS'", want: "fail env.bad-value"},
	{name: "an ignored protocol", faulty: "NCCL_PROTO=LL,Simpel", healthy: "NCCL_PROTO=^LL128", want: "warn env.bad-value"},
	{name: "a refused protocol", faulty: "NCCL_PROTO=LL,Simpel", version: "2.24", want: "fail env.bad-value"},
	{name: "too many retries", faulty: "NCCL_IB_RETRY_CNT=13", healthy: "NCCL_IB_RETRY_CNT=7", want: "warn env.bad-value",
		says: []string{"cut to 5"}},
	{name: "an endless timeout", faulty: "NCCL_IB_TIMEOUT=32", healthy: "NCCL_IB_TIMEOUT=31", want: "warn env.bad-value",
		says: []string{"for ever"}},
	{name: "a tiny timeout", faulty: "NCCL_IB_TIMEOUT=2", healthy: "NCCL_IB_TIMEOUT=14", want: "warn env.bad-value",
		says: []string{"16 µs"}},
	{name: "no such family", faulty: "NCCL_SOCKET_FAMILY=IPv4", healthy: "NCCL_SOCKET_FAMILY=AF_INET", want: "warn env.bad-value"},
	{name: "no -x on several hosts", faulty: "mpirun -H a,b", healthy: "mpirun -H a:8", want: "warn env.not-forwarded"},
	{name: "Docker's /dev/shm", ucx: true, faulty: "docker run -e UCX_IB_ROCE_LOCAL_SUBNET --shm-size=64m img mpirun -n 16",
		healthy: "docker run -e UCX_IB_ROCE_LOCAL_SUBNET --ipc=host img mpirun -n 16", want: "warn env.shm"},
	{name: "UCX beside NCCL", faulty: "UCX_NET_DEVICES=eth2", healthy: "UCX_NET_DEVICES=all", want: "info env.hca-selection"},

	{name: "link-local", faulty: "NCCL_IB_GID_INDEX=1", healthy: "NCCL_IB_GID_INDEX=3", want: "warn env.gid-index",
		says: []string{"link-local", "Remove NCCL_IB_GID_INDEX", "!export"}},
	{name: "RoCE v1", faulty: "NCCL_IB_GID_INDEX=2", healthy: "NCCL_IB_GID_INDEX=-1", want: "warn env.gid-index",
		says: []string{"RoCE v1"}},
	{name: "moved index", faulty: "NCCL_IB_GID_INDEX=3", both: func(n *machine.Node) { n.NIC("mlx5_1").GIDGap = 2 },
		want: "fail env.gid-index NCCL_IB_GID_INDEX,mlx5_1:1",
		says: []string{"at index 5", "Remove NCCL_IB_GID_INDEX"}},
	{name: "old NCCL", version: "2.20.5", want: "warn env.gid-index",
		says: []string{"NCCL 2.20 takes index 0", "export NCCL_IB_GID_INDEX=3\n"}},
	{name: "IPv6 only", healthy: "NCCL_IB_ADDR_FAMILY=AF_INET6", both: addresses("fd00::1/64", "fd00:1::1/64"),
		want: "warn env.gid-index", says: []string{"export NCCL_IB_ADDR_FAMILY=AF_INET6"}},
	{name: "address range", faulty: "NCCL_IB_ADDR_RANGE=10.0.0.0/24", healthy: "NCCL_IB_ADDR_RANGE=10.0.0.0/16",
		want: "warn env.gid-index", says: []string{"narrowed by NCCL_IB_ADDR_RANGE"}},
	{name: "two families", faulty: "NCCL_IB_GID_INDEX=3", healthy: "NCCL_IB_GID_INDEX=3",
		fault: addresses("10.0.0.1/24", "fd00::1/64"), want: "warn env.gid-index", says: []string{"IPv6 on mlx5_1:1"}},
	{name: "InfiniBand ignores NCCL's index", infiniBand: true, faulty: "UCX_IB_GID_INDEX=3", healthy: "NCCL_IB_GID_INDEX=3",
		want: "warn env.gid-index", says: []string{"without RDMA"}},
	{name: "UCX link-local", ucx: true, faulty: "UCX_IB_GID_INDEX=1", healthy: "UCX_IB_GID_INDEX=auto", want: "warn env.gid-index"},

	{name: "crossing", faulty: "NCCL_CROSS_NIC=1", want: "warn env.cross-nic",
		says: []string{"10.0.0.0/24 and 10.0.1.0/24", "export NCCL_CROSS_NIC=0\n"}},
	{name: "crossing by default", faulty: "NCCL_CROSS_NIC=", healthy: "NCCL_CROSS_NIC=1", want: "info env.cross-nic",
		both: addresses("10.0.0.1/16", "10.0.1.1/16"), fault: addresses("10.0.0.1/24", "10.0.1.1/24")},
	{name: "one rail unrouted", faulty: "NCCL_CROSS_NIC=1", healthy: "NCCL_CROSS_NIC=1", want: "warn env.cross-nic",
		both:  func(n *machine.Node) { n.NIC("mlx5_0").Gateway, n.NIC("mlx5_1").Gateway = "10.0.0.254", "10.0.1.254" },
		fault: func(n *machine.Node) { n.NIC("mlx5_1").Gateway = "" }, says: []string{"from 10.0.1.0/24 to"}},

	{name: "loopback let in", faulty: "NCCL_SOCKET_IFNAME=^docker0", healthy: "NCCL_SOCKET_IFNAME=^docker0,lo",
		want: "warn env.socket-ifname", says: []string{"export NCCL_SOCKET_IFNAME='=eth2'\n"}},
	{name: "no such interface", faulty: "NCCL_SOCKET_IFNAME=bond0", healthy: "NCCL_SOCKET_IFNAME=bond0,eth",
		want: "fail env.socket-ifname"},
	{name: "container bridge", faulty: "NCCL_SOCKET_IFNAME=docker",
		both: func(n *machine.Node) { n.File("sys/class/net/docker0/mtu", "1500\n") }, want: "warn env.socket-ifname"},
	{name: "no interface named", faulty: "NCCL_SOCKET_IFNAME=", want: "info env.socket-ifname"},

	{name: "level 0", faulty: "NCCL_NET_GDR_LEVEL=0", healthy: "NCCL_NET_GDR_LEVEL=1", want: "warn env.gdr-off"},
	{name: "level LOC", faulty: "NCCL_NET_GDR_LEVEL=LOC", healthy: "NCCL_NET_GDR_LEVEL=5", want: "warn env.gdr-off"},
	{name: "no dma-buf and no module", faulty: "NCCL_DMABUF_ENABLE=0", healthy: "NCCL_DMABUF_ENABLE=0", want: "warn env.gdr-off",
		both:  func(n *machine.Node) { n.Modules["nvidia_peermem"] = "550" },
		fault: func(n *machine.Node) { delete(n.Modules, "nvidia_peermem") }},
	{name: "far NIC", healthy: "NCCL_NET_GDR_LEVEL=PHB", both: func(n *machine.Node) {
		n.Unplug("0000:12:00.0")
		n.Root("0000:00:0a.0", 0, machine.RootGen5).Add("0000:a0:00.0", machine.H100)
	},
		want: "info env.gdr-off", says: []string{"export NCCL_NET_GDR_LEVEL=PHB\n"}},
	{name: "UCX without GPUDirect", ucx: true, faulty: "UCX_IB_GPU_DIRECT_RDMA=no", healthy: "UCX_IB_GPU_DIRECT_RDMA=yes",
		want: "warn env.gdr-off"},

	{name: "class too large", faulty: "NCCL_IB_TC=424", healthy: "NCCL_IB_TC=0xa0", want: "warn env.traffic-class"},
	{name: "class unset", faulty: "NCCL_IB_TC=", healthy: "NCCL_IB_TC=0", want: "info env.traffic-class"},
	{name: "a DSCP for a class", faulty: "NCCL_IB_TC=26", healthy: "NCCL_IB_TC=41", want: "info env.traffic-class",
		says: []string{"NCCL_IB_TC=106"}},

	{name: "no local transport", faulty: "NCCL_SHM_DISABLE=1 NCCL_P2P_DISABLE=1",
		healthy: "NCCL_SHM_DISABLE=0 NCCL_P2P_DISABLE=0", want: "warn env.shm"},
	{name: "no peer access", faulty: "NCCL_P2P_DISABLE=1", want: "info env.shm"},

	{name: "no cuda_ipc", ucx: true, faulty: "UCX_TLS=rc,sm,cuda_copy", healthy: "UCX_TLS=rc_x,posix,cuda_copy,cuda_ipc",
		want: "warn env.ucx-tls", says: []string{"export UCX_TLS=rc,sm,self,cuda\n"}},
	{name: "no GPU transport", ucx: true, faulty: "UCX_TLS=^cuda", healthy: "UCX_TLS=^gdr_copy,tcp,ud:aux",
		want: "warn env.ucx-tls", says: []string{"cuda_copy"}},
	{name: "TCP only", ucx: true, faulty: "UCX_TLS=tcp,sm,cuda", healthy: "UCX_TLS=all", want: "warn env.ucx-tls",
		says: []string{"over TCP"}},
	{name: "unknown transport", ucx: true, faulty: "UCX_TLS=rdma,dc,sm,cuda", healthy: `UCX_TLS='\dc_mlx5,shm,cuda'`,
		want: "warn env.ucx-tls", says: []string{"no transport called rdma"}},
	{name: "TCP for MPI beside NCCL", faulty: "UCX_TLS=tcp", want: "info env.ucx-tls"},

	{name: "misspelt", faulty: "NCCL_IB_RETRY_COUNT=7",
		healthy: "NCCL_IB_RETRY_CNT=7 NCCL_ASYNC_ERROR_HANDLING=1 NCCL_OF_THE_FUTURE=1", want: "warn env.misspelt",
		says: []string{"called NCCL_IB_RETRY_CNT"}},
	{name: "a word for a number", faulty: "NCCL_NVLS_ENABLE=true", healthy: "NCCL_NVLS_ENABLE=false", want: "warn env.misread",
		says: []string{"as 0", "export NCCL_NVLS_ENABLE=1\n"}},
	{name: "a unit", faulty: "NCCL_BUFFSIZE=8M", healthy: "NCCL_BUFFSIZE=8388608", want: "warn env.misread", says: []string{"as 8,"}},
	{name: "a level of nvidia-smi's", faulty: "NCCL_NET_GDR_LEVEL=NODE", healthy: "NCCL_P2P_LEVEL=NVL", want: "warn env.misread",
		says: []string{"export NCCL_NET_GDR_LEVEL=PHB\n"}},
	{name: "shell syntax in nccl.conf", want: "warn env.misread", says: []string{"NCCL_DEBUG in /etc/nccl.conf is ignored"},
		both:  func(n *machine.Node) { n.File("etc/nccl.conf", "# export NCCL_DEBUG = 1\n\nNCCL_DEBUG=WARN\n") },
		fault: func(n *machine.Node) { n.File("etc/nccl.conf", "export NCCL_DEBUG=WARN\n") }},
	{name: "quotes in nccl.conf", want: "warn env.misread", says: []string{"In /etc/nccl.conf, write NCCL_ALGO=Ring\n"},
		fault: func(n *machine.Node) { n.File("etc/nccl.conf", "NCCL_ALGO=\"Ring\" # for now\n") }},
	{name: "no -x", faulty: "mpirun -x PATH",
		healthy: "mpirun -x NCCL_IB_HCA -x NCCL_CROSS_NIC -x NCCL_IB_TC -x NCCL_SOCKET_IFNAME", want: "info env.not-forwarded",
		says: []string{"-x NCCL_CROSS_NIC -x NCCL_IB_HCA"}},
	{name: "a key for an index", infiniBand: true, faulty: "NCCL_IB_PKEY=0x8002", healthy: "NCCL_IB_PKEY=1",
		want: "fail env.pkey", says: []string{"export NCCL_IB_PKEY=1\n"},
		both: func(n *machine.Node) {
			n.NIC("mlx5_0").PKeys, n.NIC("mlx5_1").PKeys = []uint16{0x7fff, 0x8002}, []uint16{0x7fff, 0x8002}
		}},
	{name: "no topology", faulty: "NCCL_TOPO_FILE=judge.go", healthy: "NCCL_TOPO_FILE=testdata/small.xml", want: "warn env.topo-file"},
	{name: "another machine's topology", faulty: "NCCL_TOPO_FILE=testdata/other.xml",
		healthy: "NCCL_TOPO_FILE=testdata/small.xml", want: "warn env.topo-file", says: []string{"another kind of machine"}},
}

func TestEachFaultIsFoundAndItsTwinPasses(t *testing.T) {
	for _, c := range twins {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			node, base := small("n1", "1", c.infiniBand), sound
			if c.ucx {
				base = "UCX_IB_ROCE_LOCAL_SUBNET=y "
			}
			if c.both != nil {
				c.both(node)
			}
			checktest.Want(t, run(settingsOn(t, base+c.healthy, cmp.Or(c.since, "2.21.5"), node)))
			if c.fault != nil {
				c.fault(node)
			}
			if len(strings.Fields(c.want)) == 2 {
				c.want += " *"
			}
			faulty := run(settingsOn(t, base+c.faulty, cmp.Or(c.version, "2.21.5"), node))
			checktest.Want(t, faulty, c.want)
			if len(faulty.Findings[0].Fix) == 0 {
				t.Error("the finding has no fix")
			}
			faulty.Findings[0] = faulty.Findings[0].WithFix("") // so that a phrase can match the end of the last line
			checktest.Says(t, faulty, c.says...)
		})
	}
}

func TestCarriageReturnsInConfDependOnTheVersion(t *testing.T) {
	node := small("n1", "1", true)
	node.File("etc/nccl.conf", "NCCL_IB_HCA==mlx5_0,mlx5_1\r\n")
	checktest.Want(t, run(settingsOn(t, "", "2.30.3", node)))
	result := run(settingsOn(t, "", "2.29.7", node))
	checktest.Want(t, result, "warn env.misread NCCL_IB_HCA", "warn env.hca-selection *")
	checktest.Says(t, result, "carriage return")
}

func TestAConfThatNCCLWouldMisreadIsNeverPassedInSilence(t *testing.T) {
	for _, conf := range []string{
		"NCCL_ALGO=Ring\r\n", "# site\rNCCL_ALGO=Ring\r", "# site\rNCCL_ALGO=Ring\r\n",
		"\ufeffNCCL_ALGO=Ring\n", "\xff\xfeN\x00C\x00", "NCCL_ALGO=Ring  \n", "NCCL_ALGO=Ring # fast\n",
		"NCCL_ALGO='Ring'\n", "NCCL_IB_SL=\"3\"\n", "NCCL_ALGO = Ring\n", "  NCCL_ALGO=Ring\n", "NCCL_ALGO: Ring\n", "NCCL_ALGO Ring\n",
	} {
		t.Run(strconv.Quote(conf), func(t *testing.T) {
			node, own := small("n1", "1", true), filepath.Join(t.TempDir(), "conf")
			if err := os.WriteFile(own, []byte(conf), 0o600); err != nil {
				t.Fatal(err)
			}
			checktest.Want(t, run(settingsOn(t, sound+"NCCL_CONF_FILE='"+own+"'", "2.27", node)), "warn env.misread *")
			node.File("etc/nccl.conf", conf)
			checktest.Want(t, run(settingsOn(t, sound, "2.27", node)), "warn env.misread *")
		})
	}
}

func TestTopologyFileOverridesSysfs(t *testing.T) {
	node := small("n1", "1", false)
	node.VM = true
	node.Unplug("0000:12:00.0")
	node.Root("0000:00:0a.0", 0, machine.RootGen5).Add("0000:a0:00.0", machine.H100)
	result := run(settingsOn(t, sound, "", node))
	checktest.Want(t, result, "info env.gdr-off *")
	checktest.Says(t, result, "Set NCCL_TOPO_FILE")

	settings := settingsOn(t, sound+"NCCL_TOPO_FILE=testdata/small.xml", "", node)
	checktest.Want(t, run(settings))
	if ports := describe.Env(settings)[0].Ports; ports[0].GPUClass != "PIX" {
		t.Errorf("ports: %+v", ports)
	}
}

func TestTheLaunchLinesOfTheIdleNICsReport(t *testing.T) {
	const line = "mpirun --bind-to none -mca pml ucx -x LD_LIBRARY_PATH -x UCX_PROTO_ENABLE=y "
	node := machine.InfiniBandHGX(1)
	for options, want := range map[string][]string{
		"-x UCX_TLS=rc,cuda_copy":                         {"warn env.ucx-tls UCX_TLS"},
		"-x UCX_TLS=rc,cuda_copy -x UCX_RNDV_THRESHOLD=0": {"warn env.misspelt UCX_RNDV_THRESHOLD", "warn env.ucx-tls UCX_TLS"},
		"-x UCX_TLS=rc,self,sm,cuda -x UCX_RNDV_THRESH=0": nil,
	} {
		checktest.Want(t, run(settingsOn(t, line+options, "", node)), want...)
	}
}

func TestTheLaunchLineOfTheRailsReport(t *testing.T) {
	const line = "mpirun -np 16 -H n1:8,n2:8 -x NCCL_IB_GID_INDEX=3 -x NCCL_IB_QPS_PER_CONNECTION=4 " +
		"-x NCCL_PXN_DISABLE=0 -x NCCL_CROSS_NIC=1"
	first, second := machine.RailsReport()
	checktest.Want(t, run(settingsOn(t, line, "", first, second)), "info env.socket-ifname *",
		"warn env.hca-selection NCCL_IB_HCA,mlx5_1:1,mlx5_2:1,mlx5_4:1,mlx5_6:1,mlx5_7:1",
		"warn env.cross-nic NCCL_CROSS_NIC", "info env.traffic-class NCCL_IB_TC",
		"warn env.hca-selection NCCL_IB_HCA,mlx5_2:1,mlx5_3:1,mlx5_6:1,mlx5_7:1,mlx5_8:1")
}
