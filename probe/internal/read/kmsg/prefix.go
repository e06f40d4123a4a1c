package kmsg

import (
	"bytes"
	"strconv"
	"strings"
	"time"

	"fabricprobe/probe/internal/facts/kernlog"
)

// maxPrefix is how far into a line its time and host may reach.
const maxPrefix = 120

// entry is a line, split from what dmesg, the journal or syslog put before it.
type entry struct {
	host, text string
	at         kernlog.Moment
	// stamped is set if the line has a prefix of the kernel's, so that text is the message from its start.
	stamped bool
}

// split returns false for a line that syslog has from some other program.
func split(line string) (e entry, ok bool) {
	e.text = strings.TrimLeft(line, " \t>")
	if level, decoded := strings.CutPrefix(e.text, "kern  :"); decoded { // dmesg -x
		_, e.text, _ = strings.Cut(level, ": ")
		e.stamped = true
	}
	if uptime, text, isRecord := splitRecord(e.text); isRecord {
		return entry{text: text, at: kernlog.Moment{Uptime: uptime}, stamped: true}, true
	}
	if i := strings.Index(e.text[:min(len(e.text), maxPrefix)], " kernel: "); i >= 0 && isHeader(e.text[:i]) {
		header := e.text[:i]
		if at := strings.LastIndex(header, " kern."); at >= 0 { // the facility and level
			header = header[:at]
		}
		last := strings.LastIndexByte(header, ' ')
		e.host, e.at, e.text, e.stamped = header[last+1:], parseStamp(header[:max(last, 0)]), e.text[i+len(" kernel: "):], true
		if !isHostName(e.host) {
			e.host, e.at = "", parseStamp(header)
		}
	} else if rest, found := strings.CutPrefix(e.text, "kernel: "); found {
		e.text, e.stamped = rest, true
	} else if first, rest, _ := strings.Cut(e.text, " "); !parseClock(first).IsZero() {
		if words := strings.SplitN(rest, " ", 3); len(words) == 3 && isHostName(words[0]) && strings.HasSuffix(words[1], "]:") {
			return e, false
		}
		e.at.Clock, e.text, e.stamped = parseClock(first), rest, true // dmesg --time-format iso
	} else if len(e.text) > len(time.Stamp) && !parseClock(e.text[:len(time.Stamp)]).IsZero() {
		return e, false
	}
	e.cutBrackets()
	e.text = strings.TrimSpace(e.text)
	return e, true
}

// splitRecord reads a record of /dev/kmsg: priority,sequence,microseconds,flags;text.
func splitRecord(line string) (uptime time.Duration, text string, ok bool) {
	if line == "" || line[0] < '0' || line[0] > '9' {
		return 0, "", false
	}
	header, text, found := strings.Cut(line, ";")
	priority, header, _ := strings.Cut(header, ",")
	_, header, _ = strings.Cut(header, ",")
	stamp, _, hasFlags := strings.Cut(header, ",")
	if !found || !hasFlags || len(priority) > len("2047") {
		return 0, "", false
	}
	microseconds, err := strconv.ParseUint(stamp, 10, 52)
	return time.Duration(microseconds) * time.Microsecond, text, err == nil
}

// isHeader tells "TIME HOST" before "kernel:" from a message that holds that word.
func isHeader(text string) bool {
	_, after, bracketed := strings.Cut(text, "] ")
	return !bracketed || isHostName(after)
}

func isHostName(word string) bool {
	other := func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && !strings.ContainsRune("-_.", r)
	}
	return word != "" && !strings.ContainsFunc(word, other)
}

// cutBrackets takes off dmesg's time, with what dmesg -r, pdsh or grep put before it, and the caller's ID after it.
func (e *entry) cutBrackets() {
	before, rest, opened := strings.Cut(e.text[:min(len(e.text), maxPrefix)], "[")
	inside, _, closed := strings.Cut(rest, "]")
	if !opened || !closed || e.stamped && strings.TrimSpace(before) != "" {
		return
	}
	at := parseBracket(inside)
	// In another language, dmesg -T still shows its shape. Open MPI's time stamps are followed by "<stdout>".
	localised := len(inside) > len("Mon Jan 2 15:04:05") && strings.Count(inside, ":") == 2 && len(strings.Fields(inside)) == 5
	human := len(inside) == len("Mar 4 10:12") && inside[len("Mar 4 10")] == ':' && inside[0] > '9' // dmesg -H
	if at == (kernlog.Moment{}) && strings.Trim(inside, " 0") != "." && !localised && !human ||
		strings.HasPrefix(rest[len(inside):], "]<") {
		return
	}
	if name, isLabel := strings.CutSuffix(before, ": "); isLabel && isHostName(name) && !strings.Contains(name, ".log") && name != "dmesg" {
		e.host = name
	}
	if e.at.Uptime = at.Uptime; e.at.Clock.IsZero() {
		e.at.Clock = at.Clock
	}
	e.text, e.stamped = e.text[len(before)+len(inside)+len("[]"):], true
	if caller, text, found := strings.Cut(e.text, "]"); found && strings.HasPrefix(caller, "[") && len(caller) < len("[ T12345678") {
		e.text = text
	}
}

func parseBracket(inside string) (at kernlog.Moment) {
	inside = strings.TrimSpace(inside)
	if whole, fraction, _ := strings.Cut(inside, "."); len(fraction) == len("000000") && len(whole) < len("1000000000") {
		seconds, _ := strconv.ParseFloat(inside, 64) // the ten digits of an epoch time are UCX's
		return kernlog.Moment{Uptime: time.Duration(max(seconds, 0) * float64(time.Second))}
	}
	if len(inside) == len("Mon Jan 02 15:04:05 2006") && inside[0] > '9' {
		at.Clock = parseClock(inside)
	}
	return at
}

// parseStamp reads the time before a host's name, which grep may have put a file's name before.
func parseStamp(text string) kernlog.Moment {
	if strings.HasPrefix(text, "/") {
		_, text, _ = strings.Cut(text, ":")
	}
	if strings.HasPrefix(text, "[") {
		return parseBracket(strings.Trim(text, "[]"))
	}
	return kernlog.Moment{Clock: parseClock(text)}
}

// clockLayouts are those of syslog and the journal, of dmesg -T, and the forms of ISO 8601. Each also takes a fraction of a second.
var clockLayouts = []string{
	time.Stamp, time.ANSIC, time.RFC3339, "2006-01-02T15:04:05-0700", "Mon 2006-01-02 15:04:05 MST", time.DateTime, "2006-01-02T15:04:05",
}

// parseClock returns the zero time for any other text, such as one with a month in another language.
func parseClock(text string) time.Time {
	if len(text) < len("Jan 2 15:04:05") || strings.Count(text, ":") < 2 {
		return time.Time{}
	}
	for _, layout := range clockLayouts {
		// Only the ISO forms start with a digit. A failed try is slow, since it makes an error.
		if (layout[0] <= '9') != (text[0] <= '9') || layout == time.Stamp && text[len("Jan ")] > '9' {
			continue
		}
		if clock, err := time.Parse(layout, text); err == nil {
			return clock
		}
	}
	return time.Time{}
}

// nextStamp finds where a line that lost its breaks goes on with another of dmesg's, or returns -1.
func nextStamp(line []byte) int {
	const shortest = len("[1.000000] x")
	for at := shortest; at < len(line); at++ {
		i := bytes.Index(line[at:], []byte(" ["))
		if i < 0 {
			break
		}
		at += i + 1
		inside, _, closed := bytes.Cut(line[at+1:min(len(line), at+len("[Mon Jan 02 15:04:05 2006]"))], []byte("]"))
		afterPrefix := bytes.HasSuffix(line[:at], []byte(": ")) && !bytes.Contains(line[:min(at, maxPrefix)], []byte("] "))
		if closed && len(inside) >= len("1.000000") && !afterPrefix && parseBracket(string(inside)) != (kernlog.Moment{}) {
			return at
		}
	}
	return -1
}
