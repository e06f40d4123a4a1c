// Package ethlink asks the running kernel about the Ethernet ports beneath RoCE: their QoS, counters, FEC and transceivers.
// Drivers answer these from firmware, so callers bound them with a deadline of their own.
package ethlink

import (
	"cmp"
	"encoding/binary"
	"errors"
	"regexp"
	"sync"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"fabricprobe/probe/internal/facts/rdma"
)

// Read fills in the links of the interfaces beneath the devices' Ethernet ports. What a driver lacks is left out.
func Read(network *rdma.Network, devices []rdma.Device) {
	done := map[*rdma.Netdev]bool{}
	for _, device := range devices {
		for _, port := range device.Ports {
			for _, netdev := range network.Beneath(port.Netdev) {
				// A virtual function has its card's settings, and does not show them.
				if port.IsEthernet() && !device.VF && !done[netdev] {
					netdev.Link, done[netdev] = readLink(netdev.Name, device.IsMLX5(), netdev.Link.QoS.Trust), true
				}
			}
		}
	}
}

func readLink(name string, mlx5 bool, trust rdma.Trust) rdma.Link {
	link := rdma.Link{QoS: askDCB(name, mlx5), Counters: rdma.Counters{}}
	link.QoS.Trust = cmp.Or(trust, link.QoS.Trust)
	if tool, err := ethtool.NewEthtool(); err == nil {
		defer tool.Close()
		pause, _ := tool.GetPause(name)
		link.QoS.GlobalPause = pause.RxPause != 0 && pause.TxPause != 0
		addCounters(link.Counters, tool, name)
	}
	// No Go library has FEC's counts or a transceiver's pages, which only ethtool's netlink gives.
	family, err := netlink.GenlFamilyGet(unix.ETHTOOL_GENL_NAME)
	if err != nil {
		return link
	}
	port := port{family.ID, name}
	if reply, err := port.ask(unix.ETHTOOL_MSG_FEC_GET, unix.ETHTOOL_FLAG_STATS); err == nil {
		decodeFEC(reply, &link)
	}
	if link.Optics, err = readOptics(port.readModule); errors.Is(err, unix.EPERM) {
		link.OpticsUnread = "reading a transceiver needs root"
	}
	return link
}

// AddCounters adds the interfaces' counters of pauses and discards, which no RDMA device has among its own.
func AddCounters(to rdma.Counters, netdevs []string) {
	if len(netdevs) == 0 {
		return
	}
	if tool, err := ethtool.NewEthtool(); err == nil {
		defer tool.Close()
		for _, name := range netdevs {
			addCounters(to, tool, name)
		}
	}
}

func addCounters(to rdma.Counters, tool *ethtool.Ethtool, netdev string) {
	all, _ := tool.Stats(netdev)
	for counter, value := range all {
		if isKept().MatchString(counter) {
			to[counter] += value
		}
	}
}

// isKept finds the counters of mlx5's counters.rst that tell of pauses and losses, and the packets to hold those against.
var isKept = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(tx_pause_storm_(error|warning)_events|rx_(discards|packets)_phy|[rt]x_pause_ctrl_phy|` +
		`[rt]x_prio[0-7]_pause|rx_prio[0-7]_(buf_|cong_)?discards?)$`)
})

// attributes holds the values of a netlink message by their type, of which there may be several.
type attributes map[uint16][][]byte

func parse(message []byte) attributes {
	found := attributes{}
	list, _ := nl.ParseRouteAttr(message) // a damaged message has none
	for _, attribute := range list {
		kind := attribute.Attr.Type & nl.NLA_TYPE_MASK
		found[kind] = append(found[kind], attribute.Value)
	}
	return found
}

func (a attributes) first(kind uint16) []byte {
	if len(a[kind]) == 0 {
		return nil
	}
	return a[kind][0]
}

// exchange sends a request whose family's own header has four bytes, as those of dcbnl and generic netlink do.
func exchange(protocol, kind int, header [4]byte, arguments ...*nl.RtAttr) (attributes, error) {
	request := nl.NewNetlinkRequest(kind, 0)
	request.AddRawData(header[:])
	for _, argument := range arguments {
		request.AddRawData(argument.Serialize())
	}
	replies, err := request.Execute(protocol, 0)
	if err != nil || len(replies) == 0 || len(replies[0]) < len(header) {
		return nil, cmp.Or(err, errors.ErrUnsupported)
	}
	return parse(replies[0][len(header):]), nil
}

// port is an interface, as ethtool's netlink is asked about it.
type port struct {
	family uint16
	name   string
}

func (p port) ask(command byte, flags uint32, arguments ...*nl.RtAttr) (attributes, error) {
	const headerAttribute = 1
	header := nl.NewRtAttr(headerAttribute|unix.NLA_F_NESTED, nil)
	header.AddRtAttr(unix.ETHTOOL_A_HEADER_DEV_NAME, nl.ZeroTerminated(p.name))
	header.AddRtAttr(unix.ETHTOOL_A_HEADER_FLAGS, nl.Uint32Attr(flags))
	return exchange(unix.NETLINK_GENERIC, int(p.family), [4]byte{command, unix.ETHTOOL_GENL_VERSION}, append(arguments, header)...)
}

// The attributes' numbers are from linux/ethtool_netlink.h.
func (p port) readModule(at span) ([]byte, error) {
	const offset, length, page, bank, address, data = 2, 3, 4, 5, 6, 7
	reply, err := p.ask(unix.ETHTOOL_MSG_MODULE_EEPROM_GET, 0,
		nl.NewRtAttr(offset, nl.Uint32Attr(uint32(at.offset))), nl.NewRtAttr(length, nl.Uint32Attr(uint32(at.length))),
		nl.NewRtAttr(page, []byte{at.page}), nl.NewRtAttr(bank, []byte{0}), nl.NewRtAttr(address, []byte{at.address}))
	return reply.first(data), err
}

var fecModes = map[uint32]string{
	unix.ETHTOOL_LINK_MODE_FEC_NONE_BIT: "none", unix.ETHTOOL_LINK_MODE_FEC_RS_BIT: "rs",
	unix.ETHTOOL_LINK_MODE_FEC_BASER_BIT: "baser", unix.ETHTOOL_LINK_MODE_FEC_LLRS_BIT: "llrs",
}

func decodeFEC(reply attributes, link *rdma.Link) {
	const active, statistics, corrected, uncorrectable = 4, 5, 2, 3
	if mode := reply.first(active); len(mode) == 4 {
		link.FEC = fecModes[binary.NativeEndian.Uint32(mode)]
	}
	counts := parse(reply.first(statistics))
	for kind, name := range map[uint16]string{corrected: rdma.FECCorrected, uncorrectable: rdma.FECUncorrectable} {
		if total := counts.first(kind); len(total) >= 8 { // The lanes' own counts follow it.
			link.Counters[name] = binary.NativeEndian.Uint64(total)
		}
	}
}
