package source

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"sync"

	"fabricprobe/internal/formats"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// A listing may stand anywhere in a paste, so only its parser can tell whether there is one.
var lspci = addFormat(nodeFormat{
	Format:   formats.Format{Name: "lspci output", Stage: formats.Unmarked, Matches: func(head []byte) bool { return !isJSON(head) }},
	provides: facts.PartPCI | facts.PartHost,
	parse:    parseLspci, firstLine: firstLineWithAddress,
})

func parseLspci(_ context.Context, file formats.File) (*facts.Node, error) {
	inventory, err := pcie.ParseLspci(file.Text)
	if errors.Is(err, pcie.ErrNotLspci) {
		return nil, formats.ErrOtherFormat
	}
	if err != nil {
		return nil, err
	}
	node := busFacts(inventory)
	node.Origin = facts.Lspci
	return node, nil
}

var pciAddress = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]\b`) })

func firstLineWithAddress(text []byte) int {
	if at := pciAddress().FindIndex(text); at != nil {
		return bytes.Count(text[:at[0]], []byte("\n")) + 1
	}
	return 0
}
