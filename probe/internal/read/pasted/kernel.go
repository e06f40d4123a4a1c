package pasted

import (
	"bytes"
	"math"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/kmsg"
)

// Sieve takes a kernel log's lines out of a text as that goes by, so that the log may be of any length.
type Sieve struct {
	parser kmsg.Parser
	lines  int
	// Up to line awakeUntil, every line is looked at. Further on in a text that is no kernel log, few are.
	awakeUntil int
}

const (
	awakeAtFirst, awakeAfterMatch = 20_000, 1000
	sampleEvery                   = 256
)

// NewSieve starts a text.
func NewSieve(name string) *Sieve {
	return &Sieve{parser: kmsg.Parser{Source: name}, awakeUntil: awakeAtFirst}
}

// Skip counts a line that is known to be another program's.
func (s *Sieve) Skip() { s.lines++ }

// Take says how sure it is that the next line is the kernel's.
func (s *Sieve) Take(line []byte) kmsg.Kind {
	s.lines++
	has := func(mark string) bool { return bytes.Contains(line, []byte(mark)) }
	if s.lines > s.awakeUntil && s.lines%sampleEvery != 0 && !has("Xid (") && !has("Killed process ") {
		return kmsg.Other
	}
	if has("\x1b") || has("\u00a0") || has("&") {
		line = []byte(Tidy(string(line)))
	}
	kind := s.parser.Line(line, s.lines)
	switch {
	case kind != kmsg.Other:
		s.awakeUntil = max(s.awakeUntil, s.lines+awakeAfterMatch)
	case has("Start of NVIDIA bug report"):
		s.awakeUntil = math.MaxInt
	case has("@"):
		if host := prompt.First(string(line))[1]; host != "" {
			s.parser.TakenOn(host)
		}
	}
	return kind
}

// Sheets returns the log of each host.
func (s *Sieve) Sheets() []Sheet {
	return lists.Map(s.parser.Nodes(), func(node *facts.Node) Sheet {
		source := facts.Source{Name: s.parser.Source, Format: "kernel log"}
		node.Origin = facts.Pasted
		return Sheet{source, "dmesg", node.From(source, facts.PartKernelLog)}
	})
}

// StartsWithKernelLog reports whether most of the first lines of a file are the kernel's.
func StartsWithKernelLog(head []byte) bool {
	var parser kmsg.Parser
	lines, kernels := 0, 0
	for line := range bytes.Lines(head) {
		if lines++; parser.Line(line, lines) != kmsg.Other {
			kernels++
		}
	}
	return 2*kernels > lines && len(parser.Nodes()) > 0 && bytes.IndexByte(head, 0) < 0
}
