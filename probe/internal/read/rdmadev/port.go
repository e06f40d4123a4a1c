package rdmadev

import (
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"fabricprobe/probe/internal/facts/rdma"
)

// ReadPort reads one port's state, rate and tables, without its counters.
func ReadPort(fsys fs.FS, device string, number int) (rdma.Port, error) {
	dir := openPort(fsys, device, number)
	if _, err := fs.Stat(fsys, dir.path); err != nil {
		return rdma.Port{}, fmt.Errorf("read port %s: %w", rdma.PortName(device, number), err)
	}
	port := readPort(dir, number)
	return port, *dir.first
}

func openPort(fsys fs.FS, device string, number int) directory {
	return openDir(fsys, path.Join(deviceClass, device, "ports", strconv.Itoa(number)))
}

func readPort(dir directory, number int) rdma.Port {
	port := rdma.Port{
		Number:    number,
		State:     stateName(dir.text("state")),
		PhysState: stateName(dir.text("phys_state")),
		LinkLayer: dir.text("link_layer"),
	}
	// Some drivers refuse to give the rate of a port that is down.
	port.RateGbps, port.Lanes, port.Speed = parseRate(dir.optional("rate"))
	if !port.IsEthernet() {
		port.LID = parseHex(dir.optional("lid"))
		port.SMLID = parseHex(dir.optional("sm_lid"))
		port.PKeys, port.PKeySlots = readPKeys(dir)
	}
	port.GIDs, port.GIDSlots = readGIDs(dir, port.IsEthernet())
	if len(port.GIDs) > 0 {
		port.Netdev = port.GIDs[0].Netdev
	}
	port.NoRoCE = port.GIDSlots == 0 && lacksRoCE(dir)
	// A RoCE driver maps its speed onto the nearest of InfiniBand's, and some give one fixed rate.
	if port.IsEthernet() && port.LinkUp() && port.Netdev != "" && dir.optional("../../parent") == "" {
		if gbps := linkGbps(dir.fsys, port.Netdev, maxStack); gbps > 0 && gbps != port.RateGbps {
			port.RateGbps, port.Lanes, port.Speed = gbps, 0, ""
		}
	}
	return port
}

// linkGbps returns the speed of an interface, or of the fastest one below it, since a bond's own is their sum. It is 0 if unknown.
func linkGbps(fsys fs.FS, netdev string, depth int) (gbps float64) {
	dir := openDir(fsys, path.Join(netClass, netdev))
	lower := lowerNetdevs(dir)
	if len(lower) == 0 && dir.optional("bonding/mode") == "" {
		mbps, _ := strconv.ParseInt(dir.optional("speed"), 10, 32)
		return float64(max(mbps, 0)) / 1000
	}
	const mostMembers = 8
	for i := 0; depth > 0 && i < min(len(lower), mostMembers); i++ {
		gbps = max(gbps, linkGbps(fsys, lower[i], depth/2))
	}
	return gbps
}

// lacksRoCE looks for an Ethernet port with a GID table of no slots. A capture that left the table
// out has no folder for it.
func lacksRoCE(dir directory) bool {
	slots, err := fs.ReadDir(dir.fsys, path.Join(dir.path, "gids"))
	return err == nil && len(slots) == 0 && dir.optional("link_layer") == rdma.Ethernet
}

// stateName turns "4: ACTIVE" into "ACTIVE".
func stateName(text string) string {
	_, name, _ := strings.Cut(text, ": ")
	return name
}

// maxRateGbps is far above any port, and keeps sums of rates finite.
const maxRateGbps = 1e6

// parseRate reads "400 Gb/sec (4X NDR)". Old kernels leave the speed out for SDR.
func parseRate(text string) (gbps float64, lanes int, speed string) {
	number, rest, ok := strings.Cut(text, " Gb/sec")
	gbps, err := strconv.ParseFloat(number, 64)
	if plausible := gbps >= 0 && gbps <= maxRateGbps; !ok || err != nil || !plausible {
		return 0, 0, ""
	}
	width, speed, _ := strings.Cut(strings.Trim(rest, " ()"), "X")
	lanes, err = strconv.Atoi(width)
	if err != nil {
		return gbps, 0, ""
	}
	return gbps, lanes, strings.TrimSpace(speed)
}

func parseHex(text string) uint32 {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "0x"), 16, 32)
	if err != nil {
		return 0
	}
	return uint32(n)
}

func readPKeys(dir directory) (keys []rdma.PKey, slots int) {
	indices := dir.numbered("pkeys")
	for _, index := range indices {
		text := dir.optional("pkeys/" + strconv.Itoa(index))
		if text != "" {
			slots++
		}
		if key := (rdma.PKey{Index: index, Key: uint16(parseHex(text) & 0xffff)}); key.Partition() != 0 {
			keys = append(keys, key)
		}
	}
	return keys, slots
}

// maxGIDGap is the longest run of empty slots that is read past. Tables are sparse once addresses
// have been removed, but the kernel fills the lowest free slot, and some tables have 1,024.
const maxGIDGap = 256

func readGIDs(dir directory, ethernet bool) (gids []rdma.GID, slots int) {
	indices, lastUsed := dir.numbered("gids"), 0
	for i, index := range indices {
		if i-lastUsed > maxGIDGap {
			break
		}
		slot := strconv.Itoa(index)
		address, err := netip.ParseAddr(dir.optional("gids/" + slot))
		if err != nil {
			continue
		}
		slots = len(indices)
		if unusedGID(address) {
			continue
		}
		lastUsed = i
		gid := rdma.GID{Index: index, Address: address.WithZone("").Unmap(), Type: rdma.GIDInfiniBand}
		if ethernet {
			gid.Type = roceTypes[dir.optional("gid_attrs/types/"+slot)]
			gid.Netdev = dir.optional("gid_attrs/ndevs/" + slot)
		}
		gids = append(gids, gid)
	}
	return gids, slots
}

// unusedGID knows both forms of an empty slot: all zeros, and the default prefix with no GUID.
func unusedGID(address netip.Addr) bool {
	return address.IsUnspecified() || address == netip.AddrFrom16([16]byte{0xfe, 0x80})
}

var roceTypes = map[string]rdma.GIDType{"RoCE v2": rdma.GIDRoCEv2, "IB/RoCE v1": rdma.GIDRoCEv1}

// ReadCounters reads one port's counters. It returns nil for a port with no sysfs entry.
func ReadCounters(fsys fs.FS, device string, port int) rdma.Counters {
	return readCounters(openPort(fsys, device, port))
}

// ReadGauges reads only some of a port's counters of traffic.
func ReadGauges(fsys fs.FS, device string, port int, gauges []rdma.Counter) rdma.Counters {
	dir, counters := openPort(fsys, device, port), rdma.Counters{}
	for _, gauge := range gauges {
		group := "hw_counters/"
		if gauge.Driver == "" {
			group = "counters/"
		}
		for name := range strings.FieldsSeq(gauge.Name + " " + gauge.Plus) {
			if value, err := strconv.ParseUint(dir.optional(group+name), 10, 64); err == nil {
				counters[name] = value
			}
		}
	}
	return counters
}

func readCounters(dir directory) rdma.Counters {
	var counters rdma.Counters
	for _, group := range []string{"counters", "hw_counters"} {
		for _, name := range dir.list(group) {
			if name == "lifespan" { // a setting: how long the kernel caches the others
				continue
			}
			value, err := strconv.ParseUint(dir.optional(group+"/"+name), 10, 64)
			if err != nil {
				continue
			}
			if counters == nil {
				counters = rdma.Counters{}
			}
			counters[name] = value
		}
	}
	return counters
}
