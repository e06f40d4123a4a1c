package rdmacheck

import (
	"cmp"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rule about libibverbs and its plugins.
var (
	Provider = check.Define(check.Rule{
		Name:  "rdma.provider",
		Title: "libibverbs or a NIC's provider is missing, or does not match the kernel",
		Checks: "Fails if the kernel has a fabric device that libibverbs does not list, and says whether its provider is absent or " +
			"speaks another ABI. Warns if libibverbs cannot be loaded on a node with fabric NICs, or if a job (--pid) has it " +
			"without their provider. `why` also finds these in a log, and a UCX that was built for other verbs.",
		Why: "The kernel shows healthy ports and the job finds no device, so it falls back to TCP. It is usual in a container " +
			"whose image is older or newer than the host's driver.",
		Fix: "Install rdma-core with its providers where the job runs, in a release that matches the host's driver. Rebuild a " +
			"UCX or MPI that was built for another verbs library.",
	})
	_ = Health.Add(portCheck{Order: 95, Rules: check.Rules{Provider}, Applies: judge.hasDevices, Run: judge.providers})
)

const installVerbs = "# Install rdma-core where the job runs: libibverbs1 and ibverbs-providers on Debian and Ubuntu, " +
	"libibverbs on RHEL, or the vendor's."

func (j judge) providers() {
	access, installed := j.Node.Access, j.Node.Host.Providers
	devices := lists.Filter(j.Node.RDMA, func(d rdma.Device) bool { return len(j.fabricPortsOf(d.Name)) > 0 })
	absent := func(d rdma.Device) bool {
		return installed.Known && d.Provider() != "" && !slices.Contains(installed.List, d.Provider())
	}
	unlisted := lists.Filter(j.Node.RDMA, func(d rdma.Device) bool {
		return j.isNeeded(d.Name) && slices.ContainsFunc(access.Blocked, func(b facts.Blocked) bool {
			return b.Device == d.Name && b.Obstacle == facts.NoProvider
		})
	})
	switch lacking := lists.Filter(devices, absent); {
	case len(unlisted) > 0:
		for _, alike := range lists.GroupBy(unlisted, func(d rdma.Device) string { return d.Provider() }) {
			j.reportUnlisted(alike, absent(alike[0]))
		}
	case access.NoLibrary && len(devices) > 0:
		const summary = "libibverbs cannot be loaded, so jobs that run here find no RDMA device."
		j.add(Provider.Finding(probe.Warn, summary, j.subjectsOf(devices)...), []string{access.LibraryError + "."}, installVerbs)
	case j.Node.Job() != nil && len(lacking) > 0:
		summary := fmt.Sprintf("The job (process %d) has libibverbs without the %s provider.", j.Node.Job().PID, lacking[0].Provider())
		j.add(Provider.Finding(probe.Warn, summary, j.subjectsOf(lacking)...), []string{describeProviders(installed)}, installVerbs)
	}
}

func (j judge) reportUnlisted(devices []rdma.Device, absent bool) {
	names := prose.List(lists.Map(devices, func(d rdma.Device) string { return d.Name }))
	finding := Provider.Finding(probe.Fail, "The kernel has "+names+", which libibverbs does not list.", j.subjectsOf(devices)...)
	const showWarnings = "IBV_SHOW_WARNINGS=1 ibv_devices"
	switch first, installed := devices[0], j.Node.Host.Providers; {
	case absent:
		j.add(finding, []string{"The " + first.Provider() + " provider is not installed.", describeProviders(installed)}, installVerbs)
	case slices.Contains(installed.List, first.Provider()):
		evidence := []string{fmt.Sprintf("The %s provider is installed, so it matches neither this libibverbs nor the kernel's driver, "+
			"or /etc/libibverbs.d does not name it.", first.Provider())}
		if first.VerbsABI > 0 {
			evidence = append(evidence, fmt.Sprintf("The kernel's driver speaks ABI %d.", first.VerbsABI))
		}
		j.add(finding, evidence, showWarnings, "# Install libibverbs and the provider from the same release as the host's driver.")
	default:
		j.add(finding, []string{"Its provider is missing, or does not match the kernel's driver."}, showWarnings, installVerbs)
	}
}

func describeProviders(installed facts.Names) string {
	return "The providers on the library path are: " + cmp.Or(prose.List(installed.List), "none") + "."
}

func (j judge) subjectsOf(devices []rdma.Device) (subjects []string) {
	for _, device := range devices {
		subjects = append(subjects, j.portsOrName(device.Name)...)
	}
	return subjects
}
