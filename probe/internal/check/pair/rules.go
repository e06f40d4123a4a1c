// Package paircheck judges the record of a pair test.
package paircheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	Unreachable = check.Define(check.Rule{
		Name:  "pair.unreachable",
		Title: "a small RDMA write does not cross between two ports",
		Checks: "Connects a QP between the two ports, writes 8 bytes each way, and has the receiver confirm them. " +
			"Fails if the QP does not connect, the write ends in an error, or nothing completes by the deadline.",
		Why: "A job that uses this pair of ports hangs at its first transfer, or stops with completion status 12.",
		Fix: "On RoCE, check that the two GIDs share a subnet or are routed, and that the switches pass UDP port 4791. " +
			"On InfiniBand, check the subnet manager and that both ports are in the partition.",
	})
	MTUBlackhole = check.Define(check.Rule{
		Name:   "pair.mtu-blackhole",
		Title:  "small packets cross, and full-sized ones vanish",
		Checks: "After a small write has crossed, writes one packet of the full path MTU each way. Fails if that does not arrive.",
		Why:    "Connections come up and small messages pass, so the job starts, then hangs at its first large transfer.",
		Fix:    "Raise the MTU of every switch port on the path to that of the hosts, or lower the MTU of both hosts.",
	})
	RailsIsolated = check.Define(check.Rule{
		Name:  "pair.rails-isolated",
		Title: "each rail works, but ports on different rails cannot reach each other",
		Checks: "Tries every fabric port against every other. It is an info, and a failure under --from-env if the job sets NCCL_CROSS_NIC=1 " +
			"or the rails are in a different PCI order on the two nodes.",
		Why: "Separate rails are a valid design, but a job that sends from one rail to another hangs.",
		Fix: "Set NCCL_CROSS_NIC=0 and cable the rails in the same order on every node, or route between the rails.",
	})
	PacketLoss = check.Define(check.Rule{
		Name:  "pair.packet-loss",
		Title: "packets are lost under load",
		Checks: "Warns if either port's sequence-error or time-out counters grow during the tests, by at least 3 and by one for every 100,000 packets. " +
			"Fails if the link also misses its ceiling.",
		Why: "RC sends everything after a lost packet again, so a loss of 2% costs most of the speed, and a burst of loss ends the job.",
		Fix: "With damaged packets, replace the cable. Otherwise look for drops on the switches, and on RoCE use the lossless traffic class.",
	})
	Placement = check.Define(check.Rule{
		Name:  "pair.placement",
		Title: "the test's own loop could not run next to the NIC",
		Checks: "Each loop is pinned to a CPU next to its NIC, and reads its mask back before and after it runs. " +
			"It is an info if the pinning did not hold, or if the process may use no such CPU.",
		Why: "A loop on the far socket reads a higher latency and a lower message rate than the NIC can give.",
		Fix: "Give fabricprobe the whole node: under Slurm, `salloc --exclusive` and then `srun --cpu-bind=none`.",
	})
	Slow = check.Define(check.Rule{
		Name:  "pair.slow",
		Title: "a link carries less than it should",
		Checks: "Fails if, after warm-up and in two runs, writes of 64 KiB or more carry under 80% of the path's ceiling, or under --min-gbps. " +
			"Where a PCIe link on the way cannot be read, that is only a warning. A path with no ceiling gets a warning under 40% of its sibling rails. So does a rail that loses a fifth of its speed when all run at once, " +
			"unless a shared PCIe link accounts for it. A reading taken while the test's own loop was starved of CPU is unchecked.",
		Why: "A collective runs at the pace of its slowest link.",
		Fix: "Run `fabricprobe node` on both ends for a degraded PCIe link or port rate, then check the cable and the switch port.",
	})
	UnevenQPs = check.Define(check.Rule{
		Name:   "pair.uneven-qps",
		Title:  "some QPs of a link are much slower than the rest",
		Checks: "With several QPs, notes those that carried under half of the median QP's rate. It is an info, since other traffic can cause it.",
		Why:    "Switches hash each QP onto one of several equal paths, so a few slow QPs point to one bad or crowded path.",
		Fix:    "Repeat the test. If some QPs are always slow, look for errors or congestion on the uplinks between the two leaf switches.",
	})
	Corrupt = check.Define(check.Rule{
		Name:   "pair.corrupt",
		Title:  "the bytes that arrived are not those that were sent",
		Checks: "After each test, outside the timed part, the receiver holds its buffer against a pattern made for that run. Any difference fails.",
		Why:    "The link's checksums passed, so the damage happened inside a node, and a job would compute on wrong data without an error.",
		Fix:    "Take both nodes out of service. Test each against a third node, and check the guilty one's memory, PCIe errors and NIC firmware.",
	})
	LinkLost = check.Define(check.Rule{
		Name:   "pair.link-lost",
		Title:  "a link that worked stopped working during the test",
		Checks: "Fails if writes end in an error, or stop completing, after the reach test has passed.",
		Why:    "A link that fails under load ends jobs at random times, with completion status 12.",
		Fix:    "Look for link flaps and errors with `fabricprobe node` on both ends, then check the cable and the switch port.",
	})
	PeerLost = check.Define(check.Rule{
		Name:   "pair.peer-lost",
		Title:  "the far end died or froze during the test",
		Checks: "Fails if the control connection closes, or its heartbeats stop, before the test is over. What was measured until then is kept.",
		Why:    "The far process was killed, its node hung, or the management network failed.",
		Fix:    "Look at the far end's output and kernel log, and at its scheduler's time and memory limits.",
	})
	Setup = check.Define(check.Rule{
		Name:   "pair.setup",
		Title:  "a NIC refused to set up the test",
		Checks: "Fails if a verbs call that opens a device, registers memory, or makes or uses a QP returns an error. The finding names the call.",
		Why:    "A job makes the same calls, and fails at start-up.",
		Fix:    "Read the kernel log for the driver's reason, and check that rdma-core, the driver and the firmware belong together.",
	})
	PortBusy = check.Define(check.Rule{
		Name:  "pair.port-busy",
		Title: "a job is using the port, so it was not loaded",
		Checks: "Before a load, looks for connected QPs of other processes on both ports, and for traffic in their counters. " +
			"A busy port gets the reach test only; the finding is an info, and the measurements are unchecked.",
		Why: "A bandwidth test would slow the job down, and would itself read low.",
		Fix: "Test when the job has ended, or pass --force.",
	})
)
