package rdma

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
)

// CounterKind says what makes a counter grow. Kinds are bits, so that several can be asked for at once.
type CounterKind int

// The kinds of counter.
const (
	BytesSent CounterKind = 1 << iota
	BytesReceived
	PacketsSent
	PacketsReceived
	// Damaged packets were spoilt on the port's own link, and DamagedElsewhere ones before it or in the port's buffers.
	Damaged
	DamagedElsewhere
	// Resent counters grow when a packet is lost. Duplicates are not among them, since a slow acknowledgement causes those too.
	Resent
	// ResentEarly is a NIC sending again ahead of its timeout, which need not mean a loss.
	ResentEarly
	// Dropped packets were given up by the port or the transport, and Barred ones kept out by a partition.
	Dropped
	Barred
	Flap
	Congestion
	// NotReady counters grow when a message finds no receive posted, which is the receiving program's doing.
	NotReady
)

// Counter is one of a port's counter files.
type Counter struct {
	Name string
	Kind CounterKind
	// Driver is set for a name that is one driver's own. The others are InfiniBand's, which mlx5 also has for RoCE, or mlx5's.
	Driver string
	// Ceiling is the value at which a narrow counter stops.
	Ceiling uint64
	// Unit is what one count is, if not 1. Plus is a second counter to add.
	Unit uint64
	Plus string
}

// SoftRoCE is the driver that does RoCE on the CPU. It counts no bytes.
const SoftRoCE = "rxe"

// counterTable is in order of preference for traffic, and in the order of evidence for the rest.
var counterTable = []Counter{
	{Name: "port_xmit_data", Kind: BytesSent, Unit: 4},
	{Name: "port_rcv_data", Kind: BytesReceived, Unit: 4},
	{Name: "port_xmit_packets", Kind: PacketsSent},
	{Name: "port_rcv_packets", Kind: PacketsReceived},
	{Name: "tx_bytes", Kind: BytesSent, Driver: "bnxt_re"}, // efa has these four too
	{Name: "rx_bytes", Kind: BytesReceived, Driver: "bnxt_re"},
	{Name: "tx_pkts", Kind: PacketsSent, Driver: "bnxt_re"},
	{Name: "rx_pkts", Kind: PacketsReceived, Driver: "bnxt_re"},
	{Name: "ip4OutOctets", Kind: BytesSent, Driver: "irdma", Plus: "ip6OutOctets"},
	{Name: "ip4InOctets", Kind: BytesReceived, Driver: "irdma", Plus: "ip6InOctets"},
	{Name: "ip4OutPkts", Kind: PacketsSent, Driver: "irdma", Plus: "ip6OutPkts"},
	{Name: "ip4InPkts", Kind: PacketsReceived, Driver: "irdma", Plus: "ip6InPkts"},
	{Name: "sent_pkts", Kind: PacketsSent, Driver: SoftRoCE},
	{Name: "rcvd_pkts", Kind: PacketsReceived, Driver: SoftRoCE},

	{Name: "symbol_error", Kind: Damaged, Ceiling: math.MaxUint16},
	{Name: "port_rcv_errors", Kind: Damaged, Ceiling: math.MaxUint16},
	{Name: "port_rcv_remote_physical_errors", Kind: DamagedElsewhere, Ceiling: math.MaxUint16},
	{Name: "local_link_integrity_errors", Kind: Damaged, Ceiling: 15},
	{Name: "excessive_buffer_overrun_errors", Kind: DamagedElsewhere, Ceiling: 15},
	{Name: "rx_icrc_encapsulated", Kind: Damaged},

	{Name: "port_xmit_discards", Kind: Dropped, Ceiling: math.MaxUint16},
	{Name: "port_rcv_constraint_errors", Kind: Barred, Ceiling: math.MaxUint8},
	{Name: "port_xmit_constraint_errors", Kind: Barred, Ceiling: math.MaxUint8},
	{Name: "out_of_sequence", Kind: Resent},
	{Name: "packet_seq_err", Kind: Resent},
	{Name: "implied_nak_seq_err", Kind: Resent},
	{Name: "local_ack_timeout_err", Kind: Resent},
	{Name: "req_transport_retries_exceeded", Kind: Dropped},
	{Name: "roce_adp_retrans", Kind: ResentEarly},
	{Name: "out_of_seq_request", Kind: Resent, Driver: SoftRoCE},
	{Name: "rcvd_seq_err", Kind: Resent, Driver: SoftRoCE},
	{Name: "completer_retry_err", Kind: Dropped, Driver: SoftRoCE},
	{Name: "retry_exceeded_err", Kind: Dropped, Driver: SoftRoCE},

	{Name: "to_retransmits", Kind: Resent, Driver: "bnxt_re"},
	{Name: "seq_err_naks_rcvd", Kind: Resent, Driver: "bnxt_re"},
	{Name: "oos_drop_count", Kind: Resent, Driver: "bnxt_re"},
	{Name: "res_oos_drop_count", Kind: Resent, Driver: "bnxt_re"},
	{Name: "max_retry_exceeded", Kind: Dropped, Driver: "bnxt_re"},
	{Name: "rx_roce_discards", Kind: Dropped, Driver: "bnxt_re"},
	{Name: "tx_roce_discards", Kind: Dropped, Driver: "bnxt_re"},
	{Name: "RetransSegs", Kind: Resent, Driver: "irdma"},
	{Name: "tcpRetransSegs", Kind: Resent, Driver: "irdma"}, // its name up to Linux 6.1

	{Name: "out_of_buffer", Kind: NotReady},
	{Name: "rnr_nak_retry_err", Kind: NotReady},
	{Name: "rnr_naks_rcvd", Kind: NotReady, Driver: "bnxt_re"},
	{Name: "rcvd_rnr_err", Kind: NotReady, Driver: SoftRoCE},
	{Name: "send_rnr_err", Kind: NotReady, Driver: SoftRoCE},

	{Name: "link_downed", Kind: Flap, Ceiling: math.MaxUint8},
	{Name: "link_error_recovery", Kind: Flap, Ceiling: math.MaxUint8},
	{Name: "np_ecn_marked_roce_packets", Kind: Congestion},
	{Name: "np_cnp_sent", Kind: Congestion},
	{Name: "rp_cnp_handled", Kind: Congestion},
	{Name: "rx_cnp_pkts", Kind: Congestion, Driver: "bnxt_re"},
	{Name: "tx_cnp_pkts", Kind: Congestion, Driver: "bnxt_re"},
	{Name: "cnpSent", Kind: Congestion, Driver: "irdma"},
	{Name: "cnpHandled", Kind: Congestion, Driver: "irdma"},
	{Name: "cnpIgnored", Kind: Congestion, Driver: "irdma"},
	{Name: "RxECNMrkd", Kind: Congestion, Driver: "irdma"},
}

// CountersOf returns the known counters of those kinds.
func CountersOf(kinds CounterKind) []Counter {
	return lists.Filter(counterTable, func(c Counter) bool { return c.Kind&kinds != 0 })
}

// In returns the counter's value among the readings, in bytes or packets.
func (c Counter) In(readings Counters) uint64 {
	return (readings[c.Name] + readings[c.Plus]) * max(c.Unit, 1)
}

// Largest returns the highest of the counters of those kinds. One event moves several, so a sum would overstate it.
func (c Counters) Largest(kinds CounterKind) (largest uint64) {
	for _, counter := range CountersOf(kinds) {
		largest = max(largest, c[counter.Name])
	}
	return largest
}

// Gauge returns the first counter of a kind of traffic that the port has. Old NICs have 32-bit
// counters that stop at their maximum, and one that has stopped measures nothing.
func (c Counters) Gauge(kind CounterKind) (Counter, bool) {
	return lists.Find(CountersOf(kind), func(counter Counter) bool {
		value, has := c[counter.Name]
		return has && value != math.MaxUint32
	})
}

// Packets returns the packets sent and received, where c is how much the counters grew. Drivers repeat each other's counts.
func (c Counters) Packets() (total uint64) {
	for _, kind := range []CounterKind{PacketsSent, PacketsReceived} {
		gauge, _ := c.Gauge(kind)
		total += gauge.In(c)
	}
	return total
}

// NotReadyShare is the share of packets from which a receiver has stopped, and is not just late at times.
const NotReadyShare = 1e-3

// TroubleKinds are those that count something other than traffic.
const TroubleKinds = ^(BytesSent | BytesReceived | PacketsSent | PacketsReceived)

// troubleWords are in the names that drivers give their error and congestion counters.
var troubleWords = []string{
	"err", "discard", "drop", "downed", "icrc", "out_of_", "duplicate", "timeout", "retr", "nak", "slow_restart", "cnp", "ecn", "xmit_wait",
}

// SoundsLikeTrouble reports whether a counter is worth showing by its name alone, which serves for those that the table lacks.
func SoundsLikeTrouble(name string) bool {
	return slices.ContainsFunc(troubleWords, func(word string) bool { return strings.Contains(strings.ToLower(name), word) })
}

// Describe returns "name +n" for each counter of those kinds, where c is how much they grew.
func (c Counters) Describe(kinds CounterKind) []string {
	grown := lists.Filter(CountersOf(kinds), func(counter Counter) bool { return c[counter.Name] > 0 })
	return lists.Map(grown, func(counter Counter) string { return fmt.Sprintf("%s +%d", counter.Name, c[counter.Name]) })
}
