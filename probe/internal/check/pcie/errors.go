package pciecheck

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/facts/topo"
)

// The rule about errors on the bus.
var (
	Errors = check.Define(check.Rule{
		Name:  "pcie.errors",
		Title: "a device has PCIe errors, or has left the bus",
		Checks: "GPUs, fabric NICs and the ports above them. Fails if one no longer answers. Warns on uncorrectable AER errors " +
			"since boot, other than unsupported requests. With --since, warns only on growth: any uncorrectable error, " +
			"or over 10 correctable ones at more than one a minute. Old correctable errors do not count. The kernel log's " +
			"AER lines are held to the same marks, and an uncorrectable error of any other device is a remark.",
		Why: "Correctable errors cost replays and often precede a lost link. An uncorrectable one loses a transfer, and usually the job.",
		Fix: "Read the kernel log for the error. Reseat the card and its riser; if errors return, replace them.",
	})
	_ = Tree.Add(treeCheck{Order: 60, Rules: check.Rules{Errors}, Run: (*judge).errors})
)

// A healthy Gen5 link corrects an error now and then, so growth counts only past both marks.
const (
	fewCorrectable       = 10
	correctablePerMinute = 1
)

func (j *judge) errors() {
	var below groups[*pcie.Function, *topo.Device]
	for _, d := range lists.Filter(j.inUse, j.hasRealLink) {
		for _, f := range j.Tree.Lineage(d.Function) {
			below.add(f, d)
		}
		// A card reports its link's errors on its first function, whichever one jobs use.
		if card := j.Tree.Card(d.Function); card != d.Function {
			below.add(card, d)
		}
	}
	var before *pcie.Tree
	if sameBoot(j.Facts) {
		before = j.Earlier.Tree()
	}
	for _, f := range below.keys {
		devices := below.members[f]
		switch parent := j.Tree.Parent(f); {
		case f.Unresponsive && parent != nil && parent.Unresponsive: // the topmost is to blame
		case f.Unresponsive:
			j.Report(Errors.Finding(probe.Fail, place(f, devices)+" has left the PCIe bus.", string(f.Address)).
				WithEvidence("Its config space reads as all ones.").
				WithFix(kernelLog(f), "# Drain the node and power-cycle it. If this recurs, check the card's seating, power and cooling."))
		case f.Errors == nil && f.AER == nil && f.Extent != pcie.Full:
			j.skip(Errors, j.whyUnread(f), f)
		default:
			j.reportErrors(f, place(f, devices), before)
		}
	}
}

// sameBoot reports whether the earlier snapshot's counters can be compared with the node's.
func sameBoot(f *check.Facts) bool {
	return f.Earlier != nil && f.Earlier.Host.BootID == f.Node.Host.BootID
}

// minutesSince returns the time since the earlier snapshot, or 0 if that is unknown.
func minutesSince(f *check.Facts) float64 {
	if f.Earlier.Taken.IsZero() {
		return 0
	}
	return f.Node.Taken.Sub(f.Earlier.Taken).Minutes()
}

// place names f for people, given the devices at or below it.
func place(f *pcie.Function, devices []*topo.Device) string {
	if i := slices.IndexFunc(devices, func(d *topo.Device) bool { return d.Function == f }); i >= 0 {
		return devices[i].String()
	}
	if f.Type == pcie.Endpoint {
		return fmt.Sprintf("The card of %s (%s)", topo.Labels(devices), f.Address)
	}
	return fmt.Sprintf("Port %s, above %s,", f.Address, topo.Labels(devices))
}

func kernelLog(f *pcie.Function) string { return "journalctl -k --grep " + string(f.Address) }

func (j *judge) reportErrors(f *pcie.Function, name string, before *pcie.Tree) {
	counts, faults, since := pcie.ErrorCounts{}, f.AER.Faults(), "since boot"
	if f.Errors != nil {
		counts = pcie.ErrorCounts{NonFatal: f.Errors.NonFatal, Fatal: f.Errors.Fatal}
	}
	if before != nil && before.Function(f.Address) != nil {
		old := before.Function(f.Address)
		faults = slices.DeleteFunc(faults, func(name string) bool { return slices.Contains(old.AER.Faults(), name) })
		if f.Errors != nil && old.Errors != nil {
			counts, since = j.growth(*old.Errors, *f.Errors), "since the earlier snapshot"
		}
	}
	var evidence []string
	if counts.Fatal > 0 || counts.NonFatal > 0 {
		evidence = append(evidence, fmt.Sprintf("The kernel's count %s: %d fatal, %d non-fatal.", since, counts.Fatal, counts.NonFatal))
	}
	if len(faults) > 0 {
		evidence = append(evidence, "Its uncorrectable error status shows "+strings.Join(faults, ", ")+".")
	}
	summary := name + " has had uncorrectable PCIe errors."
	if len(evidence) == 0 {
		summary = name + " keeps having to correct PCIe errors."
	}
	if counts.Correctable > 0 {
		evidence = append(evidence, fmt.Sprintf("The kernel counted %d correctable errors %s.", counts.Correctable, since))
	}
	if len(evidence) > 0 {
		for _, logged := range j.Node.KernelLog.Of(kernlog.AERUncorrected) {
			if logged.Device == f.Address {
				evidence = append(evidence, logged.Evidence())
			}
		}
		j.Report(Errors.Finding(probe.Warn, summary, string(f.Address)).WithEvidence(evidence...).
			WithFix(kernelLog(f), "# Reseat the card and its riser or cable. If errors return, replace them."))
	}
}

// growth returns the new errors, leaving out a harmless trickle of correctable ones.
func (j *judge) growth(old, now pcie.ErrorCounts) pcie.ErrorCounts {
	since := func(old, now uint64) uint64 {
		if now < old {
			return now // the device was removed and found again
		}
		return now - old
	}
	grown := pcie.ErrorCounts{
		Correctable: since(old.Correctable, now.Correctable),
		NonFatal:    since(old.NonFatal, now.NonFatal),
		Fatal:       since(old.Fatal, now.Fatal),
	}
	if grown.Correctable <= fewCorrectable || float64(grown.Correctable) <= minutesSince(j.Facts)*correctablePerMinute {
		grown.Correctable = 0
	}
	return grown
}
