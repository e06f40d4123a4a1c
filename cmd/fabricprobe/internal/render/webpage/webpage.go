// Package webpage prints a report as one HTML page, which runs no script and fetches nothing.
//
// Each part of a report is turned into blocks of plain text and numbers. Only the template makes
// markup, so html/template escapes all that comes from a report.
package webpage

import (
	"bufio"
	"embed"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"

	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

//go:embed page.html style.css
var files embed.FS

// The template is parsed on first use, since every worker process would pay for it at start-up.
var parsed = sync.OnceValues(func() (*template.Template, error) { return template.ParseFS(files, "page.html", "style.css") })

// findingsOpen is how many findings start unfolded. Remarks do only where there is no fault.
const findingsOpen = 12

type page struct {
	Report   *probe.Report
	Tally    string
	Findings []finding
	Sections []*section
}

type section struct {
	ID, Title string
	Blocks    []block
}

// block is drawn in the order of its fields, and any of them may be empty.
type block struct {
	Heading string
	Text    string
	Tree    []treeGroup
	Tiles   []tile
	Charts  []*chart
	Table   *table
	Further []*table
	Legend  []cell
	Code    []codeLine
	// Folded hides the block behind its heading.
	Folded bool
}

type codeLine struct {
	Text    string
	Comment bool
}

type finding struct {
	probe.Finding
	ID, Why string
	Code    []codeLine
	Open    bool
}

// Write prints a settled report under a tally of its findings, such as "2 failures".
func Write(w io.Writer, report *probe.Report, tally string) error {
	layout, err := parsed()
	if err != nil {
		return err
	}
	p := &page{Report: report, Tally: tally}
	for _, add := range []func(*page, *probe.Report){
		addFindings, addFleet, addLinks, addGPUTests, addBinding, addTraffic, addEnv, addPorts, addComparison, addTopology, addMachine, addRemainder,
	} {
		add(p, report)
	}
	out := bufio.NewWriter(w)
	if err := layout.Execute(out, p); err != nil {
		return err
	}
	return out.Flush()
}

// add starts a section, unless none of the blocks has any content.
func (p *page) add(title string, blocks ...block) {
	blocks = slices.DeleteFunc(blocks, func(b block) bool {
		return b.Text == "" && len(b.Tree)+len(b.Tiles)+len(b.Charts)+len(b.Code) == 0 && (b.Table == nil || len(b.Table.Rows) == 0)
	})
	if len(blocks) > 0 {
		p.Sections = append(p.Sections, &section{ID: strings.ReplaceAll(strings.ToLower(title), " ", "-"), Title: title, Blocks: blocks})
	}
}

func addFindings(p *page, r *probe.Report) {
	for i, f := range r.Findings {
		rule, _ := rules.Find(f.Rule)
		open := i < findingsOpen && (f.Severity != probe.Info || r.Findings[0].Severity == probe.Info)
		p.Findings = append(p.Findings, finding{Finding: f, ID: findingID(i), Why: rule.Why, Code: code(f.Fix), Open: open})
	}
}

func findingID(index int) string { return fmt.Sprint("finding-", index+1) }

func code(lines []string) []codeLine {
	marked := make([]codeLine, len(lines))
	for i, line := range lines {
		marked[i] = codeLine{line, strings.HasPrefix(line, "#")}
	}
	return marked
}

func addRemainder(p *page, r *probe.Report) {
	type cause struct{ host, reason string }
	unchecked := newTable("Node", "Reason", "Rules", "Parts")
	causes, groups := groupBy(r.Unchecked, func(u probe.Unchecked) cause { return cause{otherHost(r, u.Host), u.Reason} })
	for _, c := range causes {
		var names, subjects []string
		for _, u := range groups[c] {
			names, subjects = append(names, u.Rule), append(subjects, u.Subjects...)
		}
		unchecked.add(text(c.host), sentence(c.reason), list(distinct(names)), list(distinct(subjects)))
	}
	p.add("Not checked", block{Table: unchecked})

	ignored := newTable("Rule", "Node", "Parts", "Finding")
	for _, f := range r.Ignored {
		ignored.add(text(f.Rule), text(otherHost(r, f.Host)), list(f.Subjects), sentence(f.Summary))
	}
	p.add("Ignored", block{Table: ignored})

	var notes []block
	for _, note := range r.Notes {
		notes = append(notes, block{Text: note})
	}
	p.add("Notes", notes...)
}

// otherHost leaves out the report's own host, which the page's title gives.
func otherHost(r *probe.Report, host string) string {
	if host == r.Host {
		return ""
	}
	return host
}

// groupBy returns the keys in the order in which they first appear, and the items of each.
func groupBy[T any, K comparable](items []T, keyOf func(T) K) (keys []K, groups map[K][]T) {
	groups = map[K][]T{}
	for _, item := range items {
		key := keyOf(item)
		if groups[key] == nil {
			keys = append(keys, key)
		}
		groups[key] = append(groups[key], item)
	}
	return keys, groups
}

func distinct(items []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
