package gpucheck

import (
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// The rule about multicast through the NVSwitches.
var (
	Multicast = check.Define(check.Rule{
		Name:  "gpu.multicast",
		Title: "NVLink multicast (NVLS) cannot be set up",
		Checks: "Where two or more GPUs say that they offer multicast, `gpu` binds a page on each to one multicast address, as NCCL " +
			"does at its start. Fails if the driver refuses. `why` finds the same in a job's log.",
		Why: "NCCL uses NVLS for jobs of three or more such GPUs, and ends with a CUDA failure in transport/nvls.cc, while copies " +
			"and two-GPU jobs work. Most often Fabric Manager was restarted under running GPUs.",
		Fix: "Stop Fabric Manager, reset all GPUs and start it again, or reboot. Until then, set NCCL_NVLS_ENABLE=0.",
	})
	_ = Tests.Add(gpuCheck{Order: 90, Rules: check.Rules{Multicast, Stuck}, Applies: (*judge).triedMulticast, Run: (*judge).multicast})
)

// MulticastFix is the fix of gpu.multicast, whatever showed it.
func MulticastFix() []string {
	return []string{
		"# Jobs run without it meanwhile:", "export NCCL_NVLS_ENABLE=0",
		"# If Fabric Manager was restarted under running GPUs, end their jobs and then reboot, or run as root:",
		"systemctl stop nvidia-fabricmanager && nvidia-smi --gpu-reset; systemctl start nvidia-fabricmanager",
	}
}

func (j *judge) triedMulticast() bool { return j.GPURun.Multicast != nil }

func (j *judge) multicast() {
	test := j.GPURun.Multicast
	gpus := lists.Map(test.GPUs, func(gpu pcie.Address) string { return string(gpu) })
	switch {
	case test.Skipped != "":
		j.Skip(Multicast, test.Skipped, gpus...)
	case test.Err == nil:
	case facts.Hung(test.Err):
		j.add(stuckFinding(facts.Stuck{Device: facts.AsFault(test.Err).Device, Action: test.Err.Error()}))
	case facts.IsFault(test.Err, facts.FaultCallFailed):
		summary := j.agree(gpus, "offers", "offer") + " NVLink multicast and cannot set it up, so NCCL fails at its start."
		j.add(Multicast.Finding(probe.Fail, summary, gpus...).WithEvidence(test.Err.Error() + ".").WithFix(MulticastFix()...))
	default:
		j.Skip(Multicast, test.Err.Error(), gpus...)
	}
}
