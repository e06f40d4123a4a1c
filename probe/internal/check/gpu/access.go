package gpucheck

import (
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// The rule about a container that has lost its GPUs.
var (
	NoAccess = check.Define(check.Rule{
		Name:  "gpu.no-access",
		Title: "a container is cut off from its GPUs",
		Checks: "Fails if NVML does not start in a container, and either says only \"Unknown Error\" or finds that the device cgroup " +
			"forbids /dev/nvidiactl. The node and its GPUs are not at fault.",
		Why: "Under systemd's cgroup driver, `systemctl daemon-reload` on the host takes the GPUs from running containers. " +
			"Processes that have them open go on, and every new one finds none.",
		Fix: "Restart the container, not the node. On the host, create the /dev/char links so that it does not happen again.",
	})
	_ = Cards.Add(gpuCheck{Order: 15, Rules: check.Rules{NoAccess}, Run: (*judge).cutOff})
)

// NoAccessFix is the fix of gpu.no-access, whatever showed it.
func NoAccessFix() []string {
	return []string{
		"# Restart the container, or delete the pod. If nvidia-smi works on the host, its GPUs are fine.",
		"# So that a reload of systemd does not take them again, run this on the host, and at each boot:",
		"nvidia-ctk system create-dev-char-symlinks --create-all",
	}
}

func (j *judge) cutOff() {
	if j.Listed || j.Trouble != facts.DriverCutOff {
		return
	}
	const summary = "This container has lost access to its GPUs, so no new CUDA program starts in it."
	j.Report(NoAccess.Finding(probe.Fail, summary, facts.Addresses(facts.NVIDIAOnBus(j.tree))...).
		WithEvidence(j.TroubleDetail+".", "A reload of systemd on the host does this to running containers.").WithFix(NoAccessFix()...))
}
