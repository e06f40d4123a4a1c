//go:build gpu

package gpu_test

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
	"fabricprobe/test/simdev"
)

// Real NCCL under PyTorch, with several "nodes" on one GPU. It takes root, for the namespaces.

var keepLogs = flag.String("keep-logs", "", "a folder for the logs of the NCCL jobs")

//go:embed testdata/train.py
var trainScript string

// ncclRank is a rank on a node of its own.
type ncclRank struct {
	nic   simdev.Config
	env   []string
	cmd   *exec.Cmd
	ended chan struct{}
}

func (r *ncclRank) set(variables ...string) { r.env = append(r.env, variables...) }

// ncclJob has a network of its own, in which the test's goroutine stays until it ends.
type ncclJob struct {
	t     *testing.T
	dir   string
	ranks []*ncclRank
}

func newNCCLJob(t *testing.T, size int, overRDMA bool) *ncclJob {
	t.Helper()
	j := &ncclJob{t: t, dir: t.TempDir()}
	runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
	j.must(unix.Unshare(unix.CLONE_NEWNET))
	loopback, err := netlink.LinkByName("lo")
	j.must(err)
	j.must(netlink.LinkSetUp(loopback))
	for rank := range size {
		node := fmt.Sprint("node", rank+1)
		address, err := netlink.ParseAddr(fmt.Sprintf("127.0.0.%d/8 lo%d", 11+rank, rank+1))
		j.must(err)
		address.Scope = unix.RT_SCOPE_HOST
		j.must(netlink.AddrAdd(loopback, address))
		r := &ncclRank{nic: simdev.Config{Node: node}, ended: make(chan struct{})}
		if overRDMA {
			r.nic.Devices = []simdev.Device{simdev.InfiniBandDevice("mlx5_0", uint16(rank+1))}
		}
		r.set("NCCL_HOSTID="+node, "NCCL_SOCKET_IFNAME=="+address.Label, fmt.Sprint("NCCL_RAS_ADDR=127.0.0.1:", 28100+rank),
			fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", size), "MASTER_ADDR=127.0.0.11", "MASTER_PORT=29500",
			"STEPS=6", "JOIN_SECONDS=90", "WAIT_SECONDS=8", "OMP_NUM_THREADS=1", "NCCL_DEBUG=INFO", "NCCL_IB_TIMEOUT=14", "NCCL_MAX_NCHANNELS=2",
			"NCCL_GIN_TYPE=2", // 2.28.9 crashes without it, on any provider but mlx5
			"NCCL_NET_GDR_LEVEL=LOC", "NCCL_DMABUF_ENABLE=0", "NCCL_CUMEM_HOST_ENABLE=0", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC=1000",
			"TORCH_FR_BUFFER_SIZE=100", "TORCH_NCCL_DUMP_ON_TIMEOUT=1", "TORCH_FR_DUMP_TEMP_FILE="+filepath.Join(j.dir, "trace_rank_"))
		j.ranks = append(j.ranks, r)
	}
	return j
}

func (j *ncclJob) must(err error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatal(err)
	}
}

func (j *ncclJob) setAll(variables ...string) {
	for _, r := range j.ranks {
		r.set(variables...)
	}
}

func (j *ncclJob) logName(rank int) string {
	return filepath.Join(j.dir, fmt.Sprintf("rank%d.log", rank))
}

func (j *ncclJob) log(rank int) string {
	text, _ := os.ReadFile(j.logName(rank))
	return string(text)
}

// withDevices gives each simulated device the folder in /sys that NCCL cannot do without, and runs the script.
const withDevices = `set -e; mount --rbind /sys/class "$OLD_CLASS"; mount -t tmpfs none /sys/class
for class in net pci_bus; do mkdir /sys/class/$class; mount --bind "$OLD_CLASS/$class" /sys/class/$class; done
for device in "$@"; do mkdir -p /sys/class/infiniband/$device/device; done
exec python3 -c "$0"`

func (j *ncclJob) start() {
	j.t.Helper()
	fabric := simdev.NewFabric(j.t)
	for rank, r := range j.ranks {
		log, err := os.Create(j.logName(rank))
		j.must(err)
		devices := lists.Map(r.nic.Devices, func(d simdev.Device) string { return d.Name })
		r.cmd = exec.CommandContext(j.t.Context(), "sh", append([]string{"-c", withDevices, trainScript}, devices...)...)
		r.cmd.Env = slices.Concat(os.Environ(), fabric.EnvForNCCL(r.nic), r.env, []string{"OLD_CLASS=" + j.t.TempDir()})
		r.cmd.Stdout, r.cmd.Stderr = log, log
		r.cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWUTS | unix.CLONE_NEWNS}
		j.must(errors.Join(r.cmd.Start(), log.Close()))
		go func() {
			_ = r.cmd.Wait()
			close(r.ended)
		}()
	}
	j.t.Cleanup(func() {
		j.kill()
		if *keepLogs != "" {
			j.must(os.CopyFS(filepath.Join(*keepLogs, j.t.Name()), os.DirFS(j.dir)))
		}
	})
}

func (j *ncclJob) kill() {
	for _, r := range j.ranks {
		_ = r.cmd.Process.Kill()
		<-r.ended
	}
}

// finish waits until only some ranks are left, and a moment for those. Then it ends them, as a launcher would.
func (j *ncclJob) finish(left int) {
	j.t.Helper()
	j.await("the ranks to end", func() bool {
		return len(lists.Filter(j.ranks, func(r *ncclRank) bool {
			select {
			case <-r.ended:
				return false
			default:
				return true
			}
		})) <= left
	})
	if left > 0 {
		time.Sleep(3 * time.Second)
	}
	j.kill()
}

func (j *ncclJob) await(what string, done func() bool) {
	j.t.Helper()
	for start := time.Now(); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > 75*time.Second {
			j.t.Fatalf("waited in vain for %s; rank 0 says:\n%.6000s", what, j.log(0))
		}
	}
}
