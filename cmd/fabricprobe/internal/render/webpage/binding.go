package webpage

import (
	"cmp"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

const (
	cpuNumberBits     = 13
	timelinesUnfolded = 4
)

func addBinding(p *page, r *probe.Report) {
	if r.Trace == nil || len(r.Ranks) == 0 {
		return
	}
	cpus := 0
	for _, last := range cpuRanges(r.Trace.CPUs) {
		cpus = max(cpus, last+1)
	}
	axis := fmt.Sprintf("CPUs 0 to %d", cpus-1)
	ranks := newTable("", ">PID", "Program", "Intended", "Settled", axis, "Set by", "Devices")
	var timelines []block
	for _, rank := range r.Ranks {
		settled, setBy := sentence(rank.Settled), text(rank.SetBy)
		if !rank.Bound && rank.SetBy == "" {
			setBy = graded("not bound", faint)
		}
		if len(rank.Timeline) > 0 {
			settled.Class += " " + bad
			timelines = append(timelines, block{Heading: rankName(rank), Table: timeline(rank, axis, cpus), Folded: len(timelines) >= timelinesUnfolded})
		}
		ranks.add(text(rankName(rank)), number(rank.PID), text(rank.Name), sentence(rank.Intended), settled, maskStrip(cpus, rank.Intended, rank.Settled), setBy, list(rank.Devices))
	}
	p.add("Binding", block{
		Text:   describeTrace(r.Trace),
		Table:  ranks,
		Legend: []cell{graded("as intended", "solid "+good), graded("not intended", "solid "+bad), graded("intended, not used", "solid "+poor)},
	})
	p.add("Timelines", timelines...)
}

func describeTrace(trace *probe.TraceStats) string {
	if trace.Tracer != "bpf" {
		return "The masks were polled, so calls and brief changes are not seen."
	}
	return fmt.Sprintf("The kernel traced %s to sched_setaffinity, and lost %s.", prose.Count(trace.Calls, "call"), prose.Count(trace.Lost, "event"))
}

func rankName(rank probe.Rank) string {
	name := fmt.Sprint("Process ", rank.PID)
	if rank.Rank != nil {
		name = fmt.Sprint("Rank ", *rank.Rank)
	}
	if rank.Job != 0 {
		name += fmt.Sprint(" of job ", rank.Job)
	}
	return name
}

func timeline(rank probe.Rank, axis string, cpus int) *table {
	t := newTable(">Time", ">Thread", axis, "Step")
	for _, step := range rank.Timeline {
		t.add(graded(fmt.Sprintf("%.3f s", step.Seconds), "moment"), number(step.TID), maskStrip(cpus, rank.Intended, step.To), sentence(step.Text))
	}
	return t
}

// maskStrip colours each CPU after whether it is meant, used, or both.
func maskStrip(cpus int, intended, actual string) cell {
	const meant, used = 1, 2
	classes := [...]string{meant: poor, used: bad, meant | used: good}
	states := make([]uint8, cpus)
	for state, list := range map[uint8]string{meant: intended, used: actual} {
		for first, last := range cpuRanges(list) {
			for cpu := first; cpu <= min(last, cpus-1); cpu++ {
				states[cpu] |= state
			}
		}
	}
	s := &strip{Length: float64(cpus)}
	for cpu, state := range states {
		switch {
		case state == 0:
		case cpu > 0 && states[cpu-1] == state:
			s.Spans[len(s.Spans)-1].Length++
		default:
			s.Spans = append(s.Spans, span{From: float64(cpu), Length: 1, Class: classes[state]})
		}
	}
	return when(cpus > 0, cell{Class: "mask", Hint: "CPUs " + actual, Strip: s})
}

// cpuRanges yields the first and last CPU of each part of a list such as "0-15,32", but for garbled parts.
func cpuRanges(list string) iter.Seq2[int, int] {
	return func(yield func(first, last int) bool) {
		for part := range strings.SplitSeq(list, ",") {
			from, to, _ := strings.Cut(part, "-")
			first, firstErr := strconv.ParseUint(from, 10, cpuNumberBits)
			last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, cpuNumberBits)
			if firstErr == nil && lastErr == nil && !yield(int(first), int(last)) {
				return
			}
		}
	}
}
