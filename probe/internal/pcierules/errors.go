package pcierules

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/rules"
)

// A healthy Gen5 link corrects an error now and then, so growth counts only past both marks.
const (
	fewCorrectable       = 10
	correctablePerMinute = 1
)

func (j *judge) errors() {
	var below groups[*pcie.Function]
	for _, d := range j.inUse {
		if j.hasRealLink(d) {
			for _, f := range j.Tree.Lineage(d.Function) {
				below.add(f, d)
			}
			// A card reports its link's errors on its first function, whichever one jobs use.
			if card := j.Tree.Card(d.Function); card != d.Function {
				below.add(card, d)
			}
		}
	}
	var before *pcie.Tree
	if j.sameBoot() {
		before = j.earlier.Tree()
	}
	for _, f := range below.keys {
		devices := below.members[f]
		switch parent := j.Tree.Parent(f); {
		case f.Unresponsive && parent != nil && parent.Unresponsive: // the topmost is to blame
		case f.Unresponsive:
			j.add(gone(f, place(f, devices)))
		case f.Errors == nil && f.AER == nil && f.Extent != pcie.Full:
			j.skip(rules.PCIeErrors, j.whyUnread(f), f)
		default:
			j.reportErrors(f, place(f, devices), before)
		}
	}
}

// sameBoot reports whether the earlier snapshot's counters can be compared with the node's.
func (j *judge) sameBoot() bool {
	return j.earlier != nil && j.earlier.Host.BootID == j.node.Host.BootID
}

// place names f for people, given the devices at or below it.
func place(f *pcie.Function, devices []*topo.Device) string {
	if i := slices.IndexFunc(devices, func(d *topo.Device) bool { return d.Function == f }); i >= 0 {
		return devices[i].String()
	}
	if f.Type == pcie.Endpoint {
		return fmt.Sprintf("The card of %s (%s)", labels(devices), f.Address)
	}
	return fmt.Sprintf("Port %s, above %s,", f.Address, labels(devices))
}

func gone(f *pcie.Function, name string) probe.Finding {
	finding := rules.PCIeErrors.Finding(probe.Fail, name+" has left the PCIe bus.", string(f.Address))
	finding.Evidence = []string{"Its config space reads as all ones."}
	finding.Fix = []string{kernelLog(f), "# Drain the node and power-cycle it. If this recurs, check the card's seating, power and cooling."}
	return finding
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
	if len(evidence) == 0 {
		return
	}
	finding := rules.PCIeErrors.Finding(probe.Warn, summary, string(f.Address))
	finding.Evidence = evidence
	finding.Fix = []string{kernelLog(f), "# Reseat the card and its riser or cable. If errors return, replace them."}
	j.add(finding)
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
	minutes := 0.0
	if !j.earlier.Taken.IsZero() {
		minutes = j.node.Taken.Sub(j.earlier.Taken).Minutes()
	}
	if grown.Correctable <= fewCorrectable || float64(grown.Correctable) <= minutes*correctablePerMinute {
		grown.Correctable = 0
	}
	return grown
}
