package meter

import (
	"math"
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts/rdma"
)

// quantity is one of the four things that a port counts of its traffic.
type quantity int

const (
	bytesSent quantity = iota
	bytesReceived
	packetsSent
	packetsReceived
	quantities
)

// gauge is a driver's way of counting a quantity: the sum of some counters, in units of scale.
type gauge struct {
	counters []string
	scale    uint64
}

// gauges lists the ways for each quantity: InfiniBand's own, which mlx5 also has for RoCE, then
// those of bnxt_re and efa, of irdma, and of Soft-RoCE, which counts no bytes.
var gauges = [quantities][]gauge{
	bytesSent:     {{[]string{"port_xmit_data"}, 4}, {[]string{"tx_bytes"}, 1}, {[]string{"ip4OutOctets", "ip6OutOctets"}, 1}},
	bytesReceived: {{[]string{"port_rcv_data"}, 4}, {[]string{"rx_bytes"}, 1}, {[]string{"ip4InOctets", "ip6InOctets"}, 1}},
	packetsSent: {
		{[]string{"port_xmit_packets"}, 1}, {[]string{"tx_pkts"}, 1}, {[]string{"ip4OutPkts", "ip6OutPkts"}, 1}, {[]string{"sent_pkts"}, 1},
	},
	packetsReceived: {
		{[]string{"port_rcv_packets"}, 1}, {[]string{"rx_pkts"}, 1}, {[]string{"ip4InPkts", "ip6InPkts"}, 1}, {[]string{"rcvd_pkts"}, 1},
	},
}

// findGauge returns the first way that the port has. Old NICs have 32-bit counters that stop at
// their maximum, and one that has stopped measures nothing.
func findGauge(q quantity, counters rdma.Counters) (gauge, bool) {
	for _, g := range gauges[q] {
		if value, has := counters[g.counters[0]]; has && value != math.MaxUint32 {
			return g, true
		}
	}
	return gauge{}, false
}

func (g gauge) read(growth rdma.Counters) uint64 {
	var sum uint64
	for _, name := range g.counters {
		sum += growth[name]
	}
	return sum * g.scale
}

// troubleWords are in the names that drivers give their error and congestion counters.
var troubleWords = []string{
	"err", "discard", "drop", "downed", "icrc", "out_of_", "duplicate", "timeout", "retr", "nak", "slow_restart", "cnp", "ecn", "xmit_wait",
}

func isTrouble(counter string) bool {
	return slices.ContainsFunc(troubleWords, func(word string) bool { return strings.Contains(strings.ToLower(counter), word) })
}
