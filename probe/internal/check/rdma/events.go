package rdmacheck

import (
	"fmt"
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
)

// Health holds the checks of the NICs' firmware, cables, QoS and providers. They judge what a source has, and
// need no list of ports, which a pasted kernel log lacks.
var Health = &check.Group[judge]{Needs: []check.Need{check.NeedNode}, View: newJudge, NamesHost: true}

// The rules about a NIC's firmware and its cable.
var (
	Firmware = check.Define(check.Rule{
		Name:  "rdma.firmware",
		Title: "a NIC's firmware has failed",
		Checks: "Reads the kernel log. Fails if a fabric NIC's firmware has stopped, reported a fatal error or let a command time " +
			"out, and the driver has not recovered it since. Warns if it is too hot. What is over, what is off the fabric, and " +
			"mlx5's note on a slot's power are remarks.",
		Why: "Every queue pair on the NIC fails or hangs at once. Its port may go on looking active.",
		Fix: "Drain the node, then reset the NIC or reboot. If it comes back, update the firmware and check the card's cooling.",
	})
	Cable = check.Define(check.Rule{
		Name:  "rdma.cable",
		Title: "a cable or transceiver is unplugged, faulty or outside its limits",
		Checks: "Warns if the kernel log has a fabric port's cable unplugged, in error or too hot, with no word since that it is back. " +
			"Also if it came out five times or more. " +
			"On Ethernet, warns if a transceiver's light or temperature is past its own alarm limits, and remarks if it is past its " +
			"warning limits. With --since, warns if FEC has met blocks that it could not correct.",
		Why: "The link drops or loses packets, and jobs end with completion status 12 at a random time.",
		Fix: "Clean and reseat the cable at both ends, then replace it or the transceiver.",
	})
	_ = Health.Add(portCheck{Order: 10, Rules: check.Rules{Firmware, Cable}, Applies: judge.hasLog, Run: judge.logged})
)

// flapping is how often a cable must have come out for its being back to mean nothing.
const flapping = 5

const reseatCable = "Clean and reseat the cable at both ends, then replace it or the transceiver."

// hasLog is false where the source never set out to hold the log, or there is no card that could write to it.
func (j judge) hasLog() bool {
	hasCards := slices.ContainsFunc(j.Fabric.Ports, func(p facts.Port) bool { return p.Function != nil && p.Device.Parent == "" })
	return j.Node.KernelLog.Read || j.Node.KernelLog.Unread != "" && hasCards
}

// nicEvent is how a kind of event is worded.
type nicEvent struct {
	rule     check.Rule
	severity probe.Severity
	// summary has %s for the NIC.
	summary string
	fix     []string
}

var nicEvents = map[kernlog.Kind]nicEvent{
	kernlog.NICFirmware: {Firmware, probe.Fail, "The firmware of %s has failed.",
		append(prose.ResetDevice(), "# If it comes back, update the firmware and check the card's cooling.")},
	kernlog.NICHot: {Firmware, probe.Warn, "The firmware of %s has found the card too hot.",
		[]string{"# Check the fans, and the airflow over it."}},
	kernlog.NICPower: {Firmware, probe.Info, "The slot of %s offers less power than the card asks for.",
		[]string{"# Many healthy machines log this. Act on it only if `fabricprobe pair` finds the port slow."}},
	kernlog.Unplugged:  {Cable, probe.Warn, "The cable of %s was unplugged.", []string{"# " + reseatCable}},
	kernlog.CableError: {Cable, probe.Warn, "The cable of %s has reported an error.", []string{"# " + reseatCable}},
	kernlog.CableHot:   {Cable, probe.Warn, "The transceiver of %s has been too hot.", []string{"# Check the airflow at the NIC's ports."}},
}

func (j judge) logged() {
	log := &j.Node.KernelLog
	if !log.Read {
		j.Skip(Firmware, log.Unread)
		return
	}
	type kind struct {
		kernlog.Kind
		severity probe.Severity
		past     bool
	}
	events := lists.Filter(log.Events, func(e kernlog.Event) bool { return j.eventSeverity(e) != "" })
	for _, alike := range lists.GroupBy(events, func(e kernlog.Event) kind { return kind{e.Kind, j.eventSeverity(e), e.Ended != ""} }) {
		finding := NICEventFinding(j.Fabric, alike...)
		if finding.Severity = j.eventSeverity(alike[0]); finding.Severity == probe.Info && alike[0].Kind != kernlog.NICPower {
			finding.Fix = []string{"# Nothing needs doing unless it comes back on a fabric port."}
		}
		j.Report(finding)
	}
}

// NICEventFinding words events of one kind, as if they still held.
func NICEventFinding(fabric facts.Fabric, events ...kernlog.Event) check.Finding {
	const eventsShown = 4
	var subjects []string
	for _, event := range events {
		names := facts.PortNames(portsAt(slices.Concat(fabric.Ports, fabric.Others), event.Device))
		if len(names) == 0 {
			names = []string{string(event.Device)}
		}
		subjects = lists.AddNew(subjects, names...)
	}
	wording := nicEvents[events[0].Kind]
	return wording.rule.Finding(wording.severity, fmt.Sprintf(wording.summary, prose.List(subjects)), subjects...).
		WithEvidence(lists.Map(events[:min(len(events), eventsShown)], kernlog.Event.Evidence)...).WithFix(wording.fix...)
}

func portsAt(ports []facts.Port, device pcie.Address) []facts.Port {
	return lists.Filter(ports, func(p facts.Port) bool { return p.Device.PCI == string(device) })
}

// eventSeverity returns "" for an event that is not worth a word.
func (j judge) eventSeverity(e kernlog.Event) probe.Severity {
	wording, isOfNICs := nicEvents[e.Kind]
	ports, offFabric := portsAt(j.Fabric.Ports, e.Device), j.Fabric.Excludes(e.Device)
	// Every port without a cable says so while the node boots.
	uncabled := len(ports) == 0 && e.AtBoot()
	isHeat := e.Kind == kernlog.NICHot || e.Kind == kernlog.CableHot
	switch {
	case !isOfNICs, offFabric && e.Kind != kernlog.NICFirmware:
		return ""
	case e.Kind == kernlog.Unplugged && (uncabled || e.Ended == kernlog.Rebooted || e.Ended == kernlog.DriverLoaded):
		return ""
	case e.Kind == kernlog.Unplugged && e.Count >= flapping && !j.Node.KernelLog.OlderThan(e, time.Hour):
	case e.Ended != "", offFabric, isHeat && j.Node.KernelLog.OlderThan(e, time.Hour):
		return probe.Info
	case wording.rule == Cable && !isHeat && j.Node.KernelLog.Age > 0 && slices.ContainsFunc(ports, facts.Port.Active):
		return probe.Info // The line that says it is back may have been lost to the rate limit.
	}
	return wording.severity
}
