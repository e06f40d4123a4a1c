package kernlog

import (
	"slices"
	"time"

	"fabricprobe/internal/lists"
)

// Incident is one GPU's or NVSwitch's first serious Xid, and the others that go with it.
type Incident struct {
	Cause  Event
	Echoes []Event
}

// echoWindow is how long after a fault the other GPUs' errors are put down to it.
const echoWindow = 5 * time.Minute

// Incidents folds Xids and SXids under their causes. What is history stays apart from what is not.
func Incidents(events []Event) (incidents []Incident) {
	type place struct {
		device string
		past   bool
	}
	for _, own := range lists.GroupBy(events, func(e Event) place { return place{string(e.Device), e.Ended != ""} }) {
		// The first of the most serious leads.
		cause := 0
		for i, e := range own {
			if weight(e) > weight(own[cause]) {
				cause = i
			}
		}
		incidents = append(incidents, Incident{own[cause], slices.Delete(slices.Clone(own), cause, cause+1)})
	}
	slices.SortStableFunc(incidents, func(a, b Incident) int { return weight(b.Cause) - weight(a.Cause) })
	var folded []Incident
	for _, incident := range incidents {
		if i := slices.IndexFunc(folded, func(f Incident) bool { return spreadsTo(f.Cause, incident.Cause) }); i >= 0 {
			folded[i].Echoes = append(append(folded[i].Echoes, incident.Cause), incident.Echoes...)
		} else {
			folded = append(folded, incident)
		}
	}
	return folded
}

// weight ranks events as causes. Within a class, those that a neighbour's fault also raises come last.
func weight(e Event) int {
	class := e.Meaning().Class
	if e.Kind == Xid && e.Code == XidContained {
		class = Application + 1 // the program's own Xids come of it
	}
	switch {
	case e.Kind == Xid && e.Code == XidRecovery:
		return 3 * int(class)
	case isOfLinks(e):
		return 3*int(class) + 1
	}
	return 3*int(class) + 2
}

func isOfLinks(e Event) bool {
	return e.Kind == Xid && (e.Code == XidNVLink || e.SaysIfFatal())
}

// spreadsTo reports whether one device's fault explains another's event.
func spreadsTo(cause, other Event) bool {
	if (cause.Ended == "") != (other.Ended == "") || !cause.EndsPrograms() {
		return false
	}
	class, grave := other.Meaning().Class, cause.Meaning().Class >= NeedsReset
	switch {
	case class == FollowOn, grave && other.Code == XidRecovery && cause.Code != XidRecovery:
		return true
	case !grave:
		return false
	}
	after, _ := other.First.Since(cause.First)
	lostPeer := (cause.Kind == SXid || cause.Code == XidOffBus) && (isOfLinks(other) || other.Kind == SXid)
	return (lostPeer || class == Application) && after.Abs() < echoWindow
}
