package document

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// A terminal shows this much of a large job. A page has it all, and folds the further timelines.
const ranksShown, timelinesShown = 64, 4

// CPUMap is to be drawn with a row for each rank.
type CPUMap struct {
	CPUs  int
	Ranks []probe.Rank
}

func (b *builder) binding(r *probe.Report) {
	if r.Trace == nil || len(r.Ranks) == 0 {
		return
	}
	ranks, cpus := r.Ranks, len(listedCPUs(r.Trace.CPUs))
	if !b.onPage() {
		ranks = faultyRanksFirst(ranks)
	}
	title := cmp.Or(when(ranks[0].Rank == nil, "Processes"), "Ranks")
	b.tableSection("Binding", title, Grid, lists.Map(ranks, func(rank probe.Rank) row { return rankRow(rank, cpus) }))
	if more := len(r.Ranks) - len(ranks); more > 0 {
		b.paragraph(Faint, "and "+prose.Count(more, "other")+"; --json has them all")
	}
	if b.onPage() {
		b.legend(AsIntended.Meaning(), NotIntended.Meaning(), IntendedOnly.Meaning())
		b.paragraph(Plain, howTraced(r.Trace))
	} else if cpus > 0 {
		b.add(Block{CPUMap: &CPUMap{cpus, ranks}})
	}
	b.timelines(ranks, cpus)
}

// faultyRanksFirst picks ranksShown of the ranks, in their order. Only a faulty rank has a timeline.
func faultyRanksFirst(all []probe.Rank) []probe.Rank {
	faulty := func(rank probe.Rank) bool { return len(rank.Timeline) > 0 }
	room := ranksShown - len(lists.Filter(all, faulty))
	var picked []probe.Rank
	for _, rank := range all {
		if faulty(rank) {
			picked = append(picked, rank)
		} else if room > 0 {
			picked, room = append(picked, rank), room-1
		}
	}
	return picked[:min(len(picked), ranksShown)]
}

func rankRow(rank probe.Rank, cpus int) row {
	const programWidth, cpuListWidth, setByWidth = 15, 18, 19
	setBy := cell(rank.SetBy)
	if !rank.Bound && rank.SetBy == "" {
		setBy = toned(Faint, "(not bound)")
	}
	withoutVersion := setBy
	if stem, _, hasVersion := strings.Cut(rank.SetBy, ".so."); hasVersion {
		withoutVersion.Text = stem + ".so"
	}
	return row{
		right("JOB", when(rank.Job != 0, cell(rank.Job))), right("RANK", known(rank.Rank, strconv.Itoa)), right("PID", rank.PID),
		left("PROGRAM", rank.Name).cutTo(programWidth), left("INTENDED", rank.Intended).cutTo(cpuListWidth),
		left("SETTLED", toned(when(len(rank.Timeline) > 0, Bad), rank.Settled)).cutTo(cpuListWidth),
		cpuStrip(cpus, rank.Intended, rank.Settled),
		left("SET BY", withoutVersion).cutTo(setByWidth).terminalOnly(), left("SET BY", setBy).pageOnly(),
		left("DEVICES", Page.List(rank.Devices)).pageOnly(),
	}
}

func cpuStrip(cpus int, intended, actual string) field {
	return left(fmt.Sprint("CPUs 0 to ", cpus-1), Cell{CPUs: CPUUses(cpus, intended, actual), Hint: "CPUs " + actual}).pageOnly()
}

func howTraced(trace *probe.TraceStats) string {
	if trace.Tracer != "bpf" {
		return "The masks were polled, so calls and brief changes are not seen."
	}
	return fmt.Sprintf("The kernel traced %s to sched_setaffinity, and lost %s.",
		prose.Count(trace.Calls, "call"), prose.Count(trace.Lost, "event"))
}

// timelines spares a terminal those that hold only the start, and those that repeat another.
func (b *builder) timelines(ranks []probe.Rank, cpus int) {
	var shown [][]probe.MaskChange
	for _, rank := range ranks {
		repeats := func(other []probe.MaskChange) bool {
			return slices.EqualFunc(other, rank.Timeline, func(x, y probe.MaskChange) bool { return x.Text == y.Text })
		}
		if len(rank.Timeline) == 0 || !b.onPage() && (len(rank.Timeline) == 1 || slices.ContainsFunc(shown, repeats)) {
			continue
		}
		if len(shown) == timelinesShown && !b.onPage() {
			b.paragraph(Faint, "--json has the other timelines.")
			return
		}
		b.section("Timelines", "Timeline of "+RankName(rank)).Folded = len(shown) >= timelinesShown
		b.table(Labelled, lists.Map(rank.Timeline, func(step probe.MaskChange) row {
			return row{
				left("", fmt.Sprintf("%.2f s: ", step.Seconds)).terminalOnly(),
				right("Time", fmt.Sprintf("%.3f s", step.Seconds)).pageOnly(), right("Thread", step.TID).pageOnly(),
				cpuStrip(cpus, rank.Intended, step.To), left("Step", step.Text),
			}
		}))
		shown = append(shown, rank.Timeline)
	}
}

// RankName returns such as "job 2 rank 0", or "process 812" for what is no rank.
func RankName(rank probe.Rank) string {
	if rank.Rank == nil {
		return fmt.Sprint("process ", rank.PID)
	}
	return when(rank.Job != 0, fmt.Sprintf("job %d ", rank.Job)) + fmt.Sprint("rank ", *rank.Rank)
}

// CPUUse says whether a CPU is meant for a rank, and whether the rank may run on it.
type CPUUse uint8

// The uses, from the least notable to the most.
const (
	Neither CPUUse = iota
	IntendedOnly
	AsIntended
	NotIntended
)

var cpuUseMeanings = [...]Cell{
	Neither: toned(Faint, "neither"), IntendedOnly: toned(Warning, "intended, not used"),
	AsIntended: toned(Good, "as intended"), NotIntended: toned(Bad, "not intended"),
}

// Meaning is the use's entry in a legend.
func (u CPUUse) Meaning() Cell { return cpuUseMeanings[u] }

// CPUUses compares two lists such as "0-15,32" for each of the first CPUs.
func CPUUses(cpus int, intended, actual string) []CPUUse {
	uses, meantCPUs, usedCPUs := make([]CPUUse, cpus), listedCPUs(intended), listedCPUs(actual)
	for cpu := range uses {
		switch meant, used := cpu < len(meantCPUs) && meantCPUs[cpu], cpu < len(usedCPUs) && usedCPUs[cpu]; {
		case used && meant:
			uses[cpu] = AsIntended
		case used:
			uses[cpu] = NotIntended
		case meant:
			uses[cpu] = IntendedOnly
		}
	}
	return uses
}

// listedCPUs says which CPUs a list holds, up to its highest. What a report from elsewhere has garbled is not drawn.
func listedCPUs(list string) []bool {
	const cpuNumberBits = 13
	var listed []bool
	for item := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(item, "-")
		first, firstErr := strconv.ParseUint(from, 10, cpuNumberBits)
		last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, cpuNumberBits)
		for cpu := int(first); firstErr == nil && lastErr == nil && cpu <= int(last); cpu++ {
			listed = append(listed, make([]bool, max(0, cpu+1-len(listed)))...)
			listed[cpu] = true
		}
	}
	return listed
}
