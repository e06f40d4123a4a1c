package rdmarules

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/rules"
)

// errorKind is a family of counters with one cause.
type errorKind struct {
	noun     string
	counters []string
	// tolerated is the share of packets under which growth is only a remark.
	tolerated float64
	advice    string
}

var errorKinds = []errorKind{{
	noun: "damaged",
	counters: []string{
		"symbol_error", "port_rcv_errors", "port_rcv_remote_physical_errors", "local_link_integrity_errors",
		"excessive_buffer_overrun_errors", "rx_icrc_encapsulated",
	},
	tolerated: 1e-9,
	advice:    "Clean and reseat the cable at both ends, then replace it or the transceiver.",
}, {
	noun: "lost",
	counters: []string{
		"port_xmit_discards", "port_rcv_constraint_errors", "port_xmit_constraint_errors",
		"out_of_sequence", "packet_seq_err", "implied_nak_seq_err", "local_ack_timeout_err", "req_transport_retries_exceeded",
		"out_of_seq_request", "rcvd_seq_err", "completer_retry_err", "retry_exceeded_err", // Soft-RoCE
	},
	tolerated: 1e-5,
	advice:    "Look for drops on the switch ports of the path. On RoCE, check that the job's traffic class is the lossless one.",
}}

var (
	packetCounters = []string{"port_rcv_packets", "port_xmit_packets", "rcvd_pkts", "sent_pkts"}
	flapCounters   = []string{"link_downed", "link_error_recovery"}
)

// ceilings holds the values at which InfiniBand's narrow counters stop.
var ceilings = map[string]uint64{
	"link_downed": math.MaxUint8, "link_error_recovery": math.MaxUint8,
	"symbol_error": math.MaxUint16, "port_rcv_errors": math.MaxUint16, "port_rcv_remote_physical_errors": math.MaxUint16,
	"local_link_integrity_errors": 15, "excessive_buffer_overrun_errors": 15,
	"port_xmit_discards": math.MaxUint16, "port_rcv_constraint_errors": math.MaxUint8, "port_xmit_constraint_errors": math.MaxUint8,
}

// JudgeGrowth adds the findings of the rules that compare a node with its own earlier facts.
func JudgeGrowth(report *probe.Report, node, earlier *facts.Node, fabric facts.Fabric) {
	j := judge{node: node, fabric: fabric, report: report}
	skipBoth := func(reason string, subjects ...string) {
		j.skip(rules.RDMACounterErrors, reason, subjects...)
		j.skip(rules.RDMALinkFlap, reason, subjects...)
	}
	switch {
	case node.RDMAUnread != "":
		skipBoth(node.RDMAUnread)
		return
	case len(fabric.Ports) > 0 && node.Host.BootID != "" && earlier.Host.BootID != "" && node.Host.BootID != earlier.Host.BootID:
		skipBoth("the node has rebooted since the earlier snapshot, which reset its counters")
		return
	}
	period := "since the earlier snapshot"
	if !node.Taken.IsZero() && !earlier.Taken.IsZero() {
		period = "in the last " + describeDuration(node.Taken.Sub(earlier.Taken))
	}
	for _, port := range fabric.Ports {
		before := earlierPort(earlier, port)
		if before == nil || len(before.Counters) == 0 || len(port.Counters) == 0 {
			skipBoth("one of the two sources has no counters for the port", port.Name())
			continue
		}
		growth := port.Counters.Since(before.Counters)
		j.saturated(port, before)
		j.counterErrors(port, growth, period)
		j.linkFlaps(port, growth, carrierLosses(node, earlier, port), period)
	}
}

func describeDuration(d time.Duration) string {
	if d < time.Hour {
		return d.Round(time.Second).String()
	}
	return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
}

// earlierPort goes by GUID where both have one, since a driver reload may rename devices.
func earlierPort(earlier *facts.Node, port facts.Port) *rdma.Port {
	i := slices.IndexFunc(earlier.RDMA, func(d rdma.Device) bool { return d.Name == port.Device.Name && d.GUID == port.Device.GUID })
	if i < 0 && port.Device.GUID != "" {
		i = slices.IndexFunc(earlier.RDMA, func(d rdma.Device) bool { return d.GUID == port.Device.GUID })
	}
	if i < 0 {
		return nil
	}
	ports := earlier.RDMA[i].Ports
	if k := slices.IndexFunc(ports, func(p rdma.Port) bool { return p.Number == port.Number }); k >= 0 {
		return &ports[k]
	}
	return nil
}

func (j judge) saturated(port facts.Port, before *rdma.Port) {
	for _, name := range slices.Sorted(maps.Keys(ceilings)) {
		if ceiling := ceilings[name]; before.Counters[name] != ceiling || port.Counters[name] != ceiling {
			continue
		}
		rule := rules.RDMACounterErrors
		if slices.Contains(flapCounters, name) {
			rule = rules.RDMALinkFlap
		}
		j.skip(rule, name+" has stopped at its maximum; `perfquery -R` resets it", port.Name())
	}
}

// grown describes the growth of those of the counters that have grown, and returns the largest.
// One event moves several of them, so their sum would overstate it.
func grown(growth rdma.Counters, counters []string) (descriptions []string, largest uint64) {
	for _, name := range counters {
		if n := growth[name]; n > 0 {
			descriptions = append(descriptions, fmt.Sprintf("%s +%d", name, n))
			largest = max(largest, n)
		}
	}
	return descriptions, largest
}

func (j judge) counterErrors(port facts.Port, growth rdma.Counters, period string) {
	packets := 0.0
	for _, name := range packetCounters {
		packets += float64(growth[name])
	}
	for _, kind := range errorKinds {
		descriptions, events := grown(growth, kind.counters)
		if events == 0 {
			continue
		}
		severity, amount := probe.Warn, ""
		if float64(events) < kind.tolerated*packets {
			severity, amount = probe.Info, "a few "
		}
		evidence := strings.Join(descriptions, ", ")
		if packets > 0 {
			evidence += fmt.Sprintf(", in %.0f packets", packets)
		}
		summary := fmt.Sprintf("%s has counted %s%s packets %s.", port.Name(), amount, kind.noun, period)
		j.add(rules.RDMACounterErrors.Finding(severity, summary, port.Name()), []string{evidence + "."}, cableFix(port, kind.advice)...)
	}
}

func carrierLosses(node, earlier *facts.Node, port facts.Port) uint64 {
	now, before := node.Network.Netdev(port.Netdev), earlier.Network.Netdev(port.Netdev)
	// An IPoIB interface loses its carrier for reasons of its own, such as a multicast join.
	if !port.IsEthernet() || now == nil || before == nil || now.CarrierLosses == nil || before.CarrierLosses == nil {
		return 0
	}
	return *now.CarrierLosses - min(*now.CarrierLosses, *before.CarrierLosses)
}

func (j judge) linkFlaps(port facts.Port, growth rdma.Counters, carrierLosses uint64, period string) {
	descriptions, flaps := grown(growth, flapCounters)
	if carrierLosses > 0 {
		descriptions = append(descriptions, fmt.Sprintf("%s's carrier_down_count +%d", port.Netdev, carrierLosses))
	}
	if flaps = max(flaps, carrierLosses); flaps == 0 {
		return
	}
	times := fmt.Sprintf("%d times", flaps)
	if flaps == 1 {
		times = "once"
	}
	summary := fmt.Sprintf("The link of %s has dropped %s %s.", port.Name(), times, period)
	j.add(rules.RDMALinkFlap.Finding(probe.Warn, summary, port.Name()), []string{prose.List(descriptions) + "."},
		cableFix(port, "Reseat or replace the cable and transceivers, and read the switch port's log.")...)
}
