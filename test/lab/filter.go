package lab

import (
	"encoding/binary"
	"math/rand/v2"
	"time"
)

// Frame is an Ethernet frame that a node sent on a rail.
type Frame struct {
	Node, Rail int
	Data       []byte
}

// A Filter picks the frames that the switch drops. It sees one frame at a time, and none of the management network.
type Filter func(Frame) bool

const (
	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86dd
	protocolUDP   = 17
	portRoCE      = 4791
)

func (f Frame) etherType() uint16 { return binary.BigEndian.Uint16(f.Data[12:]) }

// RoCE picks RoCE v2 packets, over IPv4 or IPv6.
func RoCE(f Frame) bool { return f.SourcePort() != 0 }

// SourcePort returns the UDP source port of a RoCE v2 packet, and 0 for any other frame.
func (f Frame) SourcePort() int {
	ip := f.Data[ethernetHeader:]
	var udp int
	switch {
	case f.etherType() == etherTypeIPv4 && len(ip) >= 20 && ip[9] == protocolUDP:
		udp = int(ip[0]&0xf) * 4
	case f.etherType() == etherTypeIPv6 && len(ip) >= 40 && ip[6] == protocolUDP:
		udp = 40
	default:
		return 0
	}
	if len(ip) < udp+4 || binary.BigEndian.Uint16(ip[udp+2:]) != portRoCE {
		return 0
	}
	return int(binary.BigEndian.Uint16(ip[udp:]))
}

// Route returns which of so many equal routes a switch hashes a UDP source port onto.
func Route(sourcePort, routes int) int {
	return rand.New(rand.NewPCG(uint64(sourcePort), 1)).IntN(routes)
}

// OneRouteIn picks the RoCE v2 flows on route 0 of so many, as a bad member of an ECMP group does.
func OneRouteIn(routes int) Filter {
	return func(f Frame) bool { return RoCE(f) && Route(f.SourcePort(), routes) == 0 }
}

// IPv6 picks IPv6 packets, neighbour discovery included.
func IPv6(f Frame) bool { return f.etherType() == etherTypeIPv6 }

// LargerThan picks frames of more than size bytes.
func LargerThan(size int) Filter { return func(f Frame) bool { return len(f.Data) > size } }

// OnRail picks the frames of one rail.
func OnRail(rail int) Filter { return func(f Frame) bool { return f.Rail == rail } }

// FromNode picks the frames that one node sends.
func FromNode(node int) Filter { return func(f Frame) bool { return f.Node == node } }

// Loss picks frames at random, in an order that the seed fixes.
func Loss(percent float64, seed uint64) Filter {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(Frame) bool { return random.Float64()*100 < percent }
}

// Overflow picks the frames that would not fit a queue of that many bytes before the node that they go to, which drains at mbps.
func Overflow(bytes int, mbps float64) Filter {
	type queue struct {
		bytes float64
		at    time.Time
	}
	queues := map[[6]byte]queue{}
	return func(f Frame) bool {
		to, now := [6]byte(f.Data), time.Now()
		waiting := max(queues[to].bytes-now.Sub(queues[to].at).Seconds()*mbps*1e6/8, 0) + float64(len(f.Data))
		if waiting > float64(bytes) {
			return true
		}
		queues[to] = queue{waiting, now}
		return false
	}
}

// All picks the frames that every filter picks, as in All(OnRail(1), RoCE, Loss(2, seed)).
func All(filters ...Filter) Filter {
	return func(f Frame) bool {
		for _, filter := range filters {
			if !filter(f) {
				return false
			}
		}
		return true
	}
}
