package rdmadev

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/proc"
)

// trafficWindow is longer than the 10 ms for which drivers cache their counters.
const trafficWindow = 30 * time.Millisecond

// ReadUsage asks the running kernel who is connected through a port, and how much it carries.
func ReadUsage(fsys fs.FS, device string, port int) rdma.Usage {
	usage := rdma.Usage{Gbps: trafficGbps(fsys, device, port)}
	// Opening the netlink socket would load the RDMA core on a kernel that has none.
	if _, err := fs.Stat(fsys, path.Join(deviceClass, device)); err != nil {
		usage.Unlisted = "the device has no sysfs entry"
		return usage
	}
	qps, err := ListQPs(device, port)
	if err != nil {
		usage.Unlisted = fmt.Sprintf("the kernel does not list its QPs: %v", err)
	}
	counts := map[int]int{}
	for _, pid := range openers(fsys, device) {
		counts[pid] = 0
	}
	for _, own := range lists.GroupBy(lists.Filter(qps, func(qp rdma.QP) bool { return !qp.Failed }),
		func(qp rdma.QP) int { return qp.Thread }) {
		status, _ := proc.Of(fsys, own[0].Thread).Status()
		counts[cmp.Or(status.Process, own[0].Thread)] += len(own)
	}
	for _, pid := range slices.Sorted(maps.Keys(counts)) {
		usage.Holders = append(usage.Holders, rdma.Holder{PID: pid, Command: proc.Of(fsys, pid).Command(), QPs: counts[pid]})
	}
	return usage
}

// openers lists the processes that have a device's file open. The kernel does not list the QPs that UCX makes through DevX.
func openers(fsys fs.FS, device string) []int {
	file, own := "/dev/infiniband/"+readVerbsFiles(fsys)[device], proc.Self(fsys).Program()
	return lists.Filter(proc.PIDs(fsys), func(pid int) bool {
		process := proc.Of(fsys, pid)
		return slices.Contains(process.OpenFiles(), file) && process.Program() != own && !proc.IsResident(process.Command())
	})
}

func trafficGbps(fsys fs.FS, device string, port int) *float64 {
	gauges := lists.Filter(rdma.CountersOf(rdma.BytesSent|rdma.BytesReceived), func(c rdma.Counter) bool { return c.Driver == "" })
	start, before := time.Now(), ReadGauges(fsys, device, port, gauges)
	if len(before) < len(gauges) {
		return nil
	}
	time.Sleep(trafficWindow)
	after, bytes := ReadGauges(fsys, device, port, gauges), uint64(0)
	for _, gauge := range gauges {
		if len(after) < len(gauges) || after[gauge.Name] < before[gauge.Name] {
			return nil
		}
		bytes = max(bytes, gauge.In(after)-gauge.In(before))
	}
	return new(8 * float64(bytes) / float64(time.Since(start).Nanoseconds()))
}
