// Package kmsg finds the events that bear on a job in a kernel log: the running kernel's, or one that dmesg, the
// journal or syslog printed. It takes a line at a time, and its memory does not grow with the log.
package kmsg

import (
	"bufio"
	"errors"
	"io"
	"strings"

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
	// ending is that of every event under the heading that was seen last.
	ending kernlog.Ending
}

// Line takes a line and its number, and reports whether it was the kernel's.
func (p *Parser) Line(line []byte, number int) (recognised bool) {
	for len(line) > 0 {
		end := nextStamp(line)
		if end < 0 {
			end = len(line)
		}
		recognised = p.take(string(line[:end]), number) || recognised
		line = line[end:]
	}
	return recognised
}

func (p *Parser) take(line string, number int) bool {
	e, ok := split(line)
	if !ok {
		return false
	}
	if !e.stamped {
		if p.heading(e.text) {
			return true
		}
		if e.text = findMessage(e.text); e.text == "" {
			return false
		}
	}
	e.at.Source, e.at.Line = p.Source, number
	if h := p.host(e.host); h != nil {
		h.take(e, p.ending)
	}
	return true
}

// heading follows the journal's marks between boots, and the headings under which nvidia-bug-report.sh repeats its logs.
func (p *Parser) heading(line string) bool {
	switch {
	case strings.HasPrefix(line, "-- Boot ") || strings.HasPrefix(line, "-- Reboot --"):
		if p.current != nil {
			p.current.reboot()
		}
		return true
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

// Nodes returns a node for each host whose lines were seen, with its name if they gave one, and nothing but its log.
func (p *Parser) Nodes() (nodes []*facts.Node) {
	for _, h := range p.order {
		nodes = append(nodes, &facts.Node{Name: h.name, KernelLog: h.finish()})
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
	return eachLine(text, func(line []byte, number int) { p.Line(line, number) })
}

func eachLine(text io.Reader, take func(line []byte, number int)) error {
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
