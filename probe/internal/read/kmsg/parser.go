// Package kmsg finds the events that bear on a job in a kernel log: the running kernel's, or one that dmesg, the
// journal or syslog printed. It takes a line at a time, and its memory does not grow with the log.
package kmsg

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"cmp"

	"bytes"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
)

const (
	// maxHosts bounds the nodes of a log that a syslog server or pdsh has gathered.
	maxHosts = 1024
	// maxLine is what is looked at of one line. The kernel's own have 1 KiB at most.
	maxLine = 64 << 10
)

// Parser reads one text. The zero value is ready.
type Parser struct {
	// Source names the text, for evidence.
	Source string

	hosts   map[string]*host
	order   []*host
	current *host
	// named is the host of the lines that name none, where the text around them says. With one set, all lines are of one host.
	named string
	one   bool
	// ending is that of every event under the heading that was seen last.
	ending kernlog.Ending
}

// Kind is what a line turned out to be.
type Kind int

// Stamped is a line with a prefix like the kernel's, which other programs may write too.
const (
	Other Kind = iota
	Stamped
	Message
)

// Line takes a line and its number.
func (p *Parser) Line(line []byte, number int) (kind Kind) {
	if p.repeats(line, number) {
		return Message
	}
	for len(line) > 0 {
		end := nextStamp(line)
		if end < 0 {
			end = len(line)
		}
		kind, line = max(kind, p.take(string(line[:end]), number)), line[end:]
	}
	return kind
}

// repeats counts a line of dmesg's whose Xid has been seen word for word. A flood of those then makes no garbage.
func (p *Parser) repeats(line []byte, number int) bool {
	stamp, message, found := bytes.Cut(line, []byte("] "))
	h := p.current
	if !found || h == nil || h.name != p.named || !bytes.HasPrefix(stamp, []byte("[")) {
		return false
	}
	event := h.seen[string(bytes.TrimSpace(message))]
	if event == nil || len(stamp) > len("[Mon Jan 02 15:04:05 2006") {
		return false
	}
	h.at = parseBracket(string(stamp[1:]))
	h.at.Source, h.at.Line = p.Source, number
	event.Count, event.Last = event.Count+1, h.at
	return true
}

// TakenOn names the host of the lines that follow, as a shell's prompt does.
func (p *Parser) TakenOn(host string) { p.named = host }

func (p *Parser) take(line string, number int) Kind {
	e, ok := split(line)
	if !ok || !e.stamped && p.heading(e.text) {
		return Other
	}
	if !e.stamped {
		if e.text = findMessage(e.text); e.text == "" {
			return Other
		}
	}
	e.at.Source, e.at.Line = p.Source, number
	h := p.host(cmp.Or(e.host, p.named))
	switch {
	case h == nil:
		return Other
	case h.take(e, p.ending):
		return Message
	case e.stamped:
		h.stamped++
		return Stamped
	}
	return Other
}

// heading follows the journal's marks between boots, and the headings under which nvidia-bug-report.sh repeats its logs.
func (p *Parser) heading(line string) bool {
	switch {
	case strings.HasPrefix(line, "-- Boot ") || strings.HasPrefix(line, "-- Reboot --"):
		if p.current != nil {
			p.current.reboot()
		}
		return true
	case strings.HasPrefix(line, "Start of NVIDIA bug report"):
		p.one = true // Its older logs may know the machine by another name.
	case line == "dmesg:" || line == "journalctl -b -0:":
		p.ending = ""
	case strings.HasPrefix(line, "journalctl -b -") && strings.HasSuffix(line, ":"):
		p.ending = kernlog.Rebooted
	case strings.HasPrefix(line, "/var/log/") && strings.HasSuffix(line, ":") && !strings.Contains(line, " "):
		p.ending = kernlog.OlderLog
	default:
		return false
	}
	for _, h := range p.order {
		h.endSection()
	}
	return true
}

// host returns the node of that name. A line that names none is of the same node as the line before it.
func (p *Parser) host(name string) *host {
	name, _, _ = strings.Cut(name, ".")
	switch {
	case p.current != nil && p.one:
		if name != "" && name != p.current.name && (p.current.name == "" || p.ending == "") {
			p.current.name = strings.Clone(name)
		}
	case p.current != nil && (name == "" || name == p.current.name):
	case p.hosts[name] != nil:
		p.current = p.hosts[name]
	case len(p.order) == maxHosts:
		return nil
	default:
		if p.current == nil || p.current.name != "" {
			p.current = &host{}
			p.order = append(p.order, p.current)
		}
		if p.hosts == nil {
			p.hosts = map[string]*host{}
		}
		if p.current.name = strings.Clone(name); name != "" {
			p.hosts[p.current.name] = p.current
		}
	}
	return p.current
}

// Nodes returns a node for each host that has a known message or several stamped lines, with its name and nothing but its log.
func (p *Parser) Nodes() (nodes []*facts.Node) {
	for _, h := range p.order {
		const fewestLines = 3
		if h.messages > 0 || h.stamped >= fewestLines {
			nodes = append(nodes, &facts.Node{Name: h.name, KernelLog: h.finish()})
		}
	}
	return nodes
}

// Log returns the log of a text that is known to be of one node.
func (p *Parser) Log() kernlog.Log {
	if nodes := p.Nodes(); len(nodes) > 0 {
		return facts.Merge(nodes[0], nodes[1:]...).KernelLog
	}
	return kernlog.Log{Read: true}
}

// Scan takes every line of a text.
func (p *Parser) Scan(text io.Reader) error {
	return EachLine(text, func(line []byte, number int) { p.Line(line, number) })
}

// EachLine gives each line of a text to take, cut to 64 KiB.
func EachLine(text io.Reader, take func(line []byte, number int)) error {
	lines := bufio.NewReaderSize(text, maxLine)
	for number, continued := 1, false; ; {
		line, more, err := lines.ReadLine()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if !continued {
			take(line, number)
		}
		if continued = more; !more {
			number++
		}
	}
}
