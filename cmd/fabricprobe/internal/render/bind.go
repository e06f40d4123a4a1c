package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func init() { sections = append(sections, printBinding) }

// Text shows this much of a large job, the faulty ranks first. JSON has it all.
const (
	ranksShown     = 64
	timelinesShown = 4
	cpuListWidth   = 18
	setByWidth     = 19
	cpuMapCells    = 64
	cpuNumberBits  = 13
)

func printBinding(p *page, r *probe.Report) {
	if r.Trace == nil || len(r.Ranks) == 0 {
		return
	}
	ranks := pickRanks(r.Ranks)
	printRankTable(p, r, ranks)
	printCPUMap(p, r.Trace.CPUs, ranks)
	printTimelines(p, ranks)
}

// printTimelines leaves out those that hold only the start, and those that repeat another.
func printTimelines(p *page, ranks []probe.Rank) {
	var shown [][]probe.MaskChange
	for _, rank := range ranks {
		repeats := func(other []probe.MaskChange) bool {
			return slices.EqualFunc(other, rank.Timeline, func(a, b probe.MaskChange) bool { return a.Text == b.Text })
		}
		if len(rank.Timeline) < 2 || slices.ContainsFunc(shown, repeats) {
			continue
		}
		if len(shown) == timelinesShown {
			p.linef("  %s", p.dim("--json has the other timelines."))
			return
		}
		shown = append(shown, rank.Timeline)
		p.heading("Timeline of " + rankLabel(rank))
		for _, step := range rank.Timeline {
			p.wrap(fmt.Sprintf("  %.2f s: ", step.Seconds), step.Text)
		}
	}
}

func pickRanks(all []probe.Rank) []probe.Rank {
	room := ranksShown
	for _, rank := range all {
		if len(rank.Timeline) > 0 {
			room--
		}
	}
	var picked []probe.Rank
	for _, rank := range all {
		if len(rank.Timeline) == 0 {
			if room--; room < 0 {
				continue
			}
		}
		picked = append(picked, rank)
	}
	return picked[:min(len(picked), ranksShown)]
}

func rankLabel(rank probe.Rank) string {
	if rank.Rank == nil {
		return fmt.Sprintf("process %d", rank.PID)
	}
	if rank.Job != 0 {
		return fmt.Sprintf("job %d rank %d", rank.Job, *rank.Rank)
	}
	return fmt.Sprintf("rank %d", *rank.Rank)
}

func printRankTable(p *page, r *probe.Report, ranks []probe.Rank) {
	if ranks[0].Rank == nil {
		p.heading("Processes")
	} else {
		p.heading("Ranks")
	}
	var rows [][]string
	for _, rank := range ranks {
		var job, number string
		if rank.Job != 0 {
			job = strconv.Itoa(rank.Job)
		}
		if rank.Rank != nil {
			number = strconv.Itoa(*rank.Rank)
		}
		setBy := rank.SetBy
		if stem, _, hasVersion := strings.Cut(setBy, ".so."); hasVersion {
			setBy = stem + ".so"
		}
		settled, setBy := truncate(rank.Settled, cpuListWidth), truncate(setBy, setByWidth)
		if len(rank.Timeline) > 0 {
			settled = p.bad(settled)
		}
		if !rank.Bound && setBy == "" {
			setBy = p.dim("(not bound)")
		}
		rows = append(rows, []string{job, number, strconv.Itoa(rank.PID), truncate(rank.Name, 15), truncate(rank.Intended, cpuListWidth), settled, setBy})
	}
	p.table([]string{">JOB", ">RANK", ">PID", "PROGRAM", "INTENDED", "SETTLED", "SET BY"}, rows)
	if more := len(r.Ranks) - len(ranks); more > 0 {
		p.linef("  %s", p.dim("and "+prose.Count(more, "other")+"; --json has them all"))
	}
}

// printCPUMap draws a row for each rank. On a large node a cell stands for several CPUs, and shows the worst of them.
func printCPUMap(p *page, online string, ranks []probe.Rank) {
	cpus := len(listedCPUs(online))
	if cpus == 0 {
		return
	}
	perCell := 1
	for cpus > perCell*cpuMapCells {
		perCell *= 2
	}
	cells, labelWidth := (cpus+perCell-1)/perCell, 0
	for _, rank := range ranks {
		labelWidth = max(labelWidth, len(rankLabel(rank)))
	}

	title := "CPU map"
	if perCell > 1 {
		title += fmt.Sprintf(" (%d CPUs to a mark)", perCell)
	}
	p.heading(title)
	var ruler strings.Builder
	for cell := 0; cell < cells; cell += 8 {
		fmt.Fprintf(&ruler, "%-9d", cell*perCell)
	}
	p.linef("  %-*s  %s", labelWidth, "", p.dim(strings.TrimSpace(ruler.String())))
	for _, rank := range ranks {
		p.linef("  %-*s  %s", labelWidth, rankLabel(rank), cpuMapRow(p, rank, cells, perCell))
	}
	p.linef("  %s", p.dim("# as intended   ! not intended   o intended, not used   . neither"))
}

func cpuMapRow(p *page, rank probe.Rank, cells, perCell int) string {
	intended, settled := listedCPUs(rank.Intended), listedCPUs(rank.Settled)
	leastFirst := []string{p.dim("."), p.warn("o"), p.good("#"), p.bad("!")}
	var row strings.Builder
	for cell := range cells {
		worst := 0
		for cpu := cell * perCell; cpu < (cell+1)*perCell; cpu++ {
			switch meant, used := cpu < len(intended) && intended[cpu], cpu < len(settled) && settled[cpu]; {
			case used && !meant:
				worst = 3
			case used:
				worst = max(worst, 2)
			case meant:
				worst = max(worst, 1)
			}
		}
		if row.WriteString(leastFirst[worst]); cell%8 == 7 {
			row.WriteByte(' ')
		}
	}
	return row.String()
}

// listedCPUs says which CPUs a list holds, up to its highest. What a report from elsewhere has garbled is not drawn.
func listedCPUs(list string) []bool {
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
