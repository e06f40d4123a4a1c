// Package logs reads job logs of any size, under any launcher's prefixes, into typed events.
//
// One pass looks for keywords, and only a line that has one is parsed. Memory goes by the number of ranks, not of lines.
package logs

import (
	"bufio"
	"bytes"
	"cmp"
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
		{"host      : ", (*scanner).failedHost}, {"rank      : ", (*scanner).failedRank},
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
}

// NewReader returns a reader that has read nothing.
func NewReader() *Reader {
	return &Reader{
		processes: map[string]*process{}, counts: map[countKey]int{}, streams: map[stream]*voices{},
		origins: map[*joblog.Event]origin{}, progress: map[progressKey]int{},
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
	hits  []hit
	// noted holds the libraries whose lines have been seen. sawInfo spares NCCL's the lookup.
	noted   map[string]bool
	sawInfo bool
	// warned is the end of the mark of a warning that no shape has taken yet, or 0.
	warned      int
	lastVersion []byte
	// failed is the entry of torchrun's summary that is being read.
	failed joblog.Who
}

// Scan reads a text to its end, or to an error, and gives each line to keep.
func (r *Reader) Scan(source string, text io.Reader, keep func(line []byte, isRecord bool)) error {
	s := &scanner{Reader: r, place: joblog.Place{Source: source}, noted: map[string]bool{}, failed: joblog.Nobody}
	firstEvent := len(r.Events)
	defer func() {
		for _, e := range r.Events[firstEvent:] {
			e.Following = s.place.Line - e.Line
		}
	}()
	lines := bufio.NewScanner(text)
	buffer, _ := buffers.Get().(*[pieceBytes]byte)
	defer buffers.Put(buffer)
	lines.Buffer(buffer[:], pieceBytes)
	lines.Split(wholeLines)
	unbroken := 0
	for lines.Scan() {
		piece := lines.Bytes()
		if unbroken += len(piece); isBreak(piece[len(piece)-1]) {
			unbroken = 0
		} else if unbroken > MaxLine {
			return fmt.Errorf("line %d is longer than the limit of %d MiB", s.place.Line+1, MaxLine>>20)
		}
		s.scanLines(plain(piece), keep)
	}
	return lines.Err()
}

var buffers = sync.Pool{New: func() any { return new([pieceBytes]byte) }}

func isBreak(c byte) bool { return c == '\n' || c == '\r' }

// wholeLines splits off as many lines as there are, or a full buffer's part of one.
func wholeLines(data []byte, atEnd bool) (advance int, lines []byte, _ error) {
	end := bytes.LastIndexByte(data, '\n') + 1
	if end == 0 && len(data) == pieceBytes {
		end = cmp.Or(bytes.LastIndexByte(data, '\r')+1, len(data))
	}
	if atEnd {
		end = len(data)
	}
	if end == 0 {
		return 0, nil, nil
	}
	return end, data[:end], nil
}

// plain takes out colours and other terminal codes, in place.
func plain(text []byte) []byte {
	const escape = 0x1b
	kept := text[:0]
	for {
		at := bytes.IndexByte(text, escape)
		if at < 0 && len(kept) == 0 {
			return text
		} else if at < 0 {
			return append(kept, text...)
		}
		end := at + 1
		if end < len(text) && text[end] == '[' {
			end = len(text) - len(bytes.TrimLeft(text[end+1:], "0123456789;:?<=> "))
			if end < len(text) && !isBreak(text[end]) {
				end++
			}
		}
		kept, text = append(kept, text[:at]...), text[end:]
	}
}

func (s *scanner) scanLines(text []byte, keep func([]byte, bool)) {
	returns := bytes.IndexByte(text, '\r') >= 0
	for len(text) > 0 {
		line := text
		if end := bytes.IndexByte(text, '\n'); end >= 0 {
			line = text[:end]
		}
		text = text[min(len(line)+1, len(text)):]
		s.place.Line++
		if !returns {
			keep(line, s.scanLine(line))
			continue
		}
		// A progress bar ends in a carriage return, and the next record follows on the same line.
		line = bytes.TrimRight(line, "\r")
		isRecord := false
		for part := range bytes.SplitSeq(line, []byte("\r")) {
			isRecord = s.scanLine(part) || isRecord
		}
		keep(line, isRecord)
	}
}

// scanLine reports whether the line is one record of NCCL's, and nothing else.
func (s *scanner) scanLine(line []byte) bool {
	rules, words := index()
	last := -1
	if len(line) < longLine {
		last = 0
	}
	if s.hits = words.find(s.hits[:0], line, last); len(s.hits) == 0 {
		return false
	}

	s.notePod(line)
	for _, h := range s.hits {
		rules[h.word].act(s, line, h.at)
	}
	s.endWarning(line)
	return last == 0 && s.hits[len(s.hits)-1].word == 0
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
