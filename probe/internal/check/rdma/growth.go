package rdmacheck

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// Growth holds the checks that compare a node with its own earlier facts.
var Growth = &check.Group[judge]{
	Needs: []check.Need{check.NeedEarlier, check.NeedPart(facts.PartRDMA), needSameBoot}, View: newJudge, NamesHost: true,
}

// The rules about counters that grow.
var (
	CounterErrors = check.Define(check.Rule{
		Name:  "rdma.counter-errors",
		Title: "a fabric port's error counters are growing",
		Checks: "Runs with --since, because totals say nothing of when. Warns if damaged packets grew by one in a billion packets or " +
			"more, or lost and resent ones by one in 100,000; less is a remark. It also warns if one in 1,000 " +
			"found its receiver not ready. Congestion counters are not errors.",
		Why: "Each lost packet makes RC resend all that followed it, so a little loss costs much bandwidth.",
		Fix: "For damage, clean or replace the cable and transceivers. For loss on RoCE, check that the job's traffic class is the " +
			"lossless one on every hop.",
	})
	LinkFlap = check.Define(check.Rule{
		Name:   "rdma.link-flap",
		Title:  "a fabric link has gone down and come back",
		Checks: "Runs with --since. Warns if link_downed, link_error_recovery or the interface's count of carrier losses has grown.",
		Why:    "A link that is down for longer than the retries last ends the job with completion status 12, at a random time.",
		Fix:    "Reseat or replace the cable and transceivers, and read the switch port's log.",
	})
	_ = Growth.Add(portCheck{Rules: check.Rules{CounterErrors, LinkFlap}, Run: judge.growth})

	// OnRail holds the checks of one rail of a pair test.
	OnRail = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedPairRail}, View: check.Plain}
	_      = OnRail.Add(check.Check[*check.Pass]{Rules: check.Rules{CounterErrors, LinkFlap}, Run: hiddenByRetries})
)

// errorKind is a family of counters with one cause.
type errorKind struct {
	noun     string
	counters rdma.CounterKind
	// tolerated is the share of packets under which growth is only a remark.
	tolerated float64
	advice    string
}

var errorKinds = []errorKind{
	{"damaged", rdma.Damaged | rdma.DamagedElsewhere, 1e-9, reseatCable},
	{"lost", rdma.Resent | rdma.Dropped | rdma.Barred, 1e-5,
		"Look for drops on the switch ports of the path. On RoCE, check that the job's traffic class is the lossless one."},
}

func needSameBoot(f *check.Facts) *check.Gap {
	if now, then := f.Node.Host.BootID, f.Earlier.Host.BootID; len(f.Fabric.Ports) > 0 && now != "" && then != "" && now != then {
		return &check.Gap{Reason: "the node has rebooted since the earlier snapshot, which reset its counters"}
	}
	return nil
}

func (j judge) growth() {
	period := "since the earlier snapshot"
	if !j.Node.Taken.IsZero() && !j.Earlier.Taken.IsZero() {
		period = "in the last " + describeDuration(j.Node.Taken.Sub(j.Earlier.Taken))
	}
	for _, port := range j.Fabric.Ports {
		before := earlierCounters(j.Earlier, port)
		if len(before) == 0 || len(port.Counters) == 0 {
			const reason = "one of the two sources has no counters for the port"
			j.Skip(CounterErrors, reason, port.Name())
			j.Skip(LinkFlap, reason, port.Name())
			continue
		}
		growth := port.Counters.Since(before)
		j.saturated(port, before)
		j.counterErrors(port, growth, period)
		j.linkFlaps(port, growth, carrierLosses(j.Node, j.Earlier, port), period)
	}
}

func describeDuration(d time.Duration) string {
	if d < time.Hour {
		return d.Round(time.Second).String()
	}
	return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
}

// earlierCounters goes by GUID where both have one, since a driver reload may rename devices.
func earlierCounters(earlier *facts.Node, port facts.Port) rdma.Counters {
	device, found := lists.Find(earlier.RDMA, func(d rdma.Device) bool { return d.Name == port.Device.Name && d.GUID == port.Device.GUID })
	if !found && port.Device.GUID != "" {
		device, _ = lists.Find(earlier.RDMA, func(d rdma.Device) bool { return d.GUID == port.Device.GUID })
	}
	before, _ := lists.Find(device.Ports, func(p rdma.Port) bool { return p.Number == port.Number })
	return before.Counters
}

func (j judge) saturated(port facts.Port, before rdma.Counters) {
	narrow := lists.Filter(rdma.CountersOf(^0), func(c rdma.Counter) bool { return c.Ceiling > 0 })
	slices.SortFunc(narrow, func(a, b rdma.Counter) int { return strings.Compare(a.Name, b.Name) })
	for _, counter := range narrow {
		rule := CounterErrors
		if counter.Kind == rdma.Flap {
			rule = LinkFlap
		}
		if before[counter.Name] == counter.Ceiling && port.Counters[counter.Name] == counter.Ceiling {
			j.Skip(rule, counter.Name+" has stopped at its maximum; `perfquery -R` resets it", port.Name())
		}
	}
}

func (j judge) counterErrors(port facts.Port, growth rdma.Counters, period string) {
	packets := float64(growth.Packets())
	j.receiverNotReady(port, growth, period)
	for _, kind := range errorKinds {
		descriptions, events := growth.Describe(kind.counters), growth.Largest(kind.counters)
		if events == 0 {
			continue
		}
		severity, amount := probe.Warn, ""
		if float64(events) < kind.tolerated*packets {
			severity, amount = probe.Info, "a few "
		}
		evidence := strings.Join(descriptions, ", ")
		if packets > 0 {
			evidence += fmt.Sprintf(", in %.0f packets", packets)
		}
		summary := fmt.Sprintf("%s has counted %s%s packets %s.", port.Name(), amount, kind.noun, period)
		finding := CounterErrors.Finding(severity, summary, port.Name()).WithEvidence(evidence + ".")
		if kind.counters&rdma.Resent != 0 {
			finding = finding.WithEvidence("`fabricprobe pair` and `fleet` raise the retry counters too, when they try rails that " +
				"are apart.")
		}
		j.Report(finding.WithFix(cableFix(port, kind.advice)...))
	}
}

func (j judge) receiverNotReady(port facts.Port, growth rdma.Counters, period string) {
	events := growth.Largest(rdma.NotReady)
	if events < pairrun.FewestErrors || float64(events) < rdma.NotReadyShare*float64(growth.Packets()) {
		return
	}
	summary := fmt.Sprintf("%s has counted messages that their receiver was not ready for (RNR) %s.", port.Name(), period)
	j.add(CounterErrors.Finding(probe.Warn, summary, port.Name()),
		[]string{fmt.Sprintf("%s, in %d packets.", strings.Join(growth.Describe(rdma.NotReady), ", "), growth.Packets()),
			"The sender repeats such a message, so the port looks busy while no data moves."},
		prose.Advice("The fabric is not at fault. Look for a receiving process that is stopped, stuck or short of CPU."))
}

func carrierLosses(node, earlier *facts.Node, port facts.Port) uint64 {
	now, before := node.Network.Netdev(port.Netdev), earlier.Network.Netdev(port.Netdev)
	// An IPoIB interface loses its carrier for reasons of its own, such as a multicast join.
	if !port.IsEthernet() || now == nil || before == nil || now.CarrierLosses == nil || before.CarrierLosses == nil {
		return 0
	}
	return *now.CarrierLosses - min(*now.CarrierLosses, *before.CarrierLosses)
}

func (j judge) linkFlaps(port facts.Port, growth rdma.Counters, carrierLosses uint64, period string) {
	descriptions, flaps := growth.Describe(rdma.Flap), growth.Largest(rdma.Flap)
	if carrierLosses > 0 {
		descriptions = append(descriptions, fmt.Sprintf("%s's carrier_down_count +%d", port.Netdev, carrierLosses))
	}
	flaps = max(flaps, carrierLosses)
	if flaps == 0 {
		return
	}
	times := fmt.Sprintf("%d times", flaps)
	if flaps == 1 {
		times = "once"
	}
	summary := fmt.Sprintf("The link of %s has dropped %s %s.", port.Name(), times, period)
	j.add(LinkFlap.Finding(probe.Warn, summary, port.Name()), []string{prose.List(descriptions) + "."},
		cableFix(port, "Reseat or replace the cable and transceivers, and read the switch port's log.")...)
}

// hiddenByRetries reports the faults of a rail on which no write failed.
func hiddenByRetries(p *check.Pass) {
	t := p.Rail
	report := func(f *check.LinkFinding) {
		p.Report(f.NoteCounters(t).Advise(reseatCable).Finding)
	}
	switch at := t.DownEnd(); {
	case t.Failure != nil || t.GPUFailure != nil || t.Soak != nil && t.Soak.OutageCount > 0:
	case at >= 0:
		report(LinkFlap.AtPort(t.Sides[at], probe.Warn).Is("flap", "the link went down during the test, though no write failed"))
	case t.Grew(rdma.Damaged) >= pairrun.FewestErrors && !t.Lossy():
		report(CounterErrors.Between(t, probe.Warn).Is("damage", "packets arrived damaged during the test"))
	}
}
