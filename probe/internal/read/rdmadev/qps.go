package rdmadev

import (
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/rdma"
)

// From the kernel's rdma_netlink.h and ib_verbs.h.
const (
	cmdListQPs     = 10
	attrQPs        = 19
	attrQPNumber   = 21
	attrPeerQP     = 22
	attrReceivePSN = 23
	attrSendPSN    = 24
	attrQPType     = 26
	attrQPState    = 27
	attrPID        = 28
	attrKernelName = 29

	qpTypeGSI, qpTypeUD = 1, 4
	qpStateRTR          = 2
	qpStateRTS          = 3
	qpStateError        = 6
)

// ListQPs returns a port's QPs that are connected, or have failed. It leaves out the kernel's own (storage, IPoIB) and datagram
// ones (management daemons), which are always there, and are no sign of a job.
func ListQPs(device string, port int) (qps []rdma.QP, _ error) {
	link, err := netlink.RdmaLinkByName(device)
	if err != nil {
		return nil, err
	}
	request := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|cmdListQPs, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(link.Attrs.Index)))
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_PORT_INDEX, nl.Uint32Attr(uint32(port))))
	messages, err := request.Execute(unix.NETLINK_RDMA, 0)
	for _, message := range messages {
		entries, _ := nl.ParseRouteAttr(attribute(message, attrQPs))
		for _, entry := range entries {
			field := func(kind uint16) int { return number(entry.Value, kind) }
			kind, state := field(attrQPType), field(attrQPState)
			connected := kind > qpTypeGSI && kind != qpTypeUD && (state == qpStateRTR || state == qpStateRTS || state == qpStateError)
			if connected && attribute(entry.Value, attrKernelName) == nil {
				qps = append(qps, rdma.QP{
					Device: device, Number: field(attrQPNumber), Peer: field(attrPeerQP),
					Sent: field(attrSendPSN), Received: field(attrReceivePSN),
					Failed: state == qpStateError, Thread: field(attrPID),
				})
			}
		}
	}
	return qps, err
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
