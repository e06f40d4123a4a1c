package describe

import (
	"fmt"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts"
)

// ListingNotes put into words what nvidia-smi's tables show of a node, whose tree cannot be drawn from them.
func ListingNotes(node *facts.Node) (notes []string) {
	l := &node.Listing
	if len(l.GPUs) == 0 {
		return nil
	}
	summary := "nvidia-smi lists " + prose.Count(len(l.GPUs), "GPU")
	if model := l.GPUs[0].Model; model != "" {
		summary += " (" + model + ")"
	}
	if len(l.NICs) > 0 {
		summary += ", and the NICs " + prose.List(l.NICs)
	}
	notes = []string{summary + "."}
	near := lists.Filter(l.Paths, func(p facts.ListedPath) bool { return p.Class == "PIX" || p.Class == "PXB" })
	for _, same := range lists.GroupBy(near, func(p facts.ListedPath) string { return p.Class }) {
		pairs := lists.Map(same, func(p facts.ListedPath) string { return p.From + "-" + p.To })
		notes = append(notes, fmt.Sprintf("These are %s, and so share a PCIe switch or a card: %s.", same[0].Class, prose.List(pairs)))
	}
	return notes
}
