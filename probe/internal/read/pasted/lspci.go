package pasted

import (
	"bytes"
	"errors"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// A listing of lspci has a first function, registers or hex.
var _ = add(format{name: "lspci", marks: []string{".0 ", ".1 ", ".0\t", "Capabilities: ", "00: "},
	provides: lspciParts, parse: parseLspci, order: -2})

const lspciParts = facts.PartPCI | facts.PartHost

var (
	pciAddress = pattern.New(`[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]\b`)
	dumpTitle  = pattern.New(`^([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7] `)
	plainTitle = pattern.New(`\b((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) [\w -]*?(?:controller|bridge|Bridge|peripheral|` +
		`accelerators|device)` +
		`(?: \[[0-9a-f]{4}\])?: `)
)

func parseLspci(text string) ([]listing, error) {
	inventory, err := pcie.ParseLspci([]byte(text))
	var titles []pattern.Match
	if err != nil {
		titles = plainTitle.Sections(text, 200)
	}
	// A listing with registers in it is not to be taken for less than it is.
	if len(titles) > 0 && !strings.Contains(text, "LnkSta:") && !strings.Contains(text, "\n00: ") {
		return lists.Map(runs(titles, firstGroup),
			func(run []pattern.Match) listing { return listing{run[0].Start, namesAlone(text, run)} }), nil
	}
	if errors.Is(err, pcie.ErrNotLspci) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []listing{{append(pciAddress().FindStringIndex(text), 0)[0], lspciFacts(inventory)}}, nil
}

// ReadDump reads a text that is lspci's hex and nothing else, and returns nil for any other. Such a text is large, and this spares it
// the search for other tools' output.
func ReadDump(name string, text []byte) []Sheet {
	const rowLength = len(" 00") * 16
	for line := range bytes.Lines(text) {
		offset, rest, _ := bytes.Cut(bytes.TrimSpace(line), []byte(":"))
		isRow := len(offset) <= len("ff0") && len(rest) == rowLength && rest[0] == ' '
		if !isRow && len(offset) > 0 && !dumpTitle().Match(line) {
			return nil
		}
	}
	inventory, err := pcie.ParseLspci(text)
	if err != nil {
		return nil
	}
	source := facts.Source{Name: name, Format: "lspci output", Line: 1}
	return []Sheet{{source, "lspci", lspciFacts(inventory).From(source, lspciParts)}}
}

// namesAlone reads plain lspci, which says what the functions are, and neither where they sit nor how they are set.
func namesAlone(text string, titles []pattern.Match) *facts.Node {
	var paragraphs strings.Builder
	for _, title := range titles {
		line, _, _ := strings.Cut(text[title.Start:title.End], "\n")
		paragraphs.WriteString(line + "\n\tFlags: \n\n")
	}
	inventory, _ := pcie.ParseLspci([]byte(paragraphs.String()))
	for i := range inventory.Functions {
		inventory.Functions[i].Root = ""
	}
	return lspciFacts(inventory)
}

func lspciFacts(inventory pcie.Inventory) *facts.Node {
	node := BusFacts(inventory)
	node.Origin = facts.Lspci
	return node
}

// BusFacts keeps only the functions that rules consult, which makes snapshots a tenth of the size.
func BusFacts(inventory pcie.Inventory) *facts.Node {
	node := &facts.Node{PCI: inventory.Trim()}
	if inventory.Emulated {
		node.Host.Platform = facts.VM
	}
	return node
}
