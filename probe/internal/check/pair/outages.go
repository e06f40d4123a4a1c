package paircheck

import (
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// The rule about a link that comes and goes.
var (
	Intermittent = check.Define(check.Rule{
		Name:  "pair.intermittent",
		Title: "a link stops for a while, and then goes on",
		Checks: "Warns if no write completes for a second or more under load, and writes then complete again. " +
			"The link's speed is judged without those times.",
		Why: "Retries hide a short outage, and every rank of a job waits through it. A longer one ends the job with status 12.",
		Fix: "Look in the switches' logs at those times for a link that flapped, a route that changed or a PFC watchdog.",
	})
	_ = OnRail.Add(railCheck{Order: 25, Rules: check.Rules{Intermittent}, Run: (*rail).outages})
)

func (j *rail) outages() {
	t := j.Rail
	if len(t.Interrupted) == 0 || t.Lossy() || t.Failure != nil {
		return
	}
	f := Intermittent.Between(t, probe.Warn).Is("outages", "the link stopped for a while, and retries hid it")
	for _, r := range t.Interrupted {
		for _, outage := range r.Outages {
			f.Notef("%s: nothing got through for %.1f s, from %.1f s into the run.", t.Describe(&r), outage.Length.Seconds(),
				outage.At.Seconds())
		}
	}
	j.fault(f.NoteCounters(t).Advise("Look in the switches' logs at those times for a link that flapped, a route that changed " +
		"or a PFC watchdog."))
}
