package rdmacheck_test

import (
	"testing"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/machine"
)

// logs gives the node a live log in which a NIC's driver says each of the messages.
func logs(device string, messages ...string) func(*facts.Node) {
	return func(n *facts.Node) {
		nic, _ := lists.Find(n.RDMA, func(d rdma.Device) bool { return d.Name == device })
		n.KernelLog = checktest.Log(lists.Map(messages, func(m string) string { return "[ 5000.000000] mlx5_core " + nic.PCI + ": " + m })...)
		n.KernelLog.Age = 5060 * time.Second
	}
}

func TestLoggedEvents(t *testing.T) {
	const dead, unplugged = "poll_health:835:(pid 0): device's health compromised", "Port module event: module 0, Cable unplugged"
	runRuleCases(t, machine.InfiniBandHGX, []ruleCase{
		{name: "dead firmware", live: logs("mlx5_2", dead), want: list("fail rdma.firmware mlx5_2:1"), says: list("health compromised")},
		{name: "recovered", live: logs("mlx5_2", dead, "health recovery succeeded"), want: list("info rdma.firmware mlx5_2:1"), says: list("!rain")},
		{name: "off the fabric", live: logs("mlx5_8", dead, unplugged), want: list("info rdma.firmware mlx5_8:1")},
		{name: "the slot's power", live: logs("mlx5_2", "Detected insufficient power on the PCIe slot (27W)."), want: list("info rdma.firmware mlx5_2:1")},
		{name: "unplugged, and active now", live: logs("mlx5_2", unplugged), want: list("info rdma.cable mlx5_2:1")},
		{name: "a hot module", live: logs("mlx5_2", "Port module event[error]: module 0, Cable error, High Temperature"), want: list("warn rdma.cable mlx5_2:1")},
		{name: "no root", live: func(n *facts.Node) { n.KernelLog.Unread = "needs root" }, want: list("unchecked rdma.firmware")},
	})
	pasted := func(uptime string) *check.Result {
		node := &facts.Node{KernelLog: checktest.Log("[ " + uptime + ".000000] mlx5_core 0000:18:00.1: " + unplugged)}
		return check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil)}, rdmacheck.Health)
	}
	expect(t, pasted("12"))
	expect(t, pasted("9000"), "warn rdma.cable 0000:18:00.1")
}

// lossless is the usual set-up: DSCP 24 to 31 in priority 3, which has PFC.
var lossless = rdma.QoS{HasPFC: true, PFC: 1 << 3, Trust: rdma.TrustDSCP, DSCP: "0000000011111111222222223333333344444444555555556666666677777777"}

// linksOf gives every port the usual set-up, and then changes the third.
func linksOf(change func(*rdma.Link), conf ...string) func(*facts.Node) {
	return func(n *facts.Node) {
		for _, device := range n.RDMA {
			n.Network.Netdev(device.Ports[0].Netdev).Link.QoS = lossless
		}
		change(&n.Network.Netdev(n.RDMA[2].Ports[0].Netdev).Link)
		n.Host.NCCLConf = conf
	}
}

func TestQoSAndOptics(t *testing.T) {
	same := func(*rdma.Link) {}
	light := func(milliwatts float64) func(*facts.Node) {
		return linksOf(func(l *rdma.Link) {
			l.Optics = []rdma.Reading{{What: rdma.ReceivedLight, Lane: 2, Value: milliwatts, Alarm: rdma.Range{Low: 0.1, High: 2.5}, Warning: rdma.Range{Low: 0.2, High: 2}}}
		})
	}
	runRuleCases(t, machine.RoCEHGX, []ruleCase{
		{name: "all alike", live: linksOf(same, "NCCL_IB_TC=106")},
		{name: "one without PFC", live: linksOf(func(l *rdma.Link) { l.QoS = rdma.QoS{HasPFC: true, Trust: rdma.TrustPCP} }),
			want: list("warn rdma.qos mlx5_2:1"), says: list("--trust dscp --pfc 0,0,0,1,0,0,0,0")},
		{name: "one that does not say", live: linksOf(func(l *rdma.Link) { l.QoS = rdma.QoS{} })},
		{name: "a lossy class", live: linksOf(same, "NCCL_IB_TC=160"), want: list("warn rdma.qos " + allRails), says: list("priority 5", "NCCL_IB_TC=106")},
		{name: "good light", live: light(1)},
		{name: "a lane not in use", live: light(0.0001)},
		{name: "weak light", live: light(0.15), want: list("info rdma.cable mlx5_2:1")},
		{name: "too little light", live: light(0.05), want: list("warn rdma.cable mlx5_2:1"), says: list("-13.0 dBm", "alarm limit is -10.0")},
		{name: "no root", live: linksOf(func(l *rdma.Link) { l.OpticsUnread = "needs root" }), want: list("unchecked rdma.cable")},
	})
}

func TestAJobsTrafficClass(t *testing.T) {
	forJob := func(class string, qos rdma.QoS) *check.Result {
		node := read(t, machine.RoCEHGX(1))
		linksOf(func(l *rdma.Link) { l.QoS = qos })(node)
		job := jobenv.Job{Vars: map[string]jobenv.Setting{"NCCL_IB_TC": {Name: "NCCL_IB_TC", Value: class}, "NCCL_IB_HCA": {Name: "NCCL_IB_HCA", Value: "=mlx5_2"}}}
		fabric := node.Fabric(nil)
		return check.Run(&check.Facts{Node: node, Fabric: fabric, Env: job.On(node, fabric, jobenv.Version{Minor: jobenv.NewestMinor}, nil)}, rdmacheck.ForJob)
	}
	expect(t, forJob("106", lossless))
	expect(t, forJob("", rdma.QoS{HasPFC: true}))
	expect(t, forJob("", lossless), "warn rdma.qos mlx5_2:1")
	expect(t, forJob("106", rdma.QoS{HasPFC: true}), "info rdma.qos mlx5_2:1")
	expect(t, forJob("106", rdma.QoS{HasPFC: true, PFC: 1 << 3, Trust: rdma.TrustPCP}), "warn rdma.qos mlx5_2:1")
}

func TestEthernetCountersThatGrow(t *testing.T) {
	counting := func(growth rdma.Counters) *facts.Node {
		node, counters := read(t, machine.RoCEHGX(1)), rdma.Counters{}
		for _, name := range []string{"tx_pause_storm_error_events", "rx_discards_phy", "rx_packets_phy", "rx_prio3_pause", rdma.FECUncorrectable, rdma.FECCorrected} {
			counters[name] = 70 + growth[name]
		}
		linksOf(func(l *rdma.Link) { l.Counters = counters })(node)
		return node
	}
	since := func(growth rdma.Counters) *check.Result { return judge(counting(growth), counting(nil)) }
	expect(t, since(rdma.Counters{"rx_prio3_pause": 1e6, rdma.FECCorrected: 1e6}))
	expect(t, since(rdma.Counters{"rx_discards_phy": 5, "rx_packets_phy": 1e9}), "info rdma.qos mlx5_2:1")
	expect(t, since(rdma.Counters{"rx_discards_phy": 5e5, "rx_packets_phy": 1e9}), "warn rdma.qos mlx5_2:1")
	expect(t, since(rdma.Counters{"tx_pause_storm_error_events": 1, rdma.FECUncorrectable: 1}), "warn rdma.qos mlx5_2:1", "warn rdma.cable mlx5_2:1")
}
