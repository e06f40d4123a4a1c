package logs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

var (
	benchmarkStart = pattern.New(`# nThread \d+|# Using devices|# OSU [\w /-]*?(?:Test|Rate)|# Size +(?:Bi-)?Bandwidth \(MB/s\)|` +
		`(?:RDMA_Write|RDMA_Read|Send) (?:Bidirectional )?BW Test|#bytes +#iterations`)
	benchmarkRank = pattern.New(`Rank +\d+ (?:Group +\d+ )?(?:Pid +\d+ )?(?:on +(\S+) device +\d+|` +
		`uses device +\d+) \[[\w:.]+\] ([\w -]*\w)`)
	ncclRow = pattern.New(`\b(\d+)\s+\d+\s+(?:float\w*|half|double|b?f\w+|u?int\w*|char)\s+(?:[a-z]+\s+)?(?:-?\d+\s+)??` +
		`([\d.]+(?:e\+\d+)?)\s+(\d+\.\d\d)\s+(\d+\.\d\d)\s`)
	osuRow         = pattern.New(`(?:^|[\s:])(\d+)\s+(\d+\.\d\d)\b`)
	perftestRow    = pattern.New(`\s(\d+)\s+\d+\s+\d+\.\d+\s+(\d+\.\d+)\s+\d+\.\d+`)
	perftestUnit   = pattern.New(`BW average\[(Gb|MB|MiB)/sec\]`)
	perftestDevice = pattern.New(`Device\s+: ([\w.-]+)`)
	collective     = pattern.New(`(all_reduce|all_gather|reduce_scatter|alltoall|broadcast|sendrecv|reduce)_perf`)
	plannedSizes   = pattern.New(`maxBytes (\d+) step: (?:(\d+)\(factor)?`)
	wrongResults   = pattern.New(`Out of bounds values : \d+ FAILED`)
)

func (t *table) readBenchmarks() {
	const longest = 4 << 20
	if !t.has("# nThread", "# Using devices", "# OSU", "Bandwidth (MB/s)", "#bytes", "busbw") {
		return
	}
	sections := benchmarkStart.Sections(t.text, longest)
	if len(sections) == 0 { // rows without their heading
		sections = []pattern.Match{{End: min(len(t.text), longest), Groups: []string{"# Using"}}}
	}
	for i := 0; i < len(sections); i++ {
		section := sections[i]
		// A table's second mark stands a little after its first.
		if i+1 < len(sections) && opens(section.Groups[0], sections[i+1].Groups[0]) {
			section.End, i = sections[i+1].End, i+1
		}
		t.addBenchmark(section)
	}
}

func opens(first, second string) bool {
	return strings.HasPrefix(first, "# nThread") && second == "# Using devices" || strings.HasSuffix(first, "BW Test") &&
		strings.HasPrefix(second, "#bytes") || strings.HasPrefix(first, "# OSU") && strings.HasPrefix(second, "# Size")
}

func (t *table) addBenchmark(section pattern.Match) {
	b := joblog.Benchmark{Place: t.placeOf(section.Start), Launch: -1}
	switch text, title := t.text[section.Start:section.End], section.Groups[0]; {
	case strings.HasPrefix(title, "# OSU"):
		b.Tool, b.Test, b.Finished = joblog.OSU, strings.Clone(title[len("# OSU "):]), true
		if isLatency := strings.Contains(title, "Latency"); isLatency || strings.Contains(title, "Bandwidth") {
			b.Rows = osuRows(text, isLatency)
		}
	case strings.HasPrefix(title, "# Size"):
		b.Tool, b.Test, b.Finished, b.Rows = joblog.OSU, "MPI Bandwidth Test", true, osuRows(text, false)
	case strings.HasPrefix(title, "# "):
		b.Test = strings.Clone(collective.First(t.text[max(0, section.Start-400):section.Start] + text[:min(len(text), 200)])[1])
		readNCCLTests(&b, text)
		if !b.Finished && len(b.Rows) > 0 && strings.Contains(text, "^C") {
			t.Events = append(t.Events, &joblog.Event{Kind: joblog.Waiting, Who: joblog.Nobody, Place: b.Place,
				Text: fmt.Sprintf("the benchmark was interrupted after its row of %d bytes", b.Largest())})
		}
	default:
		b.Tool, b.Device, b.Finished = joblog.Perftest, strings.Clone(perftestDevice.First(text)[1]), true
		if strings.Contains(title, "Bidirectional") {
			b.Test = "Bi-Directional"
		}
		gbpsEach := map[string]float64{"Gb": 1, "MB": 8 * (1 << 20) / 1e9, "MiB": 8 * (1 << 20) / 1e9}[perftestUnit.First(text)[1]]
		for _, row := range perftestRow.All(text) {
			b.Rows = append(b.Rows, joblog.Row{Size: int64(row.Int(1)), Gbps: gbpsEach * decimal(row.Groups[2])})
		}
	}
	for i, l := range t.Launches {
		if l.Source == b.Source && l.Line <= b.Line &&
			!slices.ContainsFunc(t.Benchmarks, func(other joblog.Benchmark) bool { return other.Launch == i }) &&
			(b.Launch < 0 || l.Line < b.Line) {
			b.Launch = i
		}
	}
	if b.Launch >= 0 && len(b.Hosts) == 0 {
		b.Hosts = t.Launches[b.Launch].Hosts
	}
	if len(t.Benchmarks) < maxProcesses && (len(b.Rows) > 0 || len(b.GPUs) > 0 || b.Tool == joblog.OSU) {
		t.Benchmarks = append(t.Benchmarks, b)
		t.Note(t.source, strings.ToLower(b.Tool)+" table")
	}
}

// osuRows stops where the sizes do not go on growing, since whatever follows may hold numbers too.
// A latency becomes the rate at which a message of that size went.
func osuRows(text string, isLatency bool) (rows []joblog.Row) {
	for _, m := range osuRow.All(text[:min(len(text), 64<<10)]) {
		size := int64(m.Int(1))
		if len(rows) > 0 && size <= rows[len(rows)-1].Size {
			break
		}
		megabytesEachSecond := decimal(m.Groups[2])
		if isLatency {
			megabytesEachSecond = float64(size) / max(megabytesEachSecond, 0.01)
		}
		rows = append(rows, joblog.Row{Size: size, Gbps: megabytesEachSecond * 8 / 1000})
	}
	return rows
}

func readNCCLTests(b *joblog.Benchmark, text string) {
	b.Tool, b.Finished, b.Wrong = joblog.NCCLTests, strings.Contains(text, "Avg bus bandwidth"), wrongResults.In(text)
	seen := map[string]bool{"": true}
	for _, rank := range benchmarkRank.All(text) {
		b.GPUs = append(b.GPUs, strings.Clone(rank.Groups[2]))
		if host := shortHost(rank.Groups[1]); !seen[host] {
			seen[host], b.Hosts = true, append(b.Hosts, strings.Clone(host))
		}
	}
	for _, row := range ncclRow.All(text) {
		b.Rows = append(b.Rows, joblog.Row{Size: int64(row.Int(1)), Gbps: 8 * decimal(row.Groups[4])})
	}
	// People leave the last lines out of what they paste.
	sizes := plannedSizes.First(text)
	b.Finished = b.Finished || len(b.Rows) > 0 && b.Largest()*int64(max(number(sizes[2]), 2)) > int64(number(sizes[1]))
}

// decimal is 0 for what is no rate that hardware could have.
func decimal(text string) float64 {
	if n, err := strconv.ParseFloat(text, 64); err == nil && n < 1e9 {
		return n
	}
	return 0
}
