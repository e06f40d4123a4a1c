package trafficcheck

import (
	"math"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/meter"
	"fabricprobe/probe/internal/facts/rdma"
)

func TestMain(m *testing.M) { checktest.Main(m, "traffic") }

// sent is port_xmit_data, in units of 4 bytes, of the rails a and b and the storage port c.
type sent [3]uint64

func nodeThatSent(words sent) *facts.Node {
	node := &facts.Node{}
	for i, name := range []string{"a", "b", "c"} {
		port := rdma.Port{Number: 1, State: rdma.StateActive, LinkLayer: rdma.InfiniBand, Netdev: "ib" + name}
		port.Counters = rdma.Counters{"port_xmit_data": words[i], "symbol_error": 0}
		node.RDMA = append(node.RDMA, rdma.Device{Name: name, Ports: []rdma.Port{port}})
	}
	return node
}

func between(before, after *facts.Node) *check.Facts {
	fabric := after.Fabric([]string{"a", "b"})
	m := meter.New(after, fabric, meter.ReadingOf(before))
	m.Add(meter.ReadingOf(after))
	return &check.Facts{Node: after, Fabric: fabric, Earlier: before, Traffic: m}
}

func TestWhatThePortsCarried(t *testing.T) {
	const idle, noRDMA = " traffic.idle-ports ", " traffic.no-rdma a:1,b:1"
	job := &meter.Job{}
	for name, c := range map[string]struct {
		sent       sent
		ipBytes    uint64
		job        *meter.Job
		want, says string
	}{
		"all rails busy":            {sent: sent{5e7, 5e7}, job: job},
		"and storage far busier":    {sent: sent{5e7, 5e7, 9e10}, job: job},
		"a few small messages":      {sent: sent{2e4}, job: job, says: "No port was busy"},
		"only management traffic":   {sent: sent{144}, job: job, want: "warn" + noRDMA, says: "!No port was busy"},
		"TCP over IPoIB":            {sent: sent{26e7}, ipBytes: 1e9, job: job, want: "warn" + noRDMA, says: "iba carried"},
		"a job that failed":         {job: &meter.Job{Status: 7}, want: "info" + noRDMA, says: "status 7"},
		"a quiet job on one node":   {job: &meter.Job{OneNode: true}, want: "info" + noRDMA},
		"only the storage port":     {sent: sent{2: 5e7}, job: job, want: "warn" + idle + "a:1,b:1", says: "idle ones nothing"},
		"storage, and no job":       {sent: sent{9, 0, 5e7}, want: "info" + idle + "a:1,b:1", says: "at most 36 bytes"},
		"one rail":                  {sent: sent{1e9}, want: "warn" + idle + "b:1"},
		"one rail in a job":         {sent: sent{1e9}, job: job, want: "warn" + idle + "b:1"},
		"NFS over IPoIB":            {sent: sent{1e9}, ipBytes: 39e8, says: "only IP over InfiniBand"},
		"a job on one node":         {sent: sent{1e9}, job: &meter.Job{OneNode: true}, want: "info" + idle + "b:1"},
		"a job on half the GPUs":    {sent: sent{1e9}, job: &meter.Job{SomeGPUs: true}, want: "info" + idle + "b:1"},
		"a counter that has halted": {sent: sent{1e9, math.MaxUint32}, want: "unchecked" + idle + "b:1"},
	} {
		t.Run(name, func(t *testing.T) {
			known := between(nodeThatSent(sent{}), nodeThatSent(c.sent))
			known.Traffic.IPBytes, known.Traffic.Job = map[string]uint64{"iba": c.ipBytes}, c.job
			result := check.Run(known, Ports)
			checktest.Want(t, result, slices.Collect(strings.Lines(c.want))...)
			checktest.Says(t, result, c.says)
		})
	}
}

func TestAPortWithoutCountersIsUncheckedRatherThanIdle(t *testing.T) {
	known := between(&facts.Node{}, nodeThatSent(sent{}))
	known.Traffic.Job = &meter.Job{}
	checktest.Want(t, check.Run(known, Ports), "unchecked traffic.idle-ports a:1,b:1", "unchecked traffic.no-rdma a:1,b:1")
}

func TestErrorsOnBusyRailsAreTheOnlyFinding(t *testing.T) {
	after := nodeThatSent(sent{5e7, 5e7})
	after.RDMA[1].Ports[0].Counters["symbol_error"] = 9
	checktest.Want(t, check.Run(between(nodeThatSent(sent{}), after), Ports, rdmacheck.Growth), "warn rdma.counter-errors b:1")
}
