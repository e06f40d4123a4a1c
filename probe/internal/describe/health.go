package describe

import (
	"reflect"
	"strings"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/facts/rdma"
)

func describeHealth(health gpuinfo.Health) *probe.GPUHealth {
	described := probe.GPUHealth{RemappedRows: health.RemappedRows, Repairs: texts(health.Repairs), Recovery: string(health.Recovery)}
	if ecc := health.ECC; ecc != nil {
		described.CorrectedErrors, described.UncorrectedErrors = &ecc.Corrected, &ecc.Uncorrected
	}
	if clocks := health.Clocks; clocks != nil {
		described.Slowdowns, described.ClockMHz, described.Celsius = texts(clocks.Reasons), clocks.MHz, clocks.Celsius
		for reason, total := range clocks.SlowedFor {
			described.SlowedSeconds = with(described.SlowedSeconds, string(reason), total.Seconds())
		}
	}
	for _, link := range health.LinkErrors {
		counts := map[string]uint64{"replays": link.Replays, "recoveries": link.Recoveries, "crc": link.CRC, "bad-packets": link.BadPackets}
		for name, count := range counts {
			described.NVLinkErrors = with(described.NVLinkErrors, name, described.NVLinkErrors[name]+count)
		}
	}
	return ifKnown(!reflect.ValueOf(described).IsZero(), described)
}

func texts[T ~string](list []T) []string {
	return lists.Map(list, func(item T) string { return string(item) })
}

// with sets a key of a map that stays nil until it has one.
func with[T any](values map[string]T, key string, value T) map[string]T {
	if values == nil {
		values = map[string]T{}
	}
	values[key] = value
	return values
}

func describeKernelEvents(node *facts.Node) []probe.KernelEvent {
	return lists.Map(node.KernelEvents(), func(e kernlog.Event) probe.KernelEvent {
		return probe.KernelEvent{
			Kind: string(e.Kind), Device: string(e.Device), Code: e.Code, Lines: e.Count,
			Last: strings.TrimPrefix(e.Last.String(), "at "), Detail: e.Detail, Ended: string(e.Ended),
		}
	})
}

// describeEthernet sums the counters of a bond's members, and shows the first one's transceiver.
func describeEthernet(network *rdma.Network, port *probe.Port) {
	qos, fec := network.QoSOf(port.Netdev)
	port.QoS, port.FEC = qos.String(), fec
	for i, netdev := range network.Beneath(port.Netdev) {
		for name, count := range netdev.Link.Counters {
			if !strings.Contains(name, "packets") {
				port.Counters = with(port.Counters, name, port.Counters[name]+count)
			}
		}
		if i == 0 {
			port.Optics = lists.Map(netdev.Link.Optics, func(r rdma.Reading) probe.OpticalReading {
				return probe.OpticalReading{What: string(r.What), Lane: r.Lane, Value: r.Value}
			})
		}
	}
}
