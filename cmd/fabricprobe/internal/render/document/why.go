package document

import (
	"fmt"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// Explanation is a heading, and whichever of a paragraph and a fix it is given.
func Explanation(title, text string, fix []string) []Section {
	b := &builder{medium: Terminal}
	b.section("", title)
	if text != "" {
		b.paragraph(Plain, text)
	}
	if len(fix) > 0 {
		b.add(Block{Fix: fix})
	}
	return b.sections
}

// Headline returns the cause as one sentence, with how sure it is unless it is shown.
func Headline(cause *probe.Cause) string {
	if cause.Confidence == probe.Shown {
		return cause.Summary
	}
	return strings.TrimSuffix(cause.Summary, ".") + " (" + string(cause.Confidence) + ")."
}

// NextTitle introduces the commands that would settle a report's cause.
func NextTitle(r *probe.Report) string {
	title := "To find out"
	if r.Cause != nil && r.Cause.Confidence == probe.Shown {
		title = "To see more"
	} else if r.Cause != nil {
		title = "To be sure"
	}
	return title + when(r.NextHost != "", ", on "+r.NextHost)
}

func (b *builder) why(r *probe.Report) {
	if b.onPage() && len(r.Next) > 0 {
		b.section("Next", "Next")
		b.code(NextTitle(r), Plain, r.Next...)
	}
	if b.onPage() {
		b.tableSection("Timeline", "Timeline of the ranks, by each one's own clock", Grid, lists.Map(r.Timeline, momentRow))
	}
	b.tableSection("Read", "Read", Labelled, lists.Map(lists.GroupBy(r.Read, func(read probe.Reading) string { return read.Kind }),
		func(same []probe.Reading) row {
			const named = 2
			sources := lists.Map(same, func(read probe.Reading) string { return read.Source })
			if !b.onPage() && len(sources) > named {
				sources = []string{sources[0] + " and " + prose.Count(len(sources)-1, "other")}
			}
			return row{bullet, left("", same[0].Kind+": "+b.medium.List(sources))}
		}))
}

func momentRow(m probe.Moment) row {
	what := cell(m.Text)
	if m.First {
		what = joined(toned(Bad, "first fault"), cell(" "+m.Text))
	}
	return row{
		left("Time", m.Time), right("Rank", when(m.Rank != nil, fmt.Sprint(orZero(m.Rank)))), left("Node", m.Host),
		left("What", what), left("Where", toned(Faint, m.Place)),
	}
}
