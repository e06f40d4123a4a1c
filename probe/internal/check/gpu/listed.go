package gpucheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// Listed holds the checks of what nvidia-smi's tables show.
var (
	Listed = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedPart(facts.PartListing).OrSilent()}, View: check.Plain,
		NamesHost: true}
	_ = Listed.Add(check.Check[*check.Pass]{Rules: check.Rules{NVLinkDown}, Run: listedLinks})
)

func listedLinks(p *check.Pass) {
	// Larger cards take several bridges, or leave links unused by design.
	const oneBridge = 4
	gpus := p.Node.Listing.GPUs
	down := lists.Filter(gpus, func(gpu facts.ListedGPU) bool {
		twinHasMore := slices.ContainsFunc(gpus, func(twin facts.ListedGPU) bool {
			return twin.Model == gpu.Model &&
				twin.LinksUp > gpu.LinksUp
		})
		return gpu.LinksUp > 0 && gpu.LinksUp < gpu.Links && (twinHasMore || gpu.Links <= oneBridge)
	})
	if len(down) == 0 {
		return
	}
	labels := lists.Map(down, func(gpu facts.ListedGPU) string { return gpu.Label })
	finding := NVLinkDown.Finding(probe.Warn, "Only some of the NVLinks of "+prose.List(labels)+" are up.", labels...)
	for _, gpu := range down {
		finding = finding.WithEvidence(fmt.Sprintf("%s (%s) has %d of %d links up.", gpu.Label, gpu.Model, gpu.LinksUp, gpu.Links))
	}
	p.Report(finding.WithFix(prose.Advice("If the cards are joined by a bridge, power off and reseat it. On a board, reset the GPUs."),
		kernelLog))
}
