// Package document describes what a report shows, once for both text and HTML: its sections, and their tables,
// sentences and commands. It holds plain text and tones. Only the printers make colours and markup.
package document

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// Medium is where a document is shown. A page has room for rows, columns and drawings that a terminal leaves out.
type Medium int

// The media.
const (
	Terminal Medium = iota + 1
	Page
)

// Section is a heading, which may be empty, and what follows it.
type Section struct {
	// Topic gathers neighbouring sections under one entry of a page's menu.
	Topic   string
	Heading Cell
	// Folded hides the blocks behind the heading, on a page.
	Folded bool
	Blocks []Block
}

// Block has one of its fields set. With none, it is an empty line.
type Block struct {
	Paragraph Cell
	Table     *Table
	Code      *Code
	Tree      *Topology
	// A terminal alone gets a CPUMap or a Fix, and a page alone Charts and a Legend of colours.
	CPUMap *CPUMap
	Fix    []string
	Charts []Chart
	Legend []Cell
}

// Code is lines to paste, under a comment. They are never wrapped.
type Code struct {
	Comment string
	Lines   []Cell
}

// builder collects the sections for one medium.
type builder struct {
	medium   Medium
	sections []Section
}

// Describe returns all that follows a report's findings.
func Describe(report *probe.Report, medium Medium) []Section {
	b := &builder{medium: medium}
	for _, describe := range []func(*probe.Report){
		b.why, b.binding, b.env, b.fleet, b.gpuTests, b.node, b.comparison, b.pair, b.topology, b.traffic,
		b.unchecked, b.ignored, b.notes,
		// What is to be pasted comes last, where a terminal leaves it in view.
		b.workingSettings, b.badNodes,
	} {
		describe(report)
	}
	return b.sections
}

func (b *builder) onPage() bool { return b.medium == Page }

// section starts a section. The result is valid until the next one starts.
func (b *builder) section(topic, title string) *Section {
	b.sections = append(b.sections, Section{Topic: topic, Heading: toned(Strong, title)})
	return &b.sections[len(b.sections)-1]
}

func (b *builder) add(block Block) {
	last := &b.sections[len(b.sections)-1]
	last.Blocks = append(last.Blocks, block)
}

func (b *builder) emptyLine() { b.add(Block{}) }

func (b *builder) paragraph(tone Tone, text string) { b.add(Block{Paragraph: toned(tone, text)}) }

func (b *builder) code(comment string, tone Tone, lines ...string) {
	b.add(Block{Code: &Code{Comment: comment, Lines: lists.Map(lines, func(line string) Cell { return toned(tone, line) })}})
}

func (b *builder) legend(entries ...Cell) {
	if b.onPage() {
		b.add(Block{Legend: entries})
	}
}

// limited returns the first items for a terminal, and all of them for a page.
func limited[T any](b *builder, items []T, limit int) (shown []T, more int) {
	if b.onPage() || len(items) <= limit {
		return items, 0
	}
	return items[:limit], len(items) - limit
}

// sayMore accounts for what limited left out.
func (b *builder) sayMore(more int, noun string) {
	if more > 0 {
		b.paragraph(Plain, "and "+prose.Count(more, noun)+", which --json lists")
	}
}

// List joins the first items of what may be thousands of hosts.
func (m Medium) List(items []string) string {
	limit := 16
	if m == Page {
		limit = 64
	}
	if len(items) <= limit {
		return strings.Join(items, ", ")
	}
	return strings.Join(items[:limit], ", ") + " and " + prose.Count(len(items)-limit, "other")
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }
