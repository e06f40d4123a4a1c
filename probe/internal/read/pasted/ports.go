package pasted

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The tools that list RDMA ports.
var (
	_ = add(format{name: "ibstat", marks: []string{"CA '"}, provides: facts.PartRDMA, parse: parseIbstat})
	_ = add(format{name: "ibstatus", marks: []string{"Infiniband device '"}, provides: facts.PartRDMA, parse: parseIbstatus})
	_ = add(format{name: "ibv_devinfo", marks: []string{"hca_id:"}, provides: facts.PartRDMA, parse: parseDevinfo})
	_ = add(format{name: "show_gids", marks: []string{"0000:0000:"}, provides: facts.PartRDMA, parse: parseShowGIDs})
	_ = add(format{name: "ibdev2netdev", marks: []string{" ==> "}, provides: facts.PartRDMA, parse: parseIbdev2netdev, order: 1})
)

// deviceText bounds what is taken for one device's lines.
const deviceText = 16 << 10

// portOf returns a port of the node, which it adds if need be. The result is valid until the next call.
func portOf(node *facts.Node, name string, number int) (*rdma.Device, *rdma.Port) {
	i := slices.IndexFunc(node.RDMA, func(d rdma.Device) bool { return d.Name == name })
	if i < 0 {
		if len(node.RDMA) == maxSheets {
			return &rdma.Device{}, &rdma.Port{}
		}
		i, node.RDMA = len(node.RDMA), append(node.RDMA, rdma.Device{Name: strings.Clone(name), Place: rdma.Place{NUMANode: -1}})
	}
	device := &node.RDMA[i]
	j := slices.IndexFunc(device.Ports, func(p rdma.Port) bool { return p.Number == number })
	if j < 0 {
		j, device.Ports = len(device.Ports), append(device.Ports, rdma.Port{Number: number})
	}
	return device, &device.Ports[j]
}

func linkLayer(word string) string {
	return map[string]string{"InfiniBand": rdma.InfiniBand, "IB": rdma.InfiniBand, "Ethernet": rdma.Ethernet}[word]
}

func unsigned(text string) uint32 {
	n, _ := strconv.ParseUint(text, 0, 32)
	return uint32(n)
}

// rate is 0 for what is no port's.
func rate(text string) float64 {
	if gbps, err := strconv.ParseFloat(text, 64); err == nil && gbps > 0 && gbps < 1e6 {
		return gbps
	}
	return 0
}

var (
	ibstatDevice = pattern.New(`CA '([\w.-]+)'`)
	ibstatPort   = pattern.New(`Port (\d{1,2}):`)
	ibstatStates = map[string]string{"Active": rdma.StateActive, "Down": rdma.StateDown, "Initializing": rdma.StateInit, "Armed": "ARMED"}
)

func parseIbstat(text string) ([]listing, error) {
	return eachRun(runs(ibstatDevice.Sections(text, deviceText), firstGroup), func(node *facts.Node, m pattern.Match) {
		own := text[m.Start:m.End]
		for _, p := range ibstatPort.Sections(own, 600) {
			lines := own[p.Start:p.End]
			device, port := portOf(node, m.Groups[1], p.Int(1))
			device.Model, device.Firmware, device.GUID = field(own, "CA type"), field(own, "Firmware version"), field(own, "Node GUID")
			device.LaterFunction = laterFunction(device.GUID, field(own, "System image GUID"))
			port.State, port.PhysState, port.RateGbps = ibstatStates[field(lines, "State")], field(lines,
				"Physical state"), rate(field(lines, "Rate"))
			port.LID, port.SMLID, port.LinkLayer = unsigned(field(lines, "Base lid")), unsigned(field(lines,
				"SM lid")), linkLayer(field(lines,
				"Link layer"))
		}
	}), nil
}

// laterFunction goes by a card's first function having the card's own GUID.
func laterFunction(own, card string) bool { return own != "" && card != "" && own != card }

var (
	ibstatusPort  = pattern.New(`Infiniband device ('([\w.-]+)' port (\d{1,2})) status:`)
	ibstatusState = pattern.New(`\sstate:\s+\d: (\w+)\s+phys state:\s+\d: (\w+)`)
	ibstatusRate  = pattern.New(`rate:\s+([\d.]+) Gb/sec(?: \((\d+)X ?(\w*))?`)
)

func parseIbstatus(text string) ([]listing, error) {
	return eachRun(runs(ibstatusPort.Sections(text, 600), firstGroup), func(node *facts.Node, m pattern.Match) {
		lines := text[m.Start:m.End]
		state, speed := ibstatusState.First(lines), ibstatusRate.First(lines)
		_, port := portOf(node, m.Groups[2], m.Int(3))
		port.State, port.PhysState, port.LinkLayer = state[1], state[2], linkLayer(field(lines, "link_layer"))
		port.RateGbps, port.Lanes, port.Speed = rate(speed[1]), int(unsigned(speed[2])), speed[3]
		port.LID, port.SMLID = unsigned(field(lines, "base lid")), unsigned(field(lines, "sm lid"))
	}), nil
}

var (
	devinfoDevice = pattern.New(`hca_id:\s+([\w.-]+)`)
	devinfoPort   = pattern.New(`\sport:\s+(\d{1,2})\s`)
	devinfoGID    = pattern.New(`GID\[ *(\d+)\]:\s+([0-9a-f:.]+)(?:, RoCE (v[12]))?`)
)

func parseDevinfo(text string) ([]listing, error) {
	return eachRun(runs(devinfoDevice.Sections(text, deviceText), firstGroup), func(node *facts.Node, m pattern.Match) {
		own := text[m.Start:m.End]
		for _, p := range devinfoPort.Sections(own, 4096) {
			lines := own[p.Start:p.End]
			device, port := portOf(node, m.Groups[1], p.Int(1))
			device.Firmware, device.GUID, device.BoardID = field(own, "fw_ver"), field(own, "node_guid"), field(own, "board_id")
			device.IWARP, device.LaterFunction = field(own, "transport") == "iWARP", laterFunction(device.GUID,
				field(own, "sys_image_guid"))
			if part := field(own, "vendor_part_id"); part != "" {
				device.Model = "MT" + part
			}
			port.State, port.LinkLayer = strings.TrimPrefix(field(lines, "state"), "PORT_"), linkLayer(field(lines, "link_layer"))
			port.LID, port.SMLID = unsigned(field(lines, "port_lid")), unsigned(field(lines, "sm_lid"))
			port.Lanes = int(unsigned(strings.TrimSuffix(field(lines, "active_width"), "X")))
			port.RateGbps = float64(min(port.Lanes, 12)) * rate(field(lines, "active_speed"))
			for _, gid := range devinfoGID.All(lines) {
				addGID(port, gid.Int(1), gid.Groups[2], gid.Groups[3], "")
			}
		}
	}), nil
}

// gidSlots stands for the size of a table of which only the filled slots are shown.
const gidSlots = 256

func addGID(port *rdma.Port, index int, text, version, netdev string) {
	address, err := netip.ParseAddr(text)
	if err != nil || len(port.GIDs) == gidSlots {
		return
	}
	kind := map[string]rdma.GIDType{"v1": rdma.GIDRoCEv1, "v2": rdma.GIDRoCEv2}[version]
	if port.IsInfiniBand() {
		kind = rdma.GIDInfiniBand
	}
	port.GIDs = append(port.GIDs, rdma.GID{Index: index, Address: address.Unmap(), Type: kind, Netdev: netdev})
	port.GIDSlots, port.Netdev = gidSlots, cmp.Or(port.Netdev, netdev)
}

var gidRow = pattern.New(`(([a-z][\w.-]*)\s+(\d{1,2})\s+(\d+))\s+((?:[0-9a-f]{4}:){7}[0-9a-f]{4})(?:\s+\d+\.[\d.]+)?(?:\s+(v[12])\b)?`)

func parseShowGIDs(text string) ([]listing, error) {
	return eachRun(runs(gidRow.Sections(text, 40), firstGroup), func(node *facts.Node, m pattern.Match) {
		_, port := portOf(node, m.Groups[2], m.Int(3))
		line, _, _ := strings.Cut(text[m.Start+len(m.Groups[0]):m.End], "\n")
		netdev := append(strings.Fields(line), "")[0]
		// A port of InfiniBand has no interface here.
		if port.LinkLayer = rdma.Ethernet; m.Groups[6] != "" && (netdev == "" || strings.Contains(netdev, "=")) {
			port.LinkLayer, netdev = rdma.InfiniBand, ""
		}
		addGID(port, m.Int(4), m.Groups[5], m.Groups[6], netdev)
	}), nil
}

var netdevRow = pattern.New(`(?:([0-9a-f]{4}:[0-9a-f:.]{7}) )?([a-z][\w.-]*) (?:\(MT[^=]{0,200}? )?` +
	`port (\d{1,2}) (?:\((\w+) *\) )?==> ([\w.-]+) \((Up|Down)\)`)

func parseIbdev2netdev(text string) ([]listing, error) {
	byPort := func(m pattern.Match) string { return m.Groups[2] + m.Groups[3] + m.Groups[5] }
	return eachRun(runs(netdevRow.All(text), byPort), func(node *facts.Node, m pattern.Match) {
		device, port := portOf(node, m.Groups[2], m.Int(3))
		device.PCI, port.State, port.Netdev = m.Groups[1], m.Groups[4], cmp.Or(port.Netdev, m.Groups[5])
		// The interface of an InfiniBand port may be down while the port works.
		if !strings.HasPrefix(port.Netdev, "ib") {
			port.LinkLayer = rdma.Ethernet
		} else {
			port.LinkLayer = rdma.InfiniBand
		}
		if m.Groups[6] == "Up" {
			port.State = rdma.StateActive
		}
	}), nil
}
