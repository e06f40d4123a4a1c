package paircheck

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	verbscheck "fabricprobe/probe/internal/check/verbs"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
)

// The rules about a step of the test that failed. One decision picks among these, and some of other areas.
var (
	MTUBlackhole = check.Define(check.Rule{
		Name:   "pair.mtu-blackhole",
		Title:  "small packets cross, and full-sized ones vanish",
		Checks: "After a small write has crossed, writes one packet of the full path MTU each way. Fails if that does not arrive.",
		Why:    "Connections come up and small messages pass, so the job starts, then hangs at its first large transfer.",
		Fix:    "Raise the MTU of every switch port on the path to that of the hosts, or lower the MTU of both hosts.",
	})
	LinkLost = check.Define(check.Rule{
		Name:   "pair.link-lost",
		Title:  "a link that worked stopped working during the test",
		Checks: "Fails if writes end in an error, or stop completing, after the reach test has passed.",
		Why:    "A link that fails under load ends jobs at random times, with completion status 12.",
		Fix:    "Look for link flaps and errors with `fabricprobe node` on both ends, then check the cable and the switch port.",
	})
	Corrupt = check.Define(check.Rule{
		Name:  "pair.corrupt",
		Title: "the bytes that arrived are not those that were sent",
		Checks: "After each test, outside the timed part, the receiver holds its buffer against a pattern made for that run. Any " +
			"difference fails.",
		Why: "The link's checksums passed, so the damage happened inside a node, and a job would compute on wrong data without an " +
			"error.",
		Fix: "Take both nodes out of service. Test each against a third node, and check the guilty one's memory, PCIe errors and NIC " +
			"firmware.",
	})
	Setup = check.Define(check.Rule{
		Name:  "pair.setup",
		Title: "a NIC refused to set up the test",
		Checks: "Fails if a verbs call that opens a device, registers memory, or makes or uses a QP returns an error. The finding names " +
			"the call.",
		Why: "A job makes the same calls, and fails at start-up.",
		Fix: "Read the kernel log for the driver's reason, and check that rdma-core, the driver and the firmware belong together.",
	})

	failures    = check.Rules{Unreachable, MTUBlackhole, LinkLost, Corrupt, Setup, verbscheck.Stuck, rdmacheck.NoAccess, rdmacheck.Memlock}
	gpuFailures = append(check.Rules{gpucheck.CopyFailed, gpucheck.Stuck, gpucheck.Direct}, failures...)

	_ = OnRail.Add(railCheck{Order: 10, Rules: failures, Run: (*rail).failed})
	_ = OnRail.Add(railCheck{Order: 50, Rules: gpuFailures, Run: (*rail).failedOnGPU})
	_ = Whole.Add(runCheck{Order: 20, Rules: failures, Run: failedBetweenRails})
)

func (j *rail) failed() {
	t, run := j.Rail, j.PairRun
	if t.Reached && t.Failure == nil {
		return
	}
	f := explain(t, t.Failure)
	inFabric := func(side pairrun.Side) bool {
		return slices.Contains(facts.PortNames(side.End.Node.FabricOrDefault(run.Fabric).Ports), side.Name())
	}
	if !t.Reached && run.Ends[local].Job != nil && run.WholeFabric() && !slices.ContainsFunc(t.Sides[:], inFabric) {
		f.Fix = []string{prose.Advice("Leave them out with NCCL_IB_HCA. They need not reach each other.")}
		f.Is("outside", "nothing gets through, and the job would use these ports outside the fabric")
	}
	j.fault(f)
}

func failedBetweenRails(p *check.Pass) {
	_, broken := p.PairRun.Crossings()
	for _, t := range broken {
		p.Report(explain(t, t.Failure).Finding)
	}
}

// explain joins the failing step, the completion status, the events, the counters and the nodes'
// facts into one cause. failed is nil for a path that could not even be tried.
func explain(t *trial, failed *failure) *finding {
	switch {
	case failed != nil && failed.Damage != nil:
		return corrupt(t, failed)
	case failed == nil || failed.PathDied() && !t.Reached:
		return unreachable(t, failed)
	case failed.PathDied() && failed.Step == pairrun.StepFullWrite:
		return blackhole(t, failed)
	case failed.PathDied() || failed.Of(facts.FaultCompletion) && t.DownEnd() >= 0:
		return noteFailure(noteLastOutage(linkLost(t, failed.Step), t), t, failed).NoteCounters(t)
	}
	return noteFailure(refused(t, failed), t, failed).NoteCounters(t)
}

// noteFailure adds what the end that failed said.
func noteFailure(f *finding, t *trial, failed *failure) *finding {
	return f.Notef("%v, in %s with %v: %s.", t.Sides[failed.At], failed.Step, t.Sides[1-failed.At], failed.Fault.Message)
}

func blackhole(t *trial, failed *failure) *finding {
	f := noteFailure(MTUBlackhole.Between(t, probe.Fail), t, failed)
	f.Is("vanish", "small writes arrive, but packets of the path MTU (%d bytes) vanish", t.MTU)
	if t.LargestWrite > 0 {
		f.Notef("Between %v, an MTU of %d is the largest that works.", t, t.LargestWrite)
	}
	if t.Sides[local].IsInfiniBand() {
		return f.Advise("Have the subnet manager set an MTU of %d on every switch port of the path, and on the partition.", t.MTU)
	}
	const headers = 104 // IPv6, UDP and RoCE's own, with room to spare
	f.Advise("Raise the MTU of every switch port on the path to at least %d, until this works on %s:",
		t.MTU+headers, t.Sides[local].End.Host)
	return f.Run(ping(t, fmt.Sprintf("-M do -s %d ", t.MTU))).Advise("Or lower the MTU of both interfaces to what the switches carry.")
}

// noteLastOutage says since when a soak's link has been dead.
func noteLastOutage(f *finding, t *trial) *finding {
	if soak := t.Soak; soak != nil && len(soak.Outages) > 0 && soak.Outages[len(soak.Outages)-1].Ongoing {
		f.Notef("%s.", soak.Describe(soak.Outages[len(soak.Outages)-1]))
	}
	return f
}

func linkLost(t *trial, step pairrun.Step) *finding {
	at := t.DownEnd()
	if at < 0 {
		return LinkLost.Between(t, probe.Fail).Is("stalled", "the path worked, then stopped carrying packets in %s", step).
			Advise("Both ports stayed up, so look between them: a link that flapped between switches, or a queue that " +
				"stalls under load (PFC deadlock or watchdog). If `--size 4096 --tx-depth 1` passes, it is the load.").
			Advise("If the link comes back by itself, --soak goes on through such outages and times them.")
	}
	down := t.Sides[at]
	return LinkLost.AtPort(down, probe.Fail).Is("down", "the link went down in %s", step).Notef("%v is now %s.", down, t.After[at].State).
		Advise("Unless someone took it down, reseat or replace the cable of %v, and read its switch port's log. On %s:",
			down, down.End.Host).
		Run(prose.Command("dmesg | grep -e %s", cmp.Or(down.Netdev, down.Device.Name)))
}

func corrupt(t *trial, failed *failure) *finding {
	d := failed.Damage
	return Corrupt.Between(t, probe.Fail).Is("damaged", "writes complete, but the bytes that arrive are not those that were sent").
		Notef("%v, after %s with %v: %d of %d bytes are wrong. The first is byte %d of a %d-byte write on QP %d: 0x%02x for 0x%02x.",
			t.Sides[failed.At], failed.Step, t.Sides[1-failed.At], d.Wrong, d.Checked, d.Offset, failed.Size, d.Slot, d.Got, d.Want).
		Advise("Take both nodes out of service, and test each against a third to find the guilty one. " +
			"There, check the memory's ECC log, PCIe errors and the NIC's firmware.")
}

// refused is a failure of one end, and not of the path.
func refused(t *trial, failed *failure) *finding {
	const firstRemoteStatus, lastRemoteStatus = 9, 11
	side, fault := t.Sides[failed.At], failed.Fault
	if fault.Status >= firstRemoteStatus && fault.Status <= lastRemoteStatus { // The sender only passes on the receiver's refusal.
		side = t.Sides[1-failed.At]
	}
	under := func(rule check.Rule) *finding { return rule.AtPort(side, probe.Fail).Is("refused", "%v", fault) }
	const seeLog = "The driver's reason is in the kernel log of %s:"
	switch host := side.End.Host; {
	case facts.Hung(fault):
		return under(verbscheck.Stuck).Advise(seeLog, host).Run(kernelLog).
			Advise("Drain the node, then reset %s or reboot.", side.Device.Name)
	case fault.Kind == facts.FaultNoAccess:
		return under(rdmacheck.NoAccess).Advise("`fabricprobe node` on %s, run as the same user, says what keeps the device closed.", host)
	case fault.Kind == facts.FaultNoMemory && fault.Memlock != nil:
		limit := prose.Bytes(int64(min(*fault.Memlock, 1<<62)))
		return under(rdmacheck.Memlock).Is("memlock", "a locked-memory limit of %s leaves no room for the test's buffer", limit).
			Advise("On %s, lift the limit (LimitMEMLOCK=infinity for a systemd service such as slurmd, "+
				"--ulimit memlock=-1 for a container):", host).Run("ulimit -l unlimited")
	case fault.Kind == facts.FaultNoMemory:
		return under(Setup).Advise("Free some memory on %s, or test with a smaller --size and fewer --qps.", host)
	}
	return under(Setup).Advise(seeLog, side.End.Host).Run(kernelLog)
}

// failedOnGPU moves the blame to the GPU or the way to it, as far as the tests of host memory allow.
func (j *rail) failedOnGPU() {
	t, failed := j.Rail, j.Rail.GPUFailure
	if failed == nil || failed.Of(facts.FaultGPUDirect) { // gpucheck.Refusals has that
		return
	}
	f, side, gpu := explain(t, failed), t.Sides[failed.At], string(t.GPUs[failed.At].Address)
	blameGPU := func(rule check.Rule, subjects ...string) *finding {
		f.Rule, f.Subjects, f.Fix, f.GPUOnly = rule.Name, subjects, nil, true
		return f.Advise("Look for Xid errors on %s, then reset the GPU or reboot:", side.End.Host).Run("dmesg | grep -i xid")
	}
	switch fault := failed.Fault; {
	case failed.Of(facts.FaultStuck) && fault.Device == gpu:
		blameGPU(gpucheck.Stuck, gpu).Is("gpu", "GPU %s failed: %v", gpu, fault)
	case fault != nil && fault.Device == gpu:
		blameGPU(gpucheck.CopyFailed, gpu).Is("gpu", "GPU %s failed: %v", gpu, fault)
	case failed.Of(facts.FaultCrashed): // The same verbs calls worked on host memory.
		blameGPU(gpucheck.Stuck, gpu, side.Name()).Is("crashed", "with the memory of GPU %s, %v", gpu, fault)
	case t.DownEnd() >= 0 || fault != nil && !failed.Of(facts.FaultCompletion, facts.FaultStalled):
	case failed.Step == pairrun.StepGPURead && fault != nil:
		f.Rule = gpucheck.Direct.Name
		blameGPUPath(f, t).Is("gpu-read", "GPU memory can be written and cannot be read, and NCCL reads it to flush what it receives").
			Advise("If `--op read --memory host` fails too, it is the fabric that loses reads.")
	case !testedHostMemory(t):
		f.Subjects = lists.AddNew(f.Subjects, gpu)
		f.Advise("This was in GPU memory. If --memory host passes, blame the way between the NIC and the GPU.")
	case fault == nil:
		blameGPUPath(f, t).Is("gpu-path", "bytes arrive intact in host memory and damaged in GPU memory")
	default:
		f.Rule = gpucheck.Direct.Name
		blameGPUPath(f, t).Is("gpu-path", "%ss work in host memory and fail in GPU memory, so the fabric is not at fault",
			cmp.Or(j.PairRun.Op, probe.OpWrite))
	}
	j.fault(f)
}

func testedHostMemory(t *trial) bool {
	return slices.ContainsFunc(t.Readings, func(r *pairrun.Reading) bool { return r.Memory == probe.HostMemory })
}

// blameGPUPath makes a finding name what stands between each NIC and its GPU.
func blameGPUPath(f *finding, t *trial) *finding {
	f.Host, f.Place, f.Subjects, f.Fix, f.GPUOnly = "", t.String(), t.PortNames(), nil, true
	for at, side := range t.Sides {
		path, placed := t.PCIePath(at, probe.GPUMemory)
		if !placed {
			continue
		}
		f.Subjects = lists.AddNew(f.Subjects, string(t.GPUs[at].Address))
		f.Notef("%v is %v to GPU %s, and ACS on the way is %s.", side, path.Distance, t.GPUs[at].Address, path.ACS())
		for _, port := range path.Redirecting() {
			advice := prose.Advice("ACS sends the traffic through the CPU. On %s, if it is no pass-through host:", side.End.Host)
			f.Subjects, f.Fix = lists.AddNew(f.Subjects, string(port.Address)), lists.AddNew(f.Fix, advice, port.ClearACSCommand())
		}
		if len(path.Redirecting()) == 0 && path.Distance >= pcie.PHB && path.Distance != pcie.Unplaced {
			f.Advise("On %s the traffic crosses the CPU. Put the NIC and the GPU on one PCIe switch.", side.End.Host)
		}
	}
	if len(f.Fix) == 0 {
		f.Advise("Run `fabricprobe gpu` on both nodes, which measures each GPU's own link under load. " +
			"In a VM, check ACS and ATS on its host.")
	}
	return f
}
