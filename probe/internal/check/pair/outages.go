package paircheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/pairrun"
)

// The rule about a link that comes and goes.
var (
	Intermittent = check.Define(check.Rule{
		Name:  "pair.intermittent",
		Title: "a link stops for a while, and then goes on",
		Checks: "Warns if no write completes for a second or more under load, and writes then complete again. " +
			"The link's speed is judged without those times. In a --soak it fails if an outage broke the connection, and also reports " +
			"3 seconds or more at under 60% of the link's usual rate.",
		Why: "Retries hide a short outage, and every rank of a job waits through it. A longer one ends the job with status 12.",
		Fix: "Look in the switches' logs at those times for a link that flapped, a route that changed or a PFC watchdog.",
	})
	_ = OnRail.Add(railCheck{Order: 25, Rules: check.Rules{Intermittent}, Run: (*rail).outages})
	_ = OnRail.Add(railCheck{Order: 26, Rules: check.Rules{Intermittent}, Run: (*rail).soak})
)

const seeSwitchLogs = "Look in the switches' logs at those times for a link that flapped, a route that changed or a PFC watchdog."

func (j *rail) outages() {
	t := j.Rail
	// A quick test allows its first try so little time that a sound link may miss it.
	cameBack := t.Retried && !t.Routes.Faulty() && !j.PairRun.Quick
	if len(t.Interrupted) == 0 && !cameBack || t.Lossy() || t.Failure != nil {
		return
	}
	f := Intermittent.Between(t, probe.Warn).Is("outages", "the link stopped for a while, and retries hid it")
	if cameBack {
		f.Notef("Between %v, the first connection carried nothing. Later ones worked, on every route that was tried.", t)
	}
	for _, r := range t.Interrupted {
		for _, outage := range r.Outages {
			f.Notef("%s: nothing got through for %.1f s, from %.1f s into the run.",
				t.Describe(&r), outage.Length.Seconds(), outage.At.Seconds())
		}
	}
	j.fault(f.NoteCounters(t).Advise(seeSwitchLogs))
}

func (j *rail) soak() {
	if f := SoakFinding(j.Rail, j.PairRun.Stop != nil && j.PairRun.Stop.PeerLost); f != nil && f.Severity == probe.Info {
		j.Report(f.Finding)
	} else if f != nil {
		j.fault(f)
	}
}

// SoakFinding returns what interrupted the soak of a link, or nil. It is to be merged with check.MergeLinks.
func SoakFinding(t *trial, peerLost bool) *check.LinkFinding {
	const outagesShown = 12
	soak := t.Soak
	if soak == nil {
		return nil
	}
	// An outage that never ended has a finding of its own, if its cause is known.
	if soak.OutageCount == 0 || soak.Outages[0].Ongoing && (peerLost || cmp.Or(t.Failure, t.GPUFailure) != nil) {
		return sags(t)
	}
	severity := probe.Warn
	if soak.Reconnects > 0 {
		severity = probe.Fail
	}
	f := Intermittent.Between(t, severity).Is("soak", "the link stopped at times during the soak").Advise(seeSwitchLogs)
	if at := t.DownEnd(); at >= 0 {
		f = Intermittent.AtPort(t.Sides[at], severity).Is("soak-down", "the link went down at times during the soak").
			Advise("Read the log of the switch port of %v at those times. If nobody took it down, clean and reseat its cable.", t.Sides[at])
	}
	f.Notef("Between %v, %s took %.1f s of %v. The longest was %.1f s, and %d broke the connection.", t,
		prose.Count(soak.OutageCount, "outage"), soak.Down.Seconds(), soak.Length.Round(time.Second), soak.Longest.Seconds(),
		soak.Reconnects)
	for _, outage := range soak.Outages[:min(len(soak.Outages), outagesShown)] {
		sentences := []string{soak.Describe(outage)}
		for at, growth := range outage.Growth {
			if len(growth) > 0 {
				sentences = append(sentences, fmt.Sprintf("%v counted %s", t.Sides[at], prose.Growth(growth)))
			}
		}
		f.Notef("%s.", strings.Join(sentences, ". "))
	}
	return f
}

// sags are only a remark where a CPU may have set the pace.
func sags(t *trial) *finding {
	const sagsShown = 8
	found, severity := t.Soak.Sags(), probe.Warn
	if len(found) == 0 || t.Lossy() {
		return nil
	}
	shortOfCPU := func(r *pairrun.Reading) bool { return r.Starved > time.Second || r.Oversubscribed }
	if t.Software() || slices.ContainsFunc(t.Readings, shortOfCPU) {
		severity = probe.Info
	}
	f := Intermittent.Between(t, severity).Is("sags", "the link was much slower at times during the soak")
	for _, sag := range found[:min(len(found), sagsShown)] {
		f.Notef("%s, %v carried as little as %s for %v, against a usual %s.",
			t.Soak.When(sag.At), t, prose.Rate(sag.Gbps), sag.Length, prose.Rate(sag.UsualGbps))
	}
	return f.NoteCounters(t).
		Advise("Look for other traffic at those times, on the fabric and on both nodes' CPUs, and for a NIC that runs hot.")
}
