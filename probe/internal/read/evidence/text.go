package evidence

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"

	"fabricprobe/probe/internal/read/kmsg"
	"fabricprobe/probe/internal/read/pasted"
)

// Tables and pasted output are looked for in the start of every text, and further on in one whose start shows such a thing.
const alwaysKept, mostKept = 2 << 20, 64 << 20

// A line longer than the kernel's own has lost its breaks, and may hold more than its messages.
const longestMessage = 1024

// longDocuments marks the texts that may go on for long: bug reports, listings, RAS replies and benchmarks.
var longDocuments = []string{"NVIDIA bug report", "LnkCap:", "NVSMI LOG", `"nccl_version"`, "Communicators...", "# nThread"}

// excerpt is the part of a text that is kept, with the lines at their numbers.
type excerpt struct {
	text []byte
	// gap counts the lines that were left out since the last that was kept.
	gap int
	// limit is 0 until the start has been seen.
	limit int
	cut   bool
}

func (e *excerpt) keep(line []byte, isRecord bool) {
	if e.limit == 0 && len(e.text)+e.gap >= alwaysKept {
		e.limit = alwaysKept
		if slices.ContainsFunc(longDocuments, func(mark string) bool { return bytes.Contains(e.text, []byte(mark)) }) {
			e.limit = mostKept
		}
	}
	switch {
	case e.limit > 0 && len(e.text)+e.gap >= e.limit:
		e.cut = e.limit == mostKept
	case isRecord:
		e.gap++
	default:
		for ; e.gap > 0; e.gap-- {
			e.text = append(e.text, '\n')
		}
		e.text = append(append(e.text, line...), '\n')
	}
}

func (g *gatherer) readText(name string, text io.Reader) error {
	var kept excerpt
	sieve := pasted.NewSieve(name)
	err := g.Scan(name, text, func(line []byte, isRecord bool) {
		if isRecord {
			sieve.Skip()
		}
		kept.keep(line, isRecord || sieve.Take(line) == kmsg.Message && len(line) < longestMessage)
	})
	if kept.cut {
		g.Unread = append(g.Unread, fmt.Sprintf("%s: tables are read only from its first %d MiB", name, mostKept>>20))
	}
	tidy := pasted.Tidy(string(kept.text))
	g.ReadTables(name, tidy)
	sheets, unread := pasted.Read(name, tidy)
	sheets = append(sheets, sieve.Sheets()...)
	for _, sheet := range sheets {
		g.Note(name, sheet.Format)
	}
	g.sheets = append(g.sheets, sheets...)
	return cmp.Or(err, unread)
}
