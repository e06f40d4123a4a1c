package gpucheck

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
)

// The rule about what NVIDIA's driver has logged.
var (
	Xid = check.Define(check.Rule{
		Name:  "gpu.xid",
		Title: "the NVIDIA driver has logged an Xid or SXid error",
		Checks: "Reads the kernel log, and folds the lines that follow a fault under it. Fails on the errors that take a reset or a " +
			"repair, such as Xid 48, 79 and 119 and fatal SXids. An application's own Xid, such as 13 or 31, is a remark. So is one " +
			"from an earlier boot, or from before a reset. `fabricprobe explain xid 79` says what one means.",
		Why: "The rank on that GPU dies or hangs, and the others report NCCL errors and timeouts. Until a reset, so does the next job.",
		Fix: "For a fault of the GPU, drain the node and reset the GPU or reboot; if it comes back, have the card repaired. For an " +
			"application's Xid, debug the program and leave the node in service.",
	})
	_ = Cards.Add(gpuCheck{Order: 5, Rules: check.Rules{Xid, Missing, Driver}, Needs: needKernelLog, Run: (*judge).xids})
)

// A source that never set out to hold the log leaves nothing unchecked, and `gpu` needs no root.
var needKernelLog = []check.Need{check.Given(func(f *check.Facts) bool {
	hasGPUs := len(f.Node.NVIDIA.GPUs)+len(facts.NVIDIAOnBus(f.Fabric.Tree())) > 0
	return f.Node.KernelLog.Read || f.Node.KernelLog.Unread != "" && hasGPUs && f.GPURun == nil
})}

func (j *judge) xids() {
	if log := j.Node.KernelLog; !log.Read {
		j.Skip(Xid, log.Unread)
		return
	}
	type kind struct {
		name   string
		class  kernlog.Class
		ending kernlog.Ending
	}
	incidents := j.Node.Incidents()
	for _, alike := range lists.GroupBy(incidents, func(i kernlog.Incident) kind {
		return kind{i.Cause.Name(), i.Cause.Meaning().Class, i.Cause.Ended}
	}) {
		// The cleanup after a job that was cancelled is routine.
		if first := alike[0].Cause; first.Meaning().Class > kernlog.FollowOn || first.Ended == "" && first.Kind == kernlog.Xid {
			j.Report(XidFinding(j.Node, j.tree, alike...))
		}
	}
	for _, event := range j.Node.KernelLog.Of(kernlog.InitFailed) {
		explained := slices.ContainsFunc(incidents, func(i kernlog.Incident) bool { return i.Cause.Device == event.Device })
		if !j.Listed && !explained && event.Ended == "" {
			j.addMissing("The driver cannot start "+j.name(string(event.Device))+".", []string{event.Evidence()}, subjectsOf(event)...)
		}
	}
	// Where NVML was asked, it has the last word: the program may have been one container's.
	for _, event := range j.Node.KernelLog.Of(kernlog.OtherLibraries) {
		if !j.Listed && j.Trouble == "" && event.Ended == "" {
			j.Report(Driver.Finding(probe.Warn, "A program's NVIDIA libraries differ in version from the loaded kernel module.").
				WithEvidence(event.Evidence()).WithFix(matchVersions))
		}
	}
}

func subjectsOf(events ...kernlog.Event) (devices []string) {
	for _, event := range events {
		if event.Device != "" {
			devices = lists.AddNew(devices, string(event.Device))
		}
	}
	return devices
}

// XidFinding words incidents that have the same Xid as their cause, on one device or several.
func XidFinding(node *facts.Node, tree *pcie.Tree, incidents ...kernlog.Incident) check.Finding {
	const incidentsShown = 4
	cause := incidents[0].Cause
	meaning, devices := cause.Meaning(), subjectsOf(lists.Map(incidents, func(i kernlog.Incident) kernlog.Event { return i.Cause })...)
	where := facts.GPUName(tree, string(cause.Device))
	switch {
	case cause.Kind == kernlog.SXid:
		where = "NVSwitch " + prose.List(devices)
	case len(devices) > 1:
		where = prose.Count(len(devices), "GPU")
	}
	finding := Xid.Finding(probe.Info, fmt.Sprintf("%s had %s: %s.", where, cause.Name(), meaning.Words), devices...)
	for _, incident := range incidents[:min(len(incidents), incidentsShown)] {
		finding = finding.WithEvidence(describeIncident(incident)...)
	}
	switch {
	case cause.Ended != "":
		finding.Summary = "In the past, " + finding.Summary
		return finding.WithFix("# Nothing needs doing now. If it comes back on the same device, have that checked.")
	case meaning.Class == kernlog.Application:
		finding.Summary += " That is the program's fault, not the node's."
	case meaning.Class >= kernlog.NeedsReset:
		finding.Severity = probe.Fail
	case meaning.Class >= kernlog.Unlisted:
		finding.Severity = probe.Warn
	}
	return finding.WithFix(XidFix(node, cause)...)
}

func describeIncident(incident kernlog.Incident) []string {
	const processesShown = 3
	evidence := []string{incident.Cause.Evidence()}
	if hit := incident.Cause.Processes; len(hit) > 0 {
		names := lists.Map(hit[max(len(hit)-processesShown, 0):], kernlog.Process.String)
		evidence = append(evidence, fmt.Sprintf("On %s, it names %s.", incident.Cause.Device, prose.List(names)))
	}
	echoes := lists.Map(lists.GroupBy(incident.Echoes, kernlog.Event.Name), func(same []kernlog.Event) string {
		lines := 0
		for _, echo := range same {
			lines += echo.Count
		}
		return fmt.Sprintf("%s (%s on %s)", same[0].Name(), prose.Count(lines, "line"), prose.Count(len(same), "device"))
	})
	if len(echoes) > 0 {
		evidence = append(evidence, "With it came "+prose.List(echoes)+".")
	}
	return evidence
}

// XidFix says what to do about an Xid or SXid that still holds. The event's device may be unknown.
func XidFix(node *facts.Node, e kernlog.Event) []string {
	const rebootAction, systemRebootAction = 2, 7
	switch class := e.Meaning().Class; {
	case class == kernlog.Application:
		return []string{"# Run the program under compute-sanitizer, or with CUDA_LAUNCH_BLOCKING=1, to find the kernel at fault.",
			"# Suspect the GPU only if different programs keep faulting on this one alone."}
	case class == kernlog.FollowOn:
		return []string{"# This is usual when a job is cancelled or crashes. Nothing needs doing."}
	case class == kernlog.Harmless:
		return []string{"# Start again any job that it ended. The node can stay in use; `fabricprobe node` says if a repair is pending."}
	case class == kernlog.Unlisted:
		return []string{"# Look it up in NVIDIA's Xid catalogue, and test the GPU:", "fabricprobe gpu"}
	case class == kernlog.Degraded && e.Kind == kernlog.SXid:
		return []string{"# Check the baseboard's fans and airflow."}
	case e.Kind == kernlog.SXid:
		return []string{"# Drain the node and reboot. If it comes back, have the baseboard checked.",
			"journalctl -u nvidia-fabricmanager -n 50"}
	case e.Code == kernlog.XidOffBus:
		return []string{"# Drain the node and power-cycle it. If this recurs, check the card's seating, power and cooling."}
	case class == kernlog.NeedsRepair:
		return []string{"# Drain the node, and have the card and its power cables checked. Its maker will ask for:", "nvidia-bug-report.sh"}
	case e.Action == rebootAction || e.Action == systemRebootAction:
		return []string{"# Drain the node and reboot."}
	case e.Code == kernlog.XidGSPTimeout || e.Code == kernlog.XidGSPError:
		return append(gspFix(node), resetFix(string(e.Device))...)
	}
	return append(resetFix(string(e.Device)), "# If it comes back, have the card checked.")
}

// resetFix also marks the reset in the kernel log, which makes history of the Xids before it.
func resetFix(gpu string) []string {
	reset := "nvidia-smi --gpu-reset && echo 'GPU reset executed: all' > /dev/kmsg"
	if gpu != "" {
		reset = prose.Command("nvidia-smi --gpu-reset -i %s && echo %s > /dev/kmsg", gpu, "GPU reset executed: "+gpu)
	}
	return []string{"# Drain the node, then reboot, or reset the GPU as root:", reset}
}

// gspFix follows NVIDIA's release notes, by which 525.105.17 mends the GSP timeouts of the earlier 525 drivers.
func gspFix(node *facts.Node) []string {
	const orTurnOff = " With the proprietary module, NVreg_EnableGpuFirmware=0 turns GSP off instead."
	version := cmp.Or(node.NVIDIA.Driver.Version, node.KernelLog.NVIDIAVersion, node.Host.Versions["nvidia"])
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && major == 525 && minor < 105 {
		const upgrade = "Upgrade the driver: %s has a known bug here, which 525.105.17 fixes. A reset clears it only for now."
		return []string{prose.Advice(upgrade+orTurnOff, version)}
	}
	return []string{"# If it comes back, upgrade the driver." + orTurnOff}
}
