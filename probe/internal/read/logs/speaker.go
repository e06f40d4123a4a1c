package logs

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"time"

	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

// speaker is what the prefixes of a line say of its writer.
type speaker struct {
	joblog.Who
	// label is the launcher's name for the stream, such as srun's task number. A task may be a whole node's torchrun.
	label string
	// group is PyTorch's process group. global is set once the rank is known to count over the whole job.
	group  string
	global bool
	// inSubgroup is set if it has another rank in that group than in the job.
	inSubgroup bool
	// address is what the launcher calls a host that has since given its name.
	address string
	clock   *time.Duration
	day     int
	// message is where the text after the prefixes starts.
	message int
}

// nearby bounds the search for the prefix of a record that does not start its line.
const nearby = 400

// speakerAt reads the prefixes of the line, and then those of the record that holds a position.
// They differ where a progress bar, or a page that lost its line breaks, has put several records on one line.
func speakerAt(line []byte, at int) speaker {
	s := speaker{Who: joblog.Nobody}
	s.readPrefixes(line, 0, at)
	if s.message == at {
		return s
	}
	from := max(s.message, at-nearby)
	before := line[from:at]
	nccl := max(bytes.LastIndex(before, []byte(infoMark)), bytes.LastIndex(before, []byte(warnMark)))
	torch, bracket := bytes.LastIndex(before, []byte("[rank")), startOfBrackets(before)
	if at-s.message > nearby && s.label == "" { // too far from the start for that to be its own
		s = speaker{Who: joblog.Nobody, message: s.message}
	}
	switch {
	case nccl >= 0 && nccl > torch:
		s.readNCCLPrefix(line, from+nccl)
	case torch >= 0:
		s.readPrefixes(line, from+torch, at)
	case bracket >= 0:
		s.readPrefixes(line, from+bracket, at)
	}
	return s
}

// startOfBrackets finds the last run of bracketed words, such as UCX's time and process.
func startOfBrackets(text []byte) int {
	start := bytes.LastIndexByte(text, '[')
	for start > 0 && bytes.HasSuffix(bytes.TrimRight(text[:start], " :"), []byte("]")) {
		earlier := bytes.LastIndexByte(text[:start], '[')
		if earlier < 0 {
			break
		}
		start = earlier
	}
	return start
}

// readPrefixes takes one prefix after the other, up to a limit.
func (s *speaker) readPrefixes(line []byte, i, limit int) {
	const most = 12
	for range most {
		for i < limit && (line[i] == ' ' || line[i] == '\t' || line[i] == '>' || line[i] == ':' || line[i] == '|') {
			i++
		}
		s.message = i
		length := s.readPrefix(line[i:min(limit, i+nearby)])
		if length == 0 {
			return
		}
		i += length
	}
}

// readPrefix returns the length of the prefix that the text starts with, or 0.
func (s *speaker) readPrefix(text []byte) int {
	if len(text) == 0 {
		return 0
	}
	if closer := strings.IndexByte("[(<", text[0]); closer >= 0 {
		end := bytes.IndexByte(text, "])>"[closer])
		if end > 0 {
			s.readBrackets(string(text[1:end]), bytes.HasPrefix(text[end+1:], []byte("<std")))
		}
		return end + 1
	}
	if length := s.readSyslogPrefix(text); length > 0 {
		return length
	}
	word, _, _ := bytes.Cut(text, []byte(" "))
	name, labels := bytes.CutSuffix(word, []byte(":"))
	switch {
	case len(word) == len(text):
		return 0
	case string(word) == "ERROR" || bytes.HasSuffix(word, []byte("]")) && sourceName.In(string(word[:max(bytes.IndexByte(word, ':'), 0)])):
	case labels && isNumber(string(name)):
		s.label += " " + string(name)
	case labels && programName.In(string(name)):
		s.Host = cmp.Or(shortHost(programName.First(string(name))[1]), s.Host)
	case labels && isHostName(string(name)) && bytes.ContainsAny(name, "0123456789-"):
		s.Host, s.label = shortHost(string(name)), s.label+" "+string(name)
	case bytes.HasPrefix(text, []byte("stdout ")) || bytes.HasPrefix(text, []byte("stderr ")): // a container runtime's file
		return min(len("stdout F"), len(text))
	case s.readDate(string(word)) && !bytes.Contains(word, []byte(":")):
	case !s.readClock(string(word)) && !isNumber(strings.ReplaceAll(strings.TrimLeft(string(word), "PEWI"), "-", "")):
		return 0
	}
	return len(word)
}

// programName finds those that start their messages as pdsh starts a host's. Slurm's daemons may add their node's name.
var programName = pattern.New(`^(?:slurm(?:step)?d-([\w.-]+)|python[\d.]+|nvidia-(?:smi|container-cli))$`)

var syslogPrefix = pattern.New(`^([A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d)\S* ([\w.-]+) [\w./-]+\[(\d+)\]: `)

// readSyslogPrefix takes the journal's "Mar 01 10:20:30 n1 python[41]: ".
func (s *speaker) readSyslogPrefix(text []byte) int {
	if len(text) < len(time.Stamp) || text[len("Mar 01 10")] != ':' {
		return 0
	}
	found := syslogPrefix.First(string(text))
	if stamp, err := time.Parse(time.Stamp, found[1]); err == nil {
		s.readClock(found[1])
		s.Host, s.label, s.day = shortHost(found[2]), s.label+" "+found[2]+" "+found[3], joblog.DayOf(stamp)
	}
	return len(found[0])
}

func (s *speaker) readBrackets(text string, mpiTag bool) {
	first, rest, _ := strings.Cut(text, ":")
	pid, _, _ := strings.Cut(rest, ":")
	_, hydra, _ := strings.Cut(text, "@")
	switch _, inGroup, _ := strings.Cut(text, "Rank "); {
	case strings.HasPrefix(text, "rank") && isNumber(text[len("rank"):]):
		s.Rank, s.global = number(text[len("rank"):]), true
	case mpiTag || isNumber(text):
		s.label += " " + text
		if !s.global {
			s.Rank = number(text[strings.LastIndexByte(text, ',')+1:])
		}
	case isNumber(inGroup):
		if s.group = groupName.First(text)[1]; !s.global {
			s.Rank = number(inGroup)
		}
		s.inSubgroup = s.Rank != number(inGroup)
	case strings.HasPrefix(text, "pod/"):
		s.Host, _, _ = strings.Cut(text[len("pod/"):], "/")
		s.label += " " + s.Host
	case strings.Contains(text, "pid="): // Ray's
		found := rayProcess.First(text)
		s.PID, s.Host, s.label = number(found[1]), cmp.Or(found[2], s.Host), s.label+" "+found[0]
	case sourceName.In(first):
	case isHostName(hydra): // such as [proxy:0:1@n2]
		s.Host = shortHost(hydra)
	case isHostName(first) && isNumber(strings.TrimSpace(pid)):
		s.Host, s.PID = shortHost(first), number(strings.TrimSpace(pid))
	case strings.HasPrefix(text, "default"): // torchrun's local rank
		s.label += " " + text
	default:
		s.readDate(text)
		s.readClock(text)
	}
}

var (
	// sourceName is a file that a logger names, with its line, just as others name a host and a pid.
	sourceName = pattern.New(`\.(py|cc?|cpp|cu|h|hpp|go|rs)$`)
	groupName  = pattern.New(`PG (?:ID \d+ PG GUID )?([^ (]+)`)
	rayProcess = pattern.New(`pid=(\d+)(?:, ip=([\d.]+))?`)
)

// readNCCLPrefix goes back from NCCL's mark: [time] host:pid:tid [device] file:line (function).
func (s *speaker) readNCCLPrefix(line []byte, mark int) {
	start, end := processBefore(line, mark)
	if start == end {
		return
	}
	host, pid, _ := bytes.Cut(line[start:end], []byte(":"))
	if !s.global && s.label == "" {
		s.Rank = joblog.NoRank
	}
	// A pod on the host's network logs the node's name, and is known to its user by its own.
	if s.PID = number(string(pid)); !strings.Contains(string(line[:min(start, len("[pod/"))]), "[pod/") {
		if start-s.message < len("[2025-03-01 18:10:50.000000] ") && joblog.IsAddress(s.Host) {
			s.address = s.Host
		}
		s.Host = shortHost(string(host))
	}
	if stamp := bytes.TrimRight(line[max(0, start-len("18:10:50.000000] ")):start], " "); bytes.HasSuffix(stamp, []byte("]")) {
		s.readClock(string(stamp))
	}
}

// processBefore returns the bounds of "host:pid" in the NCCL prefix that ends at mark. They are equal if there is none.
func processBefore(line []byte, mark int) (start, end int) {
	const longest = 200
	from := max(0, mark-longest)
	device := bytes.LastIndexByte(line[from:mark], '[')
	if device < 1 {
		return 0, 0
	}
	end = from + bytes.LastIndexByte(line[from:from+device], ':')
	if end <= from {
		return 0, 0
	}
	colon := from + bytes.LastIndexByte(line[from:end], ':')
	if colon <= from || end-colon > 10 {
		return 0, 0
	}
	start = colon
	for start > from && isHostByte(line[start-1]) {
		start--
	}
	if start == colon {
		return 0, 0
	}
	return start, end
}

// readDate takes the date that a text starts with: ISO's, or the E0301 or E301 of PyTorch's loggers.
func (s *speaker) readDate(text string) bool {
	word, _, _ := strings.Cut(text, " ")
	layout := time.DateOnly
	switch {
	case len(word) >= len("E301") && strings.ContainsAny(word[:1], "EWIF") && isNumber(word[1:]):
		layout, word = "0102", ("0" + word[1:])[len(word)-len("0301"):]
	case len(word) < len(layout) || word[len("2025")] != '-':
		return false
	}
	date, err := time.Parse(layout, word[:len(layout)])
	if err == nil {
		s.day = joblog.DayOf(date)
	}
	return err == nil
}

// readClock takes a time of day from a time stamp, or from seconds since 1970 as UTC.
func (s *speaker) readClock(text string) bool {
	const day = 24 * 60 * 60
	if seconds, _, _ := strings.Cut(text, "."); len(seconds) == 10 && isNumber(seconds) && seconds != text {
		s.clock, s.day = new(time.Duration(number(seconds)%day)*time.Second), joblog.DayOf(time.Unix(int64(number(seconds)), 0).UTC())
		return true
	}
	colon := strings.IndexByte(text, ':')
	if colon < 2 || len(text) < colon+6 {
		return false
	}
	clock, err := time.Parse(time.TimeOnly, text[colon-2:colon+6])
	if err == nil {
		s.clock = new(clock.Sub(clock.Truncate(day * time.Second)))
	}
	return err == nil
}

func isHostByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}

func isHostName(text string) bool {
	for i := range len(text) {
		if !isHostByte(text[i]) {
			return false
		}
	}
	return text != "" && text[0] != '-' && !isNumber(text) && !strings.Contains(text, " ") && !strings.HasSuffix(text, "Error")
}

// shortHost cuts a name at its first dot, as NCCL does. An address stays whole, and one that was blanked out is no name at all.
func shortHost(name string) string {
	short, _, dotted := strings.Cut(name, ".")
	switch {
	case !dotted || joblog.IsAddress(name):
		return name
	case strings.Trim(short, "0123456789xX*") == "":
		return ""
	}
	return short
}

func isNumber(text string) bool {
	return text != "" && len(text) <= 18 && strings.Trim(text, "0123456789") == ""
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
