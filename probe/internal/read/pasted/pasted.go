// Package pasted finds the output of other tools in a text, such as a ticket, and reads a node's facts from it.
//
// No parser goes by lines, since web pages lose the line breaks of what is pasted into them.
package pasted

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts"
)

// format is the output of one tool.
type format struct {
	// name follows "the output of".
	name string
	// A text that has none of the marks is not parsed.
	marks    []string
	provides facts.Part
	// parse returns each listing that the text holds.
	parse func(text string) ([]listing, error)
	// order puts the formats that tell more first. Most have 0.
	order int
}

// listing is one run's output, and where it starts.
type listing struct {
	offset int
	node   *facts.Node
}

var table []format

// add puts a format in the table. Call it from a package-level variable.
func add(f format) bool { //nolint:unparam // a variable needs a value
	table = append(table, f)
	slices.SortStableFunc(table, func(a, b format) int { return cmp.Or(a.order-b.order, strings.Compare(a.name, b.name)) })
	return true
}

// Sheet is the facts of one listing. Its node has a name if the text shows where it was taken.
type Sheet struct {
	facts.Source
	// Kind is the tool's name.
	Kind string
	Node *facts.Node
}

// maxSheets bounds the listings of one kind in a text.
const maxSheets = 256

// Read returns every listing in a text. The error is about those that could not be read.
func Read(name, text string) (sheets []Sheet, err error) {
	text = Tidy(text)
	for _, part := range byHost(text) {
		for _, f := range table {
			if !slices.ContainsFunc(f.marks, func(mark string) bool { return strings.Contains(part.text, mark) }) {
				continue
			}
			listings, failure := f.parse(part.text)
			err = cmp.Or(err, failure)
			for _, l := range listings[:min(len(listings), maxSheets)] {
				source := facts.Source{Name: name, Format: f.name + " output", Line: 1 + strings.Count(part.text[:l.offset], "\n")}
				l.node.Name, l.node.Origin = cmp.Or(l.node.Name, part.hostAt(l.offset)), cmp.Or(l.node.Origin, facts.Pasted)
				sheets = append(sheets, Sheet{source, f.name, l.node.From(source, f.provides)})
			}
		}
	}
	return sheets, err
}

// Nodes merges sheets into machines. Those with no name are taken for one machine's, until a tool's output comes a second time.
func Nodes(sheets []Sheet) (nodes []*facts.Node) {
	type slot struct {
		host string
		turn int
	}
	type turnKey struct{ host, kind string }
	hosts := lists.AddNew(nil, lists.Map(sheets, func(s Sheet) string { return s.Node.Name })...)
	onlyHost := ""
	if named := slices.DeleteFunc(hosts, func(host string) bool { return host == "" }); len(named) == 1 {
		onlyHost = named[0]
	}
	turns := map[turnKey]int{}
	for _, same := range lists.GroupBy(sheets, func(s Sheet) slot {
		key := turnKey{cmp.Or(s.Node.Name, onlyHost), s.Kind}
		if turns[key]++; s.Node.Name != "" || turns[key] == 1 {
			return slot{host: key.host}
		}
		return slot{turn: turns[key]}
	}) {
		parts := lists.Map(same, func(s Sheet) *facts.Node { return s.Node })
		if len(parts) > 1 {
			parts = slices.Insert(parts, 0, (&facts.Node{Origin: facts.Pasted}).From(facts.Source{}, 0))
		}
		node := facts.Merge(parts[0], parts[1:]...)
		explainGaps(node, lists.AddNew(nil, lists.Map(same, func(s Sheet) string { return s.Kind })...))
		nodes = append(nodes, node)
	}
	return nodes
}

// explainGaps says which tool's output would tell what these cannot.
func explainGaps(node *facts.Node, kinds []string) {
	shown := "the output of " + prose.List(kinds)
	if !node.Has(facts.PartPCI) {
		node.PCIUnread = shown + " cannot show the PCIe links or ACS; add that of `sudo lspci -vvv`"
	}
	if !node.Has(facts.PartRDMA) && node.Origin == facts.Pasted {
		node.RDMAUnread = shown + " says nothing of RDMA ports; add that of `ibstat` and `show_gids`"
	}
}
