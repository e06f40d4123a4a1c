package logs

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"syscall"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

// compiled is a shape that is ready for use.
type compiled struct {
	shape
	library string
	follows pattern.Pattern
}

func shapeRules() []rule {
	var all []compiled
	for _, l := range libraries {
		for _, s := range l.shapes {
			all = append(all, compiled{s, l.name, pattern.New("^(?:" + s.rest + ")")})
		}
	}
	return lists.Map(lists.GroupBy(all, func(c compiled) string { return c.keyword }), func(same []compiled) rule {
		return rule{same[0].keyword, func(s *scanner, line []byte, at int) { s.tryShapes(same, line, at) }}
	})
}

// countKey is a process and a keyword or kind.
type countKey struct {
	who  joblog.Who
	what string
}

// enough counts one more line of a process, and reports whether as many have been read as are of use.
func (s *scanner) enough(who joblog.Who, what string, most int) bool {
	if who.Rank == joblog.NoRank && who.PID == 0 {
		most = launchersEvents
	}
	key := countKey{who, what}
	if s.counts[key] >= most || len(s.Events) >= maxEvents || len(s.counts) >= 4*maxEvents {
		return true
	}
	s.counts[key]++
	return false
}

func (s *scanner) tryShapes(shapes []compiled, line []byte, at int) {
	by, keyword := speakerAt(line, at), shapes[0].keyword
	if s.counts[countKey{by.Who, keyword}] >= eventsEach && (by.Rank != joblog.NoRank || by.PID != 0) {
		s.warned = 0
		return
	}
	rest := after(line, at+len(keyword))
	for _, c := range shapes {
		groups := c.follows().FindSubmatch(rest)
		// NCCL tells of each attempt that it is about to repeat.
		if groups == nil || c.kind == joblog.NoConnection && bytes.Contains(rest, []byte("retrying")) ||
			c.kind == joblog.SmallShm && !smallSize().Match(line[max(0, at-60):at]) {
			continue
		}
		if s.warned = 0; !s.enough(by.Who, keyword, eventsEach) {
			e := s.newEvent(c.kind, c.library, by, line, at)
			for i, name := range c.follows().SubexpNames() {
				fill(e, name, string(groups[i]))
			}
			s.refine(e, string(line[max(0, at-80):at]), keyword+string(rest))
		}
		return
	}
}

// newEvent records an event whose text is the message that holds a position.
func (s *scanner) newEvent(kind joblog.Kind, library string, by speaker, line []byte, at int) *joblog.Event {
	const lead, longest = 60, 240
	start := at
	if mark := bytes.LastIndex(line[max(0, at-lead):at], []byte(warnMark)); mark >= 0 {
		start = max(0, at-lead) + mark + len(warnMark)
	} else if at-by.message <= lead {
		start = min(by.message, at)
	} else {
		start -= len(line[:at]) - 1 - bytes.LastIndexAny(line[:at], " ]")
	}
	text := bytes.TrimSpace(after(line, max(start, at-lead)))
	e := &joblog.Event{
		Kind: kind, Who: by.Who, Place: s.place, Clock: by.clock, Day: by.day, Library: library,
		Text: strings.ToValidUTF8(string(text[:min(len(text), longest)]), ""),
	}
	s.Events, s.origins[e] = append(s.Events, e), origin{s.hear(by), at}
	s.note(library)
	return e
}

var signals = map[string]int{
	"Illegal": 4, "SIGILL": 4, "Aborted": 6, "SIGABRT": 6, "Bus": 7, "SIGBUS": 7, "Floating": 8, "SIGFPE": 8,
	"Killed": 9, "SIGKILL": 9, "Segmentation": 11, "SIGSEGV": 11, "Terminated": 15, "SIGTERM": 15,
}

func fill(e *joblog.Event, field, value string) {
	switch {
	case value == "":
	case field == "peer":
		// The port follows in angle brackets, which HTML and JSON escape.
		e.Peer = shortHost(strings.TrimPrefix(value[:strings.IndexAny(value+"&", `&\`)], "::ffff:"))
	case field == "device":
		e.Device = value
	case field == "detail":
		e.Detail = strings.TrimSpace(value)
	case field == "number":
		e.Number = number(value)
	case field == "signal":
		e.Number = signals[value]
	case field == "host":
		e.Host = shortHost(value)
	case field == "rank":
		e.Rank = number(value)
	case field == "pid":
		e.PID = number(value)
	case field == "task":
		e.Detail = value
	}
}

var (
	smallSize    = pattern.New(`(?:shm|tmpfs)\s+(?:\d{1,3}M|65536)\s`)
	request      = pattern.New(`(?:req_type=|\()(Send|Recv)\b`)
	deviceBefore = pattern.New(`([a-z][\w.-]*):\d+ (?:Got )?$`)
	deviceAfter  = pattern.New(`\bhca ([\w.-]+)|\bon ((?:mlx|rxe|roce|ib|bnxt|irdma)[\w.-]*)`)
	gids         = pattern.New(`(?:[lL]ocal ?G(?:id|ID):? |remote ?G(?:ids?|ID):? ?)([0-9a-f]*:[0-9a-f:.]+)`)
)

// impliedStatus is for messages that give a completion status in words.
var impliedStatus = map[string]int{"Local protection ": joblog.LocalProtection, "Remote access ": 10,
	"Work Request Flushed": joblog.Flushed}

// refine adds what stands around the shape, and settles the kinds that depend on it.
func (s *scanner) refine(e *joblog.Event, before, message string) {
	switch e.Kind {
	case joblog.BadCompletion, joblog.QPRefused:
		for words, status := range impliedStatus {
			if strings.HasPrefix(message, words) {
				e.Number = status
			}
		}
		if e.Kind == joblog.QPRefused && e.Number != 0 {
			e.Detail, e.Number = syscall.Errno(e.Number).Error(), 0
		}
		if e.Kind == joblog.BadCompletion {
			e.Number = cmp.Or(e.Number, joblog.RetriesExceeded)
		}
		device := deviceAfter.First(message)
		e.Device, e.Request = cmp.Or(e.Device, device[1], device[2]), request.First(message)[1]
		e.GIDs = lists.Map(gids.All(message), func(m pattern.Match) string { return strings.Clone(m.Groups[1]) })
	case joblog.PortWentDown, joblog.DeviceFatal:
		e.Device = deviceBefore.First(before)[1]
	case joblog.CUDAFailed:
		e.Kind = kindOfCUDAFailure(e.Detail, before)
		e.Device = sourceFile.First(before)[1]
	case joblog.Exited:
		if e.PID != 0 && s.failed != joblog.Nobody {
			e.Host, e.Rank, s.failed = s.failed.Host, s.failed.Rank, joblog.Nobody
		}
		if e.Number < 0 {
			e.Kind, e.Number = joblog.Signalled, -e.Number
		}
	case joblog.Signalled:
		word, _, _ := strings.Cut(strings.TrimSpace(message), " ")
		e.Number = cmp.Or(e.Number, signals[word])
		if e.Library == "MPI" && s.terminated != joblog.Nobody {
			e.Who, s.terminated = s.terminated, joblog.Nobody
		}
	case joblog.Lagging: // The writer names another.
		e.Host, e.PID = "", 0
	case joblog.TimeLimit, joblog.Cancelled:
		var stamp speaker
		stamp.readClock(message)
		e.Clock, s.requeued = cmp.Or(stamp.clock, e.Clock), e.Detail != ""
	}
	if e.Kind == joblog.OutOfGPUMemory {
		s.watchAfter(e)
	}
}

const mappedGID = " dgid=::ffff:"

var farGID = pattern.New(mappedGID + `([\d.]+)`)

// farEnd reads the line in which UCX describes the connection that has just failed.
func (s *scanner) farEnd(line []byte, at int) {
	const interleaved = 64
	by := speakerAt(line, at)
	for _, e := range slices.Backward(s.Events[max(0, len(s.Events)-interleaved):]) {
		if e.Kind == joblog.BadCompletion && e.Who == by.Who && e.Source == s.place.Source {
			e.Peer = cmp.Or(e.Peer, strings.Clone(farGID.First(string(after(line, at)))[1]))
			return
		}
	}
}

var sourceFile = pattern.New(`(\w+\.(?:cc|h|cu)):\d+ `)

func kindOfCUDAFailure(detail, before string) joblog.Kind {
	switch {
	case strings.Contains(detail, "out of memory"):
		return joblog.OutOfGPUMemory
	case strings.Contains(detail, "peer access") || strings.Contains(detail, "peer mapping"):
		return joblog.NoPeerAccess
	case strings.Contains(detail, "invalid device ordinal"):
		return joblog.NoSuchGPU
	case strings.Contains(before, "nvls.cc"):
		return joblog.NoMulticast
	}
	return joblog.CUDAFailed
}

// harmless finds the warnings that healthy jobs give.
var harmless = pattern.New(`Could not find a path|async (error )?event|closed by localRank|/Plugin|NET/OFI|Failed to open lib|` +
	`NUMA auto|Missing "|iommu=pt|deprecated|Failed to execute operation|Error encountered progressing|\[Service thread\]|\[Proxy Service`)

func (s *scanner) warning(line []byte, at int) {
	s.endWarning(line)
	s.processAt(line, at)
	s.warned = at + len(warnMark)
}

// endWarning records a warning that had no shape.
func (s *scanner) endWarning(line []byte) {
	at := s.warned
	if s.warned = 0; at == 0 {
		return
	}
	if by := speakerAt(line, at); !s.enough(by.Who, warnMark, eventsEach) && !harmless().Match(after(line, at)) {
		s.newEvent(joblog.Warning, "NCCL", by, line, at)
	}
}
