//go:build lab || soak

package bind_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/bindjob"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

// cpusets defines "confine CPUS CMD...", which runs a command in a new cgroup, $cg, with that cpuset.
const cpusets = `cd $(mktemp -d); mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
cg=/sys/fs/cgroup/job$$; mkdir $cg
confine() { echo $1 >$cg/cpuset.cpus; shift; (echo $BASHPID >$cg/cgroup.procs; "$@"); }
# midrun CHANGE CMD... makes a change while the job waits for the file "go".
midrun() {
	change=$1; shift
	"$@" >out & await out waiting; read -r _ pid <out
	eval "$change"; touch go; wait $!; status=$?; cat out; return $status
}
`

const (
	// allowTracer is the sudoers line that the manual gives, for the site's copy of the binary.
	allowTracer = `echo "tester ALL=(root) NOPASSWD: $(command -v fabricprobe) bind-tracer" >/etc/sudoers.d/tracer; chmod 777 .` + "\n"
	asTester    = lab.AsUser
	// withoutFtrace waits for the last tracer's hooks to go, which the kernel does some time after it has ended.
	withoutFtrace = "for _ in {1..200}; do echo 0 2>/dev/null >/proc/sys/kernel/ftrace_enabled && break; sleep 0.1; done\n"
)

func boot(t *testing.T, options lab.Options) (*lab.Lab, bindjob.Site) {
	t.Helper()
	options.OneThread = true
	l := lab.Boot(t, options)
	bindjob.Install(t, l.Dir+"/jobs")
	if err := os.Remove(l.Dir + "/jobs/fabricprobe"); err != nil { // The guests have it already.
		t.Fatal(err)
	}
	// The shared folder is not cached, which would make every start slow.
	l.RunAll(t, "cp -r "+l.Dir+"/jobs /opt/jobs")
	return l, bindjob.Site{Dir: "/opt/jobs", A: 0, B: 2, Absent: 8}
}

// TestTwoSockets runs on CPUs 0-3 and 4-7, where 0 and 1 are threads of one core.
func TestTwoSockets(t *testing.T) {
	// What does not depend on the kernel runs on only one.
	for kernel, once := range map[string][]bindjob.Case{"6.1": launcherCases(), "6.12": append(sudoCases(), starvedCases()...)} {
		t.Run(kernel, func(t *testing.T) {
			t.Parallel()
			l, site := boot(t, lab.Options{Nodes: 1, Rails: 1, Kernel: kernel, Sockets: 2, Cores: 2, Threads: 2, MemoryMiB: 1024})
			run := func(t *testing.T, script string) harness.Result {
				t.Helper()
				return l.Node(1).Run(t, site.Script(cpusets+script))
			}
			for _, c := range slices.Concat(placementCases(), cpusetCases(kernel), once) {
				t.Run(c.Name, func(t *testing.T) { c.Check(t, site, run(t, c.Script)) })
			}
			t.Run("fentry, or else tracepoints", func(t *testing.T) {
				result := run(t, `method() { fabricprobe bind --save trace -- true 2>/dev/null; grep -o '"method":"[^"]*"' trace; }
method; trap 'echo 1 >/proc/sys/kernel/ftrace_enabled' EXIT; `+withoutFtrace+`method`)
				if want := `"method":"fentry and fexit"` + "\n" + `"method":"syscall tracepoints"` + "\n"; result.Stdout != want {
					t.Errorf("%v", result)
				}
			})
			t.Run("nothing stays attached", func(t *testing.T) {
				// A guest has no other BPF maps, and each ring is a mapping of this allocator's.
				result := run(t, `rings() { grep -c 'bpf_ringbuf\|ringbuf_map_alloc' /proc/vmallocinfo; }
					gone() { for _ in {1..500}; do [ $(rings) = 0 ] && return; sleep 0.02; done; return 1; }
					`+allowTracer+`gone || exit 1
					`+asTester+`fabricprobe bind --sudo -- work await=go >out & await out waiting
					[ $(rings) != 0 ] || exit 2; kill -KILL $!; touch go; gone`)
				if result.Status != 0 {
					t.Errorf("%v", result)
				}
			})
			t.Run("without features newer than 5.14", func(t *testing.T) {
				if result := run(t, buildTests(t, l, "./bpf")+" -test.v -test.run EveryWay/5.14"); result.Status != 0 ||
					!strings.Contains(result.Stdout, "PASS: TestEveryWayOfAttachingSeesTheSameEvents/Linux_5.14") {
					t.Errorf("%v", result)
				}
			})
		})
	}
}

func buildTests(t *testing.T, l *lab.Lab, pkg string) string {
	t.Helper()
	path := l.Dir + "/package.test"
	build := harness.Command{
		Path: "go", Args: []string{"test", "-c", "-vet=off", "-ldflags=-s", "-o", path, pkg}, Dir: harness.Root(t),
		Timeout: lab.DefaultTimeout,
	}
	if result := build.Run(t); result.Status != 0 {
		t.Fatalf("%v", result)
	}
	return path
}

func placementCases() []bindjob.Case {
	const nicOnSocket1 = `echo 1 >$(dirname $(realpath /sys/class/net/eth1/device))/numa_node 2>/dev/null ||
		echo 1 >/sys/class/net/eth1/device/numa_node` + "\n"
	return []bindjob.Case{
		{
			Name: "lost binding", Script: "audit -- mpiexec.mpich -n 2 -bind-to user:0-3,4-7 work eager-in-rank=1",
			Findings: []string{"fail overridden rank 1"}, Ranks: []string{"0 0-3 0-3", "1 4-7 0-7"},
			Says: []string{"libeager.so set the main thread from 4-7 to 0-7", "already ended", "(probably for hydra_pmi_proxy)"},
		},
		{
			Name: "two ranks on one core", Script: "audit -- mpiexec.mpich -n 2 -bind-to user:0,1 true",
			Findings: []string{"warn shared-core rank 0, rank 1"}, Says: []string{"CPUs 2-7"},
		},
		{
			Name: "numactl widens to the node", Script: "audit -- mpiexec.mpich -n 1 -bind-to user:5 numactl --cpunodebind=1 true",
			Findings: []string{"fail overridden rank 0"}, Ranks: []string{"0 5 4-7"},
		},
		{
			Name:     "NIC on the other socket",
			Script:   nicOnSocket1 + "audit -- mpiexec.mpich -n 2 -bind-to user:0,4 work open=/dev/infiniband/uverbs0 sleep=2500",
			Findings: []string{"warn far-device rank 0"}, Says: []string{"rxe0", "is next to 4-7"},
		},
	}
}

func cpusetCases(kernel string) []bindjob.Case {
	// Linux 6.2 began to remember what a thread asked for.
	moved := bindjob.Case{
		Name:   "moved into a wider cpuset",
		Script: `echo 0-3 >$cg/cpuset.cpus; midrun 'echo $pid >$cg/cgroup.procs' audit -- taskset -c 1 work await=go`,
		Ranks:  []string{"process 1 1"},
	}
	if kernel == "6.1" {
		moved.Findings, moved.Ranks, moved.Says = []string{"warn outside-change process"}, []string{"process 1 0-3"},
			[]string{"into cgroup /job"}
	}
	return []bindjob.Case{
		moved,
		{
			Name: "MPICH ignores EINVAL", Script: "confine 0-1 audit -- mpiexec.mpich -n 2 -bind-to user:0,4 true",
			Findings: []string{"fail call-failed rank 1"}, Ranks: []string{"0 0 0", "1 4 0-1"}, Says: []string{"outside the job's cpuset"},
		},
		{
			Name: "narrowed by a cpuset", Script: "confine 0-5 audit -- mpiexec.mpich -n 2 -bind-to user:0-3,4-7 true",
			Findings: []string{"warn narrowed rank 1"}, Ranks: []string{"0 0-3 0-3", "1 4-7 4-5"},
		},
		{
			Name:     "cpuset edited",
			Script:   `midrun 'echo 0-1 >$cg/cpuset.cpus' confine 0-7 audit -- mpiexec.mpich -n 1 -bind-to user:4-7 work await=go`,
			Findings: []string{"warn outside-change rank 0"}, Ranks: []string{"0 4-7 0-1"}, Says: []string{"a cpuset edit took"},
		},
		{
			Name: "--watch one cgroup",
			Script: `fabricprobe bind --watch --cgroup job$$ --json 2>err & await err watching
				RANK=5 taskset -c 0 true
				confine 0-3 mpiexec.mpich -n 2 -bind-to user:2,2 true; await err bind.overlap; kill $!; wait $!`,
			Findings: []string{"warn overlap rank 0, rank 1"}, Ranks: []string{"0 2 2", "1 2 2"},
		},
		{
			Name: "CPU taken offline",
			Script: `trap 'echo 1 >/sys/devices/system/cpu/cpu6/online' EXIT
				midrun 'echo 0 >/sys/devices/system/cpu/cpu6/online' audit -- mpiexec.mpich -n 1 -bind-to user:6 work await=go`,
			Findings: []string{"warn outside-change rank 0"}, Ranks: []string{"0 6 0-5,7"}, Says: []string{"CPU 6 went offline"},
		},
	}
}

func launcherCases() []bindjob.Case {
	return []bindjob.Case{
		{
			Name: "MPICH by socket, with OpenMP places", Ranks: []string{"0 0-3 0-3", "1 4-7 4-7"},
			Script: "OMP_PROC_BIND=true audit --expect 0-3,4-7 -- mpiexec.mpich -n 2 -bind-to user:0-3,4-7 work-omp spin",
		},
		{
			Name: "numactl takes what the cpuset has of a node", Script: "confine 0-5 audit -- numactl --cpunodebind=1 true",
			Findings: []string{"info narrowed process"}, Ranks: []string{"process * 4-5"},
		},
		{
			Name: "copies in a cpuset of one core", Findings: []string{"info shared-core rank 0, rank 1"},
			Script: "confine 2-3 mpiexec.mpich -n 2 -bind-to hwthread fabricprobe bind --json -o - -- true",
		},
		{
			Name: "Open MPI's default for four ranks", Script: "audit -- mpirun.openmpi -n 4 true",
			Findings: []string{"info overlap rank 0, rank 1, rank 2, rank 3"},
		},
		{
			// Its PSM libraries try to pin each rank to CPU 0 as they load.
			Name: "Open MPI in a cpuset without CPU 0", Script: "confine 4-7 audit -- mpirun.openmpi -n 2 --bind-to core work-openmpi",
			Ranks: []string{"0 4-5 4-5", "1 6-7 6-7"},
		},
	}
}

func starvedCases() []bindjob.Case {
	const busy = " work spin spin spin spin spin spin spin spin"
	return []bindjob.Case{
		{
			Name:     "starved by a stranger",
			Script:   "taskset -c 2 md5sum /dev/zero & trap \"kill $!\" EXIT\naudit -- mpiexec.mpich -n 2 -bind-to user:0,2" + busy,
			Findings: []string{"warn contended rank 1"}, Says: []string{"of its time on CPU 2, to process", "(md5sum)"},
		},
		{
			Name: "starved by a quota",
			Script: `echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; echo 20000 100000 >$cg/cpu.max
				audit -- sh -c "echo \$\$ >$cg/cgroup.procs; exec env RANK=0 taskset -c 2` + busy + `"`,
			Findings: []string{"warn host.cpu-quota rank 0"}, Says: []string{"may use 0.2 CPUs"},
		},
		{
			Name: "starved of near memory", Script: "audit -- mpiexec.mpich -n 2 -bind-to user:0,4 numactl --membind=0 work touch=32 sleep=2500",
			Findings: []string{"warn far-memory rank 1"}, Says: []string{"MiB on node 0"},
		},
	}
}

func sudoCases() []bindjob.Case {
	return []bindjob.Case{
		{
			Name: "--sudo keeps the environment",
			Script: allowTracer + "LD_LIBRARY_PATH=/kept " + asTester + `fabricprobe bind --sudo --json -o - -- \
				mpiexec.mpich -n 2 -bind-to user:0-3,4-7 sh -c '[ $(id -un)$LD_LIBRARY_PATH = tester/kept ] && exec work eager-in-rank=1'`,
			Findings: []string{"fail overridden rank 1"}, Ranks: []string{"0 0-3 0-3", "1 4-7 0-7"}, Says: []string{"libeager.so"},
		},
		{
			Name: "--sudo watches no other user",
			Script: allowTracer + asTester + `fabricprobe bind --sudo --watch --json 2>err & await err watching
				RANK=5 taskset -c 0 true; ` + asTester + `env RANK=6 taskset -c 2 true; kill $!; wait $!`,
			Ranks: []string{"6 2 2"}, Says: []string{"only your own jobs"},
		},
		{
			Name: "--sudo with too many tracers", Incomplete: true, Says: []string{"may run 16 tracers"},
			Script: allowTracer + `mkfifo hold; exec 9<>hold
				for _ in {1..16}; do SUDO_UID=$(id -u tester) fabricprobe bind-tracer <hold 9>&- & done
				until [ $(grep -c "OFDLCK.*:$(stat -c %i /run/fabricprobe-bind-tracer.lock) " /proc/locks) = 16 ]; do sleep 0.2; done
				` + asTester + `fabricprobe bind --sudo --json -o - -- true; exec 9>&-; wait`,
		},
		{
			Name: "sudo in front",
			Script: `echo "tester ALL=(root) NOPASSWD: ALL" >/etc/sudoers.d/all; trap 'rm /etc/sudoers.d/all' EXIT
				` + asTester + `sudo $(command -v fabricprobe) bind --json -o - -- \
				taskset -c 4 sh -c "[ \"\$(id)\" = '$(id tester)' ] && grep -q 'CapPrm:.0*$' /proc/self/status"`,
			Says: []string{`"settled": "4"`},
		},
		{
			// sudo may take over the terminal, which would starve the job of its input.
			Name: "--sudo on a terminal", Says: []string{"the job read hello"},
			Script: allowTracer + `echo 'echo yes >ready; read -r word; echo the job read $word' >job
				(await ready yes; echo hello; await report verdict) |
					` + asTester + `script -qec 'fabricprobe bind --sudo --json -o report -- sh job' /dev/null && cat report`,
		},
	}
}
