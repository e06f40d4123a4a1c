package pair

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/rdma"
)

const (
	// Only writes this large can be expected to fill a link.
	judgedSize = 64 << 10
	// A link is slow under this share of its ceiling.
	ceilingShare = 0.8
	// Without a ceiling, it is slow under this share of its siblings. Soft-RoCE varies twofold by itself.
	siblingShare = 0.4
)

// limit is a rate, and the part that sets it. The zero value is unknown.
type limit struct {
	gbps float64
	by   string
}

func (l limit) lower(other limit) limit {
	if l.gbps == 0 || other.gbps != 0 && other.gbps < l.gbps {
		return other
	}
	return l
}

// packetOverhead returns the bytes on the wire beside each packet's payload.
func (p *path) packetOverhead() int {
	const (
		transport = 12 + 4          // base header and invariant CRC
		ethernet  = 8 + 14 + 4 + 12 // preamble, header, CRC and gap
		route     = 40              // a global route header, or IPv6's
		ipv4, udp = 20, 8
		link      = 8 + 2 // InfiniBand's local route header and CRC
	)
	switch gid := p.sides[local].gid; {
	case p.sides[local].IsInfiniBand() && p.global:
		return link + route + transport
	case p.sides[local].IsInfiniBand():
		return link + transport
	case gid.Type == rdma.GIDRoCEv1:
		return ethernet + route + transport
	case gid.Address.Is4():
		return ethernet + ipv4 + udp + transport
	default:
		return ethernet + route + udp + transport
	}
}

// dataGbps allows for the InfiniBand generations whose rate is that of the signal.
func dataGbps(p port) float64 {
	switch {
	case p.IsInfiniBand() && slices.Contains([]string{"SDR", "DDR", "QDR"}, p.Speed):
		return p.RateGbps * 8 / 10
	case p.IsInfiniBand() && p.Speed == "FDR":
		return p.RateGbps * 64 / 66
	default:
		return p.RateGbps
	}
}

// pciePath returns the way from the NIC at that end to its buffers, or false if the tree lacks either.
func (t *trial) pciePath(at int, memory probe.Memory) (pcie.Path, bool) {
	nic, tree := t.sides[at].function(), t.sides[at].end.tree
	switch {
	case nic == nil || memory == probe.GPUMemory && t.gpus[at] == nil:
		return pcie.Path{}, false
	case memory == probe.GPUMemory:
		return tree.Path(nic, t.gpus[at]), true
	default:
		return tree.HostPath(nic), true
	}
}

// ceiling is the lowest of both ports and every PCIe hop at both ends. Software has none, nor has
// traffic that never meets a port, nor a GPU across sockets, where the CPU sets the pace.
func (t *trial) ceiling(memory probe.Memory) (ceiling limit) {
	if t.loopback() {
		return limit{}
	}
	for at, side := range t.sides {
		path, placed := t.pciePath(at, memory)
		if side.software() || side.RateGbps == 0 || memory == probe.GPUMemory && path.Distance == pcie.SYS {
			return limit{}
		}
		ceiling = ceiling.lower(limit{
			gbps: dataGbps(side.port) * float64(t.mtu) / float64(t.mtu+t.packetOverhead()),
			by:   fmt.Sprintf("the %g Gb/s port %v, less headers at MTU %d", side.RateGbps, side.port, t.mtu),
		})
		if gbps, hop := path.Ceiling(); placed && gbps > 0 {
			ceiling = ceiling.lower(limit{gbps, fmt.Sprintf("the PCIe %v link of %s on %s", hop.Working(), hop.Device.Address, side.end.host())})
		}
	}
	return ceiling
}

// hiddenHop returns an end that has a PCIe link of unknown speed on the way, or nil.
func (t *trial) hiddenHop(memory probe.Memory) *end {
	for at, side := range t.sides {
		path, placed := t.pciePath(at, memory)
		if gbps, _ := path.Ceiling(); placed && gbps == 0 && !side.software() {
			return side.end
		}
	}
	return nil
}

// headlines returns the readings that a rail is judged by: for each memory and direction, the best
// of the large sizes, or else the largest size.
func (t *trial) headlines(allRails bool) []*reading {
	var best []*reading
	for _, r := range t.readings {
		i := slices.IndexFunc(best, func(other *reading) bool { return other.memory == r.memory && other.sender == r.sender })
		switch {
		case r.allRails != allRails:
		case i < 0:
			best = append(best, r)
		case best[i].size < judgedSize || r.gbps() > best[i].gbps():
			best[i] = r
		}
	}
	return best
}

// twin returns the rail's own reading that is like r, or nil.
func (t *trial) twin(r *reading) *reading {
	if i := slices.IndexFunc(t.readings, func(own *reading) bool { return !own.allRails && own.like(r) }); i >= 0 {
		return t.readings[i]
	}
	return nil
}

// mark is the least that a reading should be. The zero value passes everything.
type mark struct {
	gbps float64
	// basis ends the sentence "it carries too little against ...".
	basis    string
	severity probe.Severity
}

func (m mark) misses(gbps float64) bool { return gbps < m.gbps }

// fair reports whether the run gave the link a chance: the user may have asked for too little.
func (s *session) fair(r *reading) bool {
	const shortest, shallowest = 20 * time.Millisecond, 1 << 20
	return r.size >= judgedSize && r.Elapsed >= shortest && (s.options.TxDepth == 0 || r.loop.Window*r.size*len(r.Flows) >= shallowest)
}

func (s *session) passMark(t *trial, r *reading, rails []*trial) mark {
	if s.options.MinGbps > 0 {
		return mark{s.options.MinGbps, "the " + prose.Rate(s.options.MinGbps) + " of --min-gbps", probe.Fail}
	}
	if !s.fair(r) {
		return mark{}
	}
	if ceiling := t.ceiling(r.memory); ceiling.gbps > 0 {
		m := mark{ceilingShare * ceiling.gbps, fmt.Sprintf("a ceiling of %s, set by %s", prose.Rate(ceiling.gbps), ceiling.by), probe.Fail}
		if t.hiddenHop(r.memory) != nil {
			m.severity = probe.Warn // The true ceiling may be lower.
		}
		return m
	}
	var siblings []float64
	for _, other := range rails {
		if twin := other.twin(r); other != t && twin != nil && t.resembles(other, r.memory) {
			siblings = append(siblings, twin.gbps())
		}
	}
	if len(siblings) == 0 {
		return mark{}
	}
	usual := median(siblings)
	return mark{siblingShare * usual, prose.Rate(usual) + " on its sibling rails", probe.Warn}
}

// resembles reports whether two rails should be about as fast.
func (t *trial) resembles(other *trial, memory probe.Memory) bool {
	for at, side := range t.sides {
		ours, _ := t.pciePath(at, memory)
		theirs, _ := other.pciePath(at, memory)
		if side.RateGbps != other.sides[at].RateGbps || (ours.Distance == pcie.SYS) != (theirs.Distance == pcie.SYS) {
			return false
		}
	}
	return t.loopback() == other.loopback()
}

// crowding is a rail that is slower in company than alone.
type crowding struct {
	trial           *trial
	alone, together *reading
	// uplink is the PCIe link that it shares with other rails, if that accounts for it.
	uplink *pcie.Function
	at     int
}

// crowded finds the rails that slow down when all run. Software rails always do, since they share the CPUs.
func (s *session) crowded(rails []*trial, memory probe.Memory) []crowding {
	var found []crowding
	for _, t := range rails {
		for _, together := range t.headlines(true) {
			alone := t.twin(together)
			if together.memory != memory || alone == nil || !s.fair(together) || t.ceiling(memory).gbps == 0 ||
				together.gbps() >= ceilingShare*min(alone.gbps(), t.ceiling(memory).gbps) {
				continue
			}
			c := crowding{trial: t, alone: alone, together: together}
			c.uplink, c.at = fullUplink(t, rails, together)
			found = append(found, c)
		}
	}
	return found
}

// fullUplink returns a PCIe link on the rail's way that the rails which cross it fill between them.
func fullUplink(t *trial, rails []*trial, like *reading) (*pcie.Function, int) {
	for at := range t.sides {
		path, _ := t.pciePath(at, like.memory)
		for _, hop := range path.Hops {
			users, carried := 0, 0.0
			for _, other := range rails {
				otherPath, _ := other.pciePath(at, like.memory)
				i := slices.IndexFunc(other.readings, func(r *reading) bool { return r.allRails && r.like(like) })
				if i >= 0 && slices.Contains(otherPath.Hops, hop) {
					users, carried = users+1, carried+other.readings[i].gbps()
				}
			}
			if most := hop.Gbps(path.Payload); users > 1 && most > 0 && carried >= ceilingShare*most {
				return hop.Device, at
			}
		}
	}
	return nil, 0
}

// median returns the upper one of an even count.
func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
