package pairrun

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/probe/internal/facts/rdma"
)

// Whatever its length, a soak keeps so many steps of its rate, and so many outages.
const (
	maxSteps   = 480
	MaxOutages = 500
)

// Soak is a long load on one link.
type Soak struct {
	Start  time.Time
	Length time.Duration
	Timeline
	// Outages holds the first of OutageCount, which last Down together.
	Outages                 []SoakOutage
	OutageCount, Reconnects int
	Down, Longest           time.Duration
	// ResentInOutages is how much the counters of lost packets grew around the outages.
	ResentInOutages uint64
}

// SoakOutage is an outage, and how much each end's counters grew around it.
type SoakOutage struct {
	Outage
	Ongoing bool
	Growth  [2]rdma.Counters
}

// AddOutage lengthens the last outage if nothing got through since.
func (s *Soak) AddOutage(o SoakOutage) {
	s.Down += o.Length
	s.ResentInOutages += max(o.Growth[Local].Largest(rdma.Resent), o.Growth[Remote].Largest(rdma.Resent))
	s.Add(o.At, o.Length, 0)
	if last := len(s.Outages) - 1; last >= 0 && s.Outages[last].At+s.Outages[last].Length == o.At {
		s.Outages[last].Length, s.Outages[last].Ongoing = s.Outages[last].Length+o.Length, o.Ongoing
		o = s.Outages[last]
	} else if s.OutageCount++; len(s.Outages) < MaxOutages {
		s.Outages = append(s.Outages, o)
	}
	s.Longest = max(s.Longest, o.Length)
}

// Describe says when an outage began, by the clock and in the soak, and how long it lasted.
func (s *Soak) Describe(o SoakOutage) string {
	length := fmt.Sprintf("for %.1f s", o.Length.Seconds())
	if o.Ongoing {
		length += ", and still when the soak ended"
	}
	return fmt.Sprintf("%s, nothing got through %s", s.When(o.At), length)
}

// When gives a moment of the soak as a switch's log would, and as the time since the start.
func (s *Soak) When(at time.Duration) string {
	return fmt.Sprintf("At %s UTC, %v into the soak", s.Start.Add(at).UTC().Format(time.DateTime), at.Round(time.Second/10))
}

// Timeline is a rate over time, in steps that double in length as it grows.
type Timeline struct {
	doublings int
	steps     []timeStep
}

// timeStep leaves out the pauses between runs, in which the link had nothing to carry.
type timeStep struct{ bits, nanoseconds float64 }

// Step returns the length of each.
func (t *Timeline) Step() time.Duration { return time.Second << t.doublings }

// Add records a stretch of time at a steady rate.
func (t *Timeline) Add(from, length time.Duration, gbps float64) {
	from, until := max(from, 0), from+length
	for until > maxSteps*t.Step() {
		t.coarsen()
	}
	for from < until {
		index := int(from / t.Step())
		part := min(until, time.Duration(index+1)*t.Step()) - from
		t.steps = append(t.steps, make([]timeStep, max(index+1-len(t.steps), 0))...)
		t.steps[index].bits += gbps * float64(part)
		t.steps[index].nanoseconds += float64(part)
		from += part
	}
}

func (t *Timeline) coarsen() {
	longer := make([]timeStep, (len(t.steps)+1)/2)
	for i, step := range t.steps {
		longer[i/2].bits += step.bits
		longer[i/2].nanoseconds += step.nanoseconds
	}
	t.steps, t.doublings = longer, t.doublings+1
}

// Rates returns the Gb/s in steps of at least that length. A step with no run in it has the rate of its neighbour.
func (t Timeline) Rates(step time.Duration) (rates []float64) {
	for t.Step() < step {
		t.coarsen()
	}
	measured := func(s timeStep) bool { return s.nanoseconds > 0 }
	for i, s := range t.steps {
		if !measured(s) { // The last step always is.
			s = t.steps[i+slices.IndexFunc(t.steps[i:], measured)]
		}
		rates = append(rates, Rounded(s.bits/s.nanoseconds))
	}
	return rates
}

// Sag is a time in which a link carried much less than it usually did.
type Sag struct {
	At, Length      time.Duration
	Gbps, UsualGbps float64
}

// Sags returns those of three seconds or more that no outage accounts for.
func (s *Soak) Sags() (sags []Sag) {
	const share, shortest = 0.6, 3 * time.Second
	rates, step := s.Rates(0), s.Step()
	if len(rates) == 0 || s.OutageCount > len(s.Outages) {
		return nil
	}
	usual := slices.Sorted(slices.Values(rates))[len(rates)*3/4]
	for i, gbps := range rates {
		at := time.Duration(i) * step
		out := slices.ContainsFunc(s.Outages, func(o SoakOutage) bool { return o.At < at+step && o.At+o.Length > at })
		switch last := len(sags) - 1; {
		case out || gbps >= share*usual:
		case last >= 0 && sags[last].At+sags[last].Length == at:
			sags[last].Length, sags[last].Gbps = sags[last].Length+step, min(sags[last].Gbps, gbps)
		default:
			sags = append(sags, Sag{at, step, gbps, usual})
		}
	}
	return slices.DeleteFunc(sags, func(sag Sag) bool { return sag.Length < shortest })
}

// Trouble keeps the counters that have grown, and that count something other than traffic.
func Trouble(growth rdma.Counters) rdma.Counters {
	kept := rdma.Counters{}
	for name, count := range growth {
		known := slices.ContainsFunc(rdma.CountersOf(rdma.TroubleKinds), func(c rdma.Counter) bool { return c.Name == name })
		if count > 0 && (known || rdma.SoundsLikeTrouble(name) || strings.Contains(name, "pause")) {
			kept[name] = count
		}
	}
	return kept
}
