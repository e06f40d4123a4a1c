// Package webpage prints a report as one HTML page, which runs no script and fetches nothing.
//
// Only the template makes markup, so html/template escapes all that comes from a report.
package webpage

import (
	"bufio"
	"cmp"
	"embed"
	"html/template"
	"io"
	"strings"
	"sync"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/probe"
	"fabricprobe/probe/rules"
)

//go:embed page.html style.css
var files embed.FS

// The template is parsed on first use, since every worker process would pay for it at start-up.
var parsed = sync.OnceValues(func() (*template.Template, error) {
	return template.New("page.html").Funcs(template.FuncMap{
		"hasPrefix": strings.HasPrefix, "classes": classes, "strip": newStrip, "forest": newForest, "plot": newPlot,
	}).ParseFS(files, "page.html", "style.css")
})

// findingsOpen is how many findings start unfolded. Remarks do only where there is no fault.
const findingsOpen = 12

type page struct {
	Report          *probe.Report
	Tally, Headline string
	Findings        []finding
	Topics          []*topic
}

type finding struct {
	probe.Finding
	Number int
	Why    string
	Open   bool
}

// topic is an entry of the menu, and its sections.
type topic struct {
	ID, Name, Title string
	Sections        []document.Section
}

// Write prints a settled report.
func Write(w io.Writer, report *probe.Report) error {
	layout, err := parsed()
	if err != nil {
		return err
	}
	p := page{Report: report, Tally: document.Tally(report), Topics: byTopic(document.Describe(report, document.Page))}
	if report.Cause != nil {
		p.Headline = document.Headline(report.Cause)
	}
	for i, f := range report.Findings {
		rule, _ := rules.Find(f.Rule)
		open := i < findingsOpen && (f.Severity != probe.Info || report.Findings[0].Severity == probe.Info)
		p.Findings = append(p.Findings, finding{Finding: f, Number: i + 1, Why: rule.Why, Open: open})
	}
	out := bufio.NewWriter(w)
	if err := layout.Execute(out, p); err != nil {
		return err
	}
	return out.Flush()
}

func byTopic(sections []document.Section) (topics []*topic) {
	var last *topic
	for _, s := range sections {
		if last == nil || last.Name != s.Topic {
			last = &topic{ID: strings.ReplaceAll(strings.ToLower(s.Topic), " ", "-"), Name: s.Topic, Title: s.Topic}
			topics = append(topics, last)
			if strings.HasPrefix(s.Heading.Text, s.Topic) { // It would say the title again.
				last.Title, s.Heading = s.Heading.Text, document.Cell{}
			}
		}
		last.Sections = append(last.Sections, s)
	}
	return topics
}

// classes returns those of style.css that apply to a cell.
func classes(c document.Cell, alignRight bool) string {
	const longestUnwrapped = 32
	names := string(cmp.Or(c.PageTone, c.Tone))
	if alignRight {
		names += " number"
	} else if len(c.Text) > longestUnwrapped {
		names += " prose"
	}
	return strings.TrimSpace(names)
}
