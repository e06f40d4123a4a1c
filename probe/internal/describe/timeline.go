package describe

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/joblog"
)

// momentsShown bounds a timeline.
const momentsShown = 256

// Timeline returns each process's first trouble in order of time, and marks the first fault, which may be a silence.
func Timeline(log *joblog.Log, cause *probe.Cause, first *joblog.Event) []probe.Moment {
	if cause == nil {
		return nil
	}
	if first == nil && cause.Rank != nil {
		first = &joblog.Event{Who: joblog.Who{Host: cause.Host, Rank: *cause.Rank}, Text: cause.Summary}
	}
	events := lists.Filter(log.Events, func(e *joblog.Event) bool {
		return !e.Kind.IsSurvivable() && e.Who != joblog.Nobody && (first == nil || e.Who != first.Who)
	})
	events = lists.Map(lists.GroupBy(events, func(e *joblog.Event) joblog.Who { return e.Who }),
		func(own []*joblog.Event) *joblog.Event { return own[0] })
	slices.SortStableFunc(events, func(a, b *joblog.Event) int { return strings.Compare(a.Time(), b.Time()) })
	if first != nil {
		events = slices.Insert(events, 0, first)
	}
	return lists.Map(events[:min(len(events), momentsShown)], func(e *joblog.Event) probe.Moment {
		return probe.Moment{
			Host: e.Host, Rank: ifKnown(e.Rank != joblog.NoRank,
				e.Rank), Time: e.Time(), Text: e.Text, Place: e.Place.String(), First: e == first,
		}
	})
}
