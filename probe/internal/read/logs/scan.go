// Package logs reads job logs of any size, under any launcher's prefixes, into typed events.
//
// One pass looks for keywords, and only a line that has one is parsed. Memory goes by the number of ranks, not of lines.
package logs

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/joblog"
)

// The limits on a log.
const (
	// A longer line is read in pieces, up to MaxLine.
	pieceBytes   = 1 << 20
	MaxLine      = 64 << 20
	maxProcesses = joblog.MaxRanks
	maxEvents    = 1 << 18
	// eventsEach is how many of one kind are kept of a process. A launcher speaks for many.
	eventsEach, launchersEvents = 4, 1 << 14
	// longLine is one that may hold several records.
	longLine = 320
)

const infoMark, warnMark = " NCCL INFO ", " NCCL WARN "

// rule is what to do at a keyword.
type rule struct {
	keyword string
	act     func(s *scanner, line []byte, at int)
}

// The first rule is that of infoMark.
var index = sync.OnceValues(func() ([]rule, *keywords) {
	rules := slices.Concat([]rule{
		{infoMark, (*scanner).info}, {warnMark, (*scanner).warning},
		{"NCCL version ", (*scanner).version}, {"RCCL version ", (*scanner).version},
		{"WorkNCCL(", (*scanner).call}, {"ast enqueued ", (*scanner).progress},
		{"Error: ", (*scanner).exception}, {"Exception: ", (*scanner).exception}, {"AssertionError", (*scanner).bareException},
		{"KeyboardInterrupt", (*scanner).bareException}, {"StopIteration", (*scanner).bareException},
		{"host      : ", (*scanner).failedHost}, {"rank      : ", (*scanner).failedRank}, {" RUNNING AT ", (*scanner).terminatedRank},
		{"Exception ignored ", (*scanner).ignoreNext}, {"-- Logging error --", (*scanner).ignoreNext},
		{"in _run_finalizers", (*scanner).ignoreNext}, {mappedGID, (*scanner).farEnd},
	}, shapeRules())
	return rules, newKeywords(lists.Map(rules, func(r rule) string { return r.keyword }))
})

// Reader gathers one job's logs.
type Reader struct {
	joblog.Log
	processes map[string]*process
	counts    map[countKey]int
	streams   map[stream]*voices
	origins   map[*joblog.Event]origin
	progress  map[progressKey]int
	// named holds the hosts that a launcher calls by their addresses.
	named map[string]string
}

// NewReader returns a reader that has read nothing.
func NewReader() *Reader {
	return &Reader{
		processes: map[string]*process{}, counts: map[countKey]int{}, streams: map[stream]*voices{},
		origins: map[*joblog.Event]origin{}, progress: map[progressKey]int{}, named: map[string]string{},
	}
}

// Note records that a source holds a kind of content.
func (r *Reader) Note(source, kind string) {
	// A source's entries stand together, so only the last few are looked at.
	entry, recent := joblog.Reading{Source: source, Kind: kind}, r.Read[max(0, len(r.Read)-32):]
	if !slices.Contains(recent, entry) {
		r.Read = append(r.Read, entry)
	}
}

// scanner reads one source.
type scanner struct {
	*Reader
	place joblog.Place
	// lastWriter spares most lookups, since a process writes its lines in runs.
	lastWriter *process
	// noted holds the libraries whose lines have been seen. sawInfo spares NCCL's the lookup.
	noted   map[string]bool
	sawInfo bool
	// warned is the end of the mark of a warning that no shape has taken yet, or 0.
	warned      int
	lastVersion []byte
	// failed is the entry of torchrun's summary that is being read.
	// terminated is that of MPICH's.
	failed, terminated joblog.Who
	// before is the text of the piece, up to the line that is being read.
	before     []byte
	aftermath  aftermath
	aftermaths int
	// ignoreUntil is the last line at which an exception is one that Python has said it ignores.
	ignoreUntil int
	// requeued is set from Slurm's word of that until the job starts again.
	requeued bool
}

// Scan reads a text to its end, or to an error, and gives each line to keep.
func (r *Reader) Scan(source string, text io.Reader, keep func(line []byte, isRecord bool)) error {
	s := &scanner{Reader: r, place: joblog.Place{Source: source}, noted: map[string]bool{},
		failed: joblog.Nobody, terminated: joblog.Nobody}
	defer func() {
		for i := len(r.Events) - 1; i >= 0 && r.Events[i].Source == source; i-- {
			r.Events[i].Following = s.place.Line - r.Events[i].Line
		}
	}()
	pieces := make(chan *piece, 2)
	var err error
	go func() {
		defer close(pieces)
		err = cut(text, pieces)
	}()
	for p := range pieces {
		s.scanPiece(p, keep)
		sparePieces.Put(p)
	}
	if errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than the limit of %d MiB", s.place.Line+1, MaxLine>>20)
	}
	return err
}

func (s *scanner) scanPiece(p *piece, keep func([]byte, bool)) {
	hits, lineStart, isRecord := p.hits, -1, false
	for _, part := range p.parts {
		if lineStart < 0 {
			lineStart = int(part.start)
			s.place.Line++
		}
		if part.hits > 0 {
			s.before = p.text[:part.start]
			isRecord = s.scanPart(p.text[part.start:part.end], hits[:part.hits]) || isRecord
			hits = hits[part.hits:]
		} else if s.aftermath.linesLeft > 0 {
			s.aftermath.see(p.text[part.start:part.end])
		}
		if part.endsLine {
			keep(p.text[lineStart:part.end], isRecord)
			lineStart, isRecord = -1, false
		}
	}
}

// scanPart reports whether the line is one record of NCCL's, and nothing else.
func (s *scanner) scanPart(line []byte, hits []hit) bool {
	rules, _ := index()
	s.notePod(line)
	for _, h := range hits {
		rules[h.word].act(s, line, h.at)
	}
	s.endWarning(line)
	return len(line) < longLine && hits[len(hits)-1].word == 0
}

func (s *scanner) note(library string) {
	if !s.noted[library] {
		s.noted[library] = true
		kind := strings.ToLower(library) + " log"
		if library == "system" {
			kind = "error message or backtrace"
		}
		s.Note(s.place.Source, kind)
	}
}

// after returns the text from a position on, as far as a message goes.
func after(line []byte, at int) []byte {
	const longest = 600
	rest := line[at:min(len(line), at+longest)]
	if len(line) < longLine {
		return rest
	}
	if next := bytes.Index(rest, []byte(" [rank")); next > 0 {
		rest = rest[:next]
	}
	for _, mark := range []string{infoMark, warnMark} {
		if next := bytes.Index(rest, []byte(mark)); next > 0 {
			start, _ := processBefore(rest, next)
			rest = rest[:cmp.Or(start, next)]
		}
	}
	return rest
}
