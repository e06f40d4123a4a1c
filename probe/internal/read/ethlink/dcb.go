package ethlink

import (
	"bytes"
	"encoding/binary"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"fabricprobe/probe/internal/facts/rdma"
)

// From linux/dcbnl.h.
const (
	dcbIEEEGet               = 21
	dcbInterface, dcbIEEE    = 1, 13
	ieeePFC, ieeeApps        = 2, 3
	ieeeApp, dscpSelector    = 1, 5
	codePoints, appEntrySize = 64, 4
)

func askDCB(name string, mlx5 bool) rdma.QoS {
	reply, _ := exchange(unix.NETLINK_ROUTE, unix.RTM_GETDCB, [4]byte{unix.AF_UNSPEC, dcbIEEEGet},
		nl.NewRtAttr(dcbInterface, nl.ZeroTerminated(name))) // Most drivers have no DCB.
	return decodeDCB(reply, mlx5)
}

func decodeDCB(reply attributes, mlx5 bool) (qos rdma.QoS) {
	ieee := parse(reply.first(dcbIEEE))
	if pfc := ieee.first(ieeePFC); len(pfc) > 1 {
		qos.HasPFC, qos.PFC = true, pfc[1]
	}
	priorities := bytes.Repeat([]byte("0"), codePoints)
	for _, app := range parse(ieee.first(ieeeApps))[ieeeApp] {
		if len(app) >= appEntrySize && app[0] == dscpSelector && binary.NativeEndian.Uint16(app[2:]) < codePoints {
			priorities[binary.NativeEndian.Uint16(app[2:])], qos.Trust = '0'+app[1]&7, rdma.TrustDSCP
		}
	}
	switch {
	case qos.Trust == rdma.TrustDSCP:
		qos.DSCP = string(priorities)
	case qos.HasPFC && mlx5: // It lists code points only while it trusts them.
		qos.Trust = rdma.TrustPCP
	}
	return qos
}
