package pciecheck

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
)

// Logged holds the checks of the kernel log. A pasted log has no tree, so they do without.
var Logged = &check.Group[*check.Pass]{
	Needs: []check.Need{check.NeedPart(facts.PartKernelLog).OrSilent()}, View: check.Plain, NamesHost: true,
}

// The rule about DMA that the IOMMU refused.
var (
	IOMMUFault = check.Define(check.Rule{
		Name:  "pcie.iommu-fault",
		Title: "the IOMMU has blocked a GPU's or a NIC's DMA",
		Checks: "Reads the kernel log for Intel's DMAR faults and AMD's IO_PAGE_FAULT. Warns if the device is a GPU or a NIC, and " +
			"remarks if that was over a day ago or in an earlier boot. Other devices, many of which fault at boot, are spared.",
		Why: "A transfer between two GPUs, or a GPU and a NIC, went up to the IOMMU and was dropped. The job hangs or gets wrong data.",
		Fix: "On bare metal, boot with iommu=pt or turn the IOMMU off, and turn ACS off above the GPUs and NICs.",
	})
	_ = Logged.Add(check.Check[*check.Pass]{Rules: check.Rules{IOMMUFault}, Run: iommuFaults})
	_ = Logged.Add(check.Check[*check.Pass]{Rules: check.Rules{Errors}, Run: loggedErrors})
)

// bearing says whether a device is one that jobs use.
type bearing int

const (
	unrelated bearing = iota
	unplaced
	inUse
)

var jobDrivers = []string{"nvidia", "amdgpu", "mlx5_core", "mlx4_core", "bnxt_en", "ice", "efa", "ionic", "hfi1"}

// bearingOf goes by the tree, where a device counts if it is a GPU or a NIC or leads to one, and else by the log's own word.
func bearingOf(p *check.Pass, e kernlog.Event) bearing {
	tree := p.Fabric.Tree()
	devices := slices.Concat(tree.GPUs(), lists.Filter(tree.NICs(), func(f *pcie.Function) bool { return !p.Fabric.Excludes(f.Address) }))
	for _, port := range p.Fabric.Ports {
		if port.Function != nil {
			devices = append(devices, port.Function)
		}
	}
	isIt := func(f *pcie.Function) bool { return f.Address == e.Device }
	switch {
	case slices.ContainsFunc(devices, func(d *pcie.Function) bool {
		return isIt(tree.Card(d)) || slices.ContainsFunc(tree.Lineage(d), isIt)
	}):
		return inUse
	case p.Node.Has(facts.PartPCI) && len(p.Node.PCI.Functions) > 0 && p.Node.Origin != facts.Lspci || tree.Function(e.Device) != nil:
		return unrelated
	case slices.Contains(jobDrivers, e.Driver):
		return inUse
	case e.Driver == "" || e.Driver == "pcieport":
		return unplaced
	}
	return unrelated
}

func deviceName(p *check.Pass, e kernlog.Event) string {
	if f := p.Fabric.Tree().Function(e.Device); f != nil && f.Type == pcie.Endpoint {
		return fmt.Sprintf("%s (%s)", e.Device, f.Model())
	} else if e.Driver != "" {
		return fmt.Sprintf("%s (%s)", e.Device, e.Driver)
	}
	return string(e.Device)
}

func iommuFaults(p *check.Pass) {
	const faultsShown = 4
	log := &p.Node.KernelLog
	severity := func(e kernlog.Event) probe.Severity {
		// Without a tree, a device of the chipset's own bus, or one that faults only at boot, is taken to be no GPU.
		routine := strings.Contains(string(e.Device), ":00:") || e.AtBoot()
		switch bears := bearingOf(p, e); {
		case e.Device == "" || bears == unrelated || bears == unplaced && routine:
			return ""
		case e.Ended != "" || log.OlderThan(e, 24*time.Hour):
			return probe.Info
		}
		return probe.Warn
	}
	for _, alike := range lists.GroupBy(log.Of(kernlog.IOMMUFault), severity) {
		if severity(alike[0]) == "" {
			continue
		}
		names := lists.AddNew(nil, lists.Map(alike, func(e kernlog.Event) string { return deviceName(p, e) })...)
		subjects := lists.AddNew(nil, lists.Map(alike, func(e kernlog.Event) string { return string(e.Device) })...)
		fix := "# Add iommu=pt to the kernel's command line, or turn the IOMMU off, and boot again. Then check ACS:"
		if p.Node.Host.Platform == facts.VM || p.Node.Host.IOMMU == facts.IOMMUPassthrough {
			fix = "# The device used an address that was not mapped for it. Check its driver's version, and ACS:"
		}
		p.Report(IOMMUFault.Finding(severity(alike[0]), "The IOMMU has blocked DMA from "+prose.List(names)+".", subjects...).
			WithEvidence(lists.Map(alike[:min(len(alike), faultsShown)], kernlog.Event.Evidence)...).WithFix(fix, "sudo fabricprobe topo"))
	}
}

// loggedErrors adds what the counters of errors cannot show: those of a pasted log, of other devices, and when they came.
func loggedErrors(p *check.Pass) {
	log := &p.Node.KernelLog
	counted := sync.OnceValue(func() []check.Finding { return check.Selection{Only: check.Rules{Errors}}.Run(p.Facts, Tree).Findings })
	for _, e := range log.Of(kernlog.AERUncorrected, kernlog.AERCorrected) {
		bears, f, name := bearingOf(p, e), p.Fabric.Tree().Function(e.Device), deviceName(p, e)
		span, _ := e.Last.Since(e.First)
		finding := Errors.Finding(probe.Warn, name+" has had uncorrectable PCIe errors.", string(e.Device))
		switch {
		case e.Kind == kernlog.AERCorrected && (bears == unrelated || e.Ended != "" || log.OlderThan(e, time.Hour)):
			continue
		case e.Kind == kernlog.AERCorrected:
			if p.Earlier != nil && f != nil && f.Errors != nil {
				continue // Growth tells more.
			}
			finding.Summary = name + " keeps having to correct PCIe errors."
			if e.Count <= fewCorrectable || float64(e.Count) <= span.Minutes()*correctablePerMinute {
				finding.Severity, finding.Summary = probe.Info, name+" has corrected a few PCIe errors."
			}
		case slices.ContainsFunc(counted(), func(known check.Finding) bool { return known.Subjects[0] == string(e.Device) }):
			continue
		case bears == unrelated || isOld(p, e) || e.Ended != "" || slices.Equal(e.Errors, []string{"UnsupReq"}):
			finding.Severity = probe.Info
		}
		fix := "# Reseat the card and its riser or cable. If errors return, replace them."
		if finding.Severity == probe.Info {
			fix = "# Nothing needs doing for jobs, unless errors keep coming on a GPU's or a NIC's path."
		}
		p.Report(finding.WithEvidence(e.Evidence()).WithFix(fix))
	}
}

// isOld reports whether the earlier snapshot had all of an event already.
func isOld(p *check.Pass, e kernlog.Event) bool {
	return sameBoot(p.Facts) && slices.ContainsFunc(p.Earlier.KernelLog.Of(e.Kind), func(old kernlog.Event) bool {
		return old.Device == e.Device && old.Last.Uptime >= e.Last.Uptime && old.Count >= e.Count
	})
}
