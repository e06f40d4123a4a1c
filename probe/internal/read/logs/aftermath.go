package logs

import (
	"bytes"
	"maps"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

// aftermath follows the lines after a program's errors, for signs that it went on.
type aftermath struct {
	errors []*joblog.Event
	// last is the latest step that was logged, and steps counts those since the latest error.
	last  []int
	steps int
	// linesLeft bounds the search, which is slow.
	linesLeft int
}

const (
	// Other ranks may finish the step in which one died, and the one before it.
	stepsThatShowLife              = 4
	aftermathLines, aftermathsEach = 20_000, 64
	tracebackBytes                 = 16 << 10
)

var stepOfWork = pattern.New(`(?i)\b(?:step|iter|iteration|batch|epoch)\b[ :=#\[]*(\d+)|(\d+)/\d+ \[[\d:]+<`)

// stepIn returns a line's numbers, such as its epoch and step, or nil.
func stepIn(line []byte) []int {
	return lists.Map(stepOfWork().FindAllSubmatch(line[:min(len(line), longLine)], 2), func(found [][]byte) int {
		return number(string(found[1]) + string(found[2]))
	})
}

func (s *scanner) watchAfter(e *joblog.Event) {
	a := &s.aftermath
	if a.linesLeft == 0 {
		s.aftermaths++
		if s.aftermaths > aftermathsEach {
			return
		}
		*a = aftermath{}
		for line := range bytes.Lines(s.before[max(0, len(s.before)-tracebackBytes):]) {
			if step := stepIn(line); len(step) > 0 {
				a.last = step
			}
		}
	}
	a.errors, a.steps, a.linesLeft = append(a.errors, e), 0, aftermathLines
}

func (a *aftermath) see(line []byte) {
	a.linesLeft--
	switch step := stepIn(line); {
	case bytes.Contains(line, []byte(`HTTP/1.1" 200`)): // A server's steps have no numbers.
		a.steps++
	case slices.Compare(step, a.last) > 0: // The next rank's file, joined to this one, starts from the first step again.
		a.steps, a.last = a.steps+1, step
	}
	if a.steps >= stepsThatShowLife {
		for _, e := range a.errors {
			e.WentOn = true
		}
		*a = aftermath{}
	}
}

// ignoreNext takes Python's word that the exception which follows does not end the program.
func (s *scanner) ignoreNext([]byte, int) {
	const longestTraceback = 60
	s.ignoreUntil = s.place.Line + longestTraceback
}

// startAfresh forgets an attempt that Slurm has requeued, once the next one writes to the same file.
func (s *scanner) startAfresh() {
	source := s.place.Source
	s.Events = slices.DeleteFunc(s.Events, func(e *joblog.Event) bool { return e.Source == source })
	s.Processes = slices.DeleteFunc(s.Processes, func(p *joblog.Process) bool { return p.Source == source })
	s.Calls = slices.DeleteFunc(s.Calls, func(c joblog.Call) bool { return c.Source == source })
	maps.DeleteFunc(s.processes, func(_ string, p *process) bool { return p.Source == source })
	maps.DeleteFunc(s.streams, func(key stream, _ *voices) bool { return key.source == source })
	clear(s.counts)
	clear(s.Reader.progress)
	others := lists.Filter(s.Progress, func(p joblog.Progress) bool { return p.Source != source })
	s.Progress, s.requeued, s.lastWriter = nil, false, nil
	for _, p := range others {
		s.addProgress(p)
	}
	s.Note(source, "requeued job's last attempt")
}
