package source

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/read/ethlink"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/kmsg"
	"fabricprobe/probe/internal/read/local"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/read/rdmadev"
)

// ReadRunning reads the running machine's files, as the job sees them if jobPID is not 0.
func ReadRunning(ctx context.Context, callerPID, jobPID int) (*facts.Node, error) {
	if err := local.CheckRoot(); err != nil {
		return nil, err
	}
	host := guardfs.New(ctx, local.Files(), fileWait(ctx))
	if jobPID != 0 {
		return readAsJob(ctx, host, jobPID)
	}
	node := gather(ctx, host, host, libraryPathOf(host, callerPID))
	var user *process
	if found, err := findUser(host, callerPID); err == nil {
		user = &found
		user.IBGDA = asksForIBGDA(host, callerPID)
		if local.Pod().Schedules() { // the job has this pod's /dev/shm
			user.ShmBytes = ShmBytes("/")
		}
		node.Processes = append(node.Processes, user.Process)
	}
	node.Access = readAccess(host, node.RDMA, user)
	finishLive(ctx, node, 0, host)
	return node, nil
}

func readAsJob(ctx context.Context, host *guardfs.FS, pid int) (*facts.Node, error) {
	folder := proc.Of(host, pid)
	root := "/" + folder.Path("root")
	job, err := readProcess(host, pid, facts.RoleJob)
	if err == nil {
		_, err = host.ReadDir(root[1:])
	}
	if err != nil {
		return nil, folder.Explain(err)
	}
	job.Quota = facts.MostThrottled(folder.CPUQuotas())
	job.ShmBytes, job.IBGDA = ShmBytes(root), asksForIBGDA(host, pid)
	environ, _ := folder.Environ()
	for name := range launcher.RankVariables {
		job.Rank = job.Rank || slices.ContainsFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	}

	view := guardfs.New(ctx, os.DirFS(root), fileWait(ctx))
	node := gather(ctx, host, view, libraryPathOf(host, pid))
	node.Processes = []facts.Process{job.Process}
	if len(node.Host.NCCLConf) == 0 {
		node.Host.HiddenNCCLConf = readNCCLConf(host)
	}
	node.Access = readAccess(view, node.RDMA, &job)
	node.Access.Blocked = append(node.Access.Blocked, hiddenDevices(host, node.RDMA)...)
	finishLive(ctx, node, pid, host, view)
	if _, err := os.Stat(root); err != nil {
		return nil, fmt.Errorf("process %d ended while it was being read", pid)
	}
	return node, nil
}

// ShmBytes returns the size of /dev/shm under a root folder, or 0 if it has no limit of its own.
func ShmBytes(root string) int64 {
	var shm unix.Statfs_t
	if unix.Statfs(path.Join(root, "dev/shm"), &shm) != nil || shm.Type != unix.TMPFS_MAGIC {
		return 0
	}
	return int64(min(shm.Blocks, 1<<40)) * shm.Bsize
}

// hiddenDevices lists the host's devices for a job that sees none. A job that sees some was given
// those on purpose.
func hiddenDevices(host fs.FS, seen []rdma.Device) []facts.Blocked {
	if len(seen) > 0 {
		return nil
	}
	names, _ := rdmadev.Names(host)
	return lists.Map(names, func(name string) facts.Blocked {
		return facts.Blocked{Device: name, Obstacle: facts.Hidden, Detail: "the job's /sys/class/infiniband does not list it"}
	})
}

func finishLive(ctx context.Context, node *facts.Node, jobPID int, guards ...*guardfs.FS) {
	node.Origin, node.Taken = facts.Live, time.Now().UTC().Truncate(time.Second)
	node.Name, node.Host.Pod = cmp.Or(local.Name(), node.Name), local.Pod()
	// A capture may hold libibverbs and leave its providers out, but here none were seen because there are none.
	node.Host.Providers.Known = node.Host.Providers.Known || node.Host.Versions[facts.VersionLibibverbs] != ""
	noteAbandoned(ctx, node, guards...)
	node.KernelLog = kmsg.ReadRunning(ctx)
	if jobPID == 0 && local.OtherNetwork() {
		return
	}

	// Where the kernel cannot be asked, the files' account stands, marked as not complete.
	addresses := func(network *rdma.Network) { _ = rdmadev.AskKernel(network, jobPID) }
	devices := node.RDMA
	links := func(network *rdma.Network) {
		_ = rdmadev.InNamespaceOf(jobPID, func(bool) error { ethlink.Read(network, devices); return nil })
	}
	if askOfNetwork(ctx, node, "asking the kernel for addresses and routes", addresses) {
		askOfNetwork(ctx, node, "asking the NICs' drivers for their QoS, counters and transceivers", links)
	}
}

// askOfNetwork works on a copy, which it may have to leave behind: a driver that is stuck with the kernel's
// network lock held blocks netlink for good.
func askOfNetwork(ctx context.Context, node *facts.Node, action string, ask func(*rdma.Network)) (answered bool) {
	network, done := node.Network, make(chan struct{})
	network.Netdevs = slices.Clone(network.Netdevs)
	go func() {
		ask(&network)
		close(done)
	}()
	select {
	case <-done:
		node.Network = network
		return true
	case <-ctx.Done():
	case <-time.After(fileWait(ctx)):
		node.Stuck = append(node.Stuck, facts.Stuck{Action: action})
	}
	return false
}
