package jobwatch

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/rdmadev"
)

// network is a reading of the node's ports, QPs and TCP sockets.
type network struct {
	counters map[portID]rdma.Counters
	qps      map[qpID]rdma.QP
	// sockets goes by the name that a descriptor's link has.
	sockets map[string]*netlink.InetDiagTCPInfoResp
	gaps    []string
}

type portID struct {
	device string
	number int
}

type qpID struct {
	device string
	number int
}

func readNetwork(files fs.FS) network {
	n := network{counters: map[portID]rdma.Counters{}, qps: map[qpID]rdma.QP{}}
	folders, _ := fs.Glob(files, "sys/class/infiniband/*/ports/*")
	var mutex sync.Mutex
	var readers sync.WaitGroup
	for _, folder := range folders {
		readers.Go(func() {
			port := portID{device: strings.Split(folder, "/")[3]}
			port.number, _ = strconv.Atoi(path.Base(folder))
			qps, err := rdmadev.ListQPs(port.device, port.number)
			counters := rdmadev.ReadCounters(files, port.device, port.number)
			mutex.Lock()
			defer mutex.Unlock()
			if n.counters[port] = counters; len(counters) == 0 {
				n.gaps = lists.AddNew(n.gaps, "some RDMA ports show no counters, as in a pod")
			}
			if err != nil {
				n.gaps = lists.AddNew(n.gaps, "the kernel does not list the QPs of some RDMA ports")
			}
			for _, qp := range qps {
				n.qps[qpID{qp.Device, qp.Number}] = qp
			}
		})
	}
	readers.Wait()
	if n.sockets = readSockets(); n.sockets == nil {
		n.gaps = append(n.gaps, "the kernel does not list TCP sockets")
	}
	return n
}

// readSockets returns those of this network namespace, or nil.
func readSockets() map[string]*netlink.InetDiagTCPInfoResp {
	v4, err := netlink.SocketDiagTCPInfo(unix.AF_INET)
	if err != nil && len(v4) == 0 {
		return nil
	}
	v6, _ := netlink.SocketDiagTCPInfo(unix.AF_INET6)
	sockets := map[string]*netlink.InetDiagTCPInfoResp{}
	for _, s := range slices.Concat(v4, v6) {
		sockets[fmt.Sprintf("socket:[%d]", s.InetDiagMsg.INode)] = s
	}
	return sockets
}

func (n network) portsSince(earlier network) (ports []watched.Port) {
	for id, counters := range n.counters {
		grown, port := counters.Since(earlier.counters[id]), watched.Port{Device: id.device, Trouble: rdma.Counters{}}
		sent, _ := counters.Gauge(rdma.PacketsSent)
		received, _ := counters.Gauge(rdma.PacketsReceived)
		port.Sent, port.Received = sent.In(grown), received.In(grown)
		for _, counter := range rdma.CountersOf(rdma.Resent | rdma.Dropped | rdma.NotReady) {
			if grown[counter.Name] > 0 {
				port.Trouble[counter.Name] = grown[counter.Name]
			}
		}
		if port.Sent+port.Received > 0 || len(port.Trouble) > 0 {
			ports = append(ports, port)
		}
	}
	slices.SortFunc(ports, func(a, b watched.Port) int { return rdma.CompareNames(a.Device, b.Device) })
	return ports
}

// maxStillQPs bounds those that are reported of one rank.
const maxStillQPs = 512

// addQPs takes those that one of a rank's threads made.
func (n network) addQPs(rank *watched.Rank, earlier network, threads map[int]thread, ports []watched.Port) {
	for id, qp := range n.qps {
		if _, own := threads[qp.Thread]; !own {
			continue
		}
		then, known := earlier.qps[id]
		sent, received := rdma.PSNsBetween(then.Sent, qp.Sent), rdma.PSNsBetween(then.Received, qp.Received)
		// A QP that sends again goes back and forth.
		if slices.ContainsFunc(ports, func(p watched.Port) bool { return p.Device == qp.Device && p.Received == 0 && len(p.Trouble) > 0 }) {
			sent = 0
		}
		switch rank.ListedQPs++; {
		case !known:
		case sent != 0 || received != 0:
			rank.Packets = max(rank.Packets, sent, -sent, received, -received)
		case len(rank.StillQPs) < maxStillQPs:
			rank.StillQPs = append(rank.StillQPs, qp)
		}
	}
	slices.SortFunc(rank.StillQPs, func(a, b rdma.QP) int { return cmp.Or(strings.Compare(a.Device, b.Device), a.Number-b.Number) })
}

// addSockets takes those among a rank's files.
func (n network) addSockets(rank *watched.Rank, earlier network, files []string) {
	for _, file := range files {
		now, then := n.sockets[file], earlier.sockets[file]
		if now == nil || then == nil || now.TCPInfo == nil || then.TCPInfo == nil {
			continue
		}
		acknowledged := int64(now.TCPInfo.Bytes_acked - then.TCPInfo.Bytes_acked)
		rank.TCPBytes += acknowledged + int64(now.TCPInfo.Bytes_received-then.TCPInfo.Bytes_received)
		if acknowledged == 0 && then.TCPInfo.Retransmits > 0 && now.TCPInfo.Retransmits > 1 {
			rank.Unacknowledged = lists.AddNew(rank.Unacknowledged, now.InetDiagMsg.ID.Destination.String())
		}
	}
}
