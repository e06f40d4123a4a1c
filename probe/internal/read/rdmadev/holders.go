package rdmadev

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/proc"
)

// From the kernel's rdma_netlink.h and ib_verbs.h.
const (
	cmdListQPs     = 10
	attrQPs        = 19
	attrQPType     = 26
	attrQPState    = 27
	attrPID        = 28
	attrKernelName = 29

	qpTypeGSI, qpTypeUD = 1, 4
	qpStateRTR          = 2
	qpStateRTS          = 3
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
	byThread, err := connectedQPs(device, port)
	if err != nil {
		usage.Unlisted = fmt.Sprintf("the kernel does not list its QPs: %v", err)
	}
	counts := map[int]int{}
	for _, pid := range openers(fsys, device) {
		counts[pid] = 0
	}
	for thread, qps := range byThread {
		status, _ := proc.Of(fsys, thread).Status()
		counts[cmp.Or(status.Process, thread)] += qps
	}
	for _, pid := range slices.Sorted(maps.Keys(counts)) {
		usage.Holders = append(usage.Holders, rdma.Holder{PID: pid, Command: proc.Of(fsys, pid).Command(), QPs: counts[pid]})
	}
	return usage
}

// residents keep a device open for as long as the node is up. Their names are cut to 15 bytes, as the kernel has them.
var residents = regexp.MustCompile(`^(fabricprobe|ibacm|srp_daemon|opensm|rdma-ndd|iwpmd|nvlsm|nv-fabricmanage|nv-hostengine|` +
	`dcgm-exporter|sharp(d|_am)|clx|gpud)$`)

// openers lists the processes that have a device's file open. The kernel does not list the QPs that UCX makes through DevX.
func openers(fsys fs.FS, device string) []int {
	file, own := "/dev/infiniband/"+readVerbsFiles(fsys)[device], proc.Self(fsys).Program()
	return lists.Filter(proc.PIDs(fsys), func(pid int) bool {
		process := proc.Of(fsys, pid)
		return slices.Contains(process.OpenFiles(), file) && process.Program() != own && !residents.MatchString(process.Command())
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

// connectedQPs counts each process's QPs. The kernel's own (storage, IPoIB) and datagram ones
// (management daemons) are always there, and are no sign of a job.
func connectedQPs(device string, port int) (map[int]int, error) {
	link, err := netlink.RdmaLinkByName(device)
	if err != nil {
		return nil, err
	}
	request := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|cmdListQPs, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(link.Attrs.Index)))
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(uint32(port))))
	messages, err := request.Execute(unix.NETLINK_RDMA, 0)
	if err != nil {
		return nil, err
	}
	counts := map[int]int{}
	for _, message := range messages {
		entries, _ := nl.ParseRouteAttr(attribute(message, attrQPs))
		for _, entry := range entries {
			kind, state := number(entry.Value, attrQPType), number(entry.Value, attrQPState)
			connected := kind > qpTypeGSI && kind != qpTypeUD && (state == qpStateRTR || state == qpStateRTS)
			if connected && attribute(entry.Value, attrKernelName) == nil {
				counts[number(entry.Value, attrPID)]++
			}
		}
	}
	return counts, nil
}

func attribute(message []byte, kind uint16) []byte {
	attributes, _ := nl.ParseRouteAttr(message)
	found, _ := lists.Find(attributes, func(a syscall.NetlinkRouteAttr) bool { return a.Attr.Type&nl.NLA_TYPE_MASK == kind })
	return found.Value
}

// number reads an attribute of 8 or 32 bits, or gives 0.
func number(message []byte, kind uint16) int {
	switch value := attribute(message, kind); len(value) {
	case 1:
		return int(value[0])
	case 4:
		return int(nl.NativeEndian().Uint32(value))
	default:
		return 0
	}
}
