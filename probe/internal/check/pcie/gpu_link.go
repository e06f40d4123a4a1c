package pciecheck

import (
	"fmt"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
)

// The checks of a GPU's link that rest on NVML. Findings of the copy test have its index as their position.
var (
	UnderLoad = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedGPURun}, View: check.Plain, NamesHost: true}
	Replays   = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedNode}, View: check.Plain, NamesHost: true}
	Widths    = &check.Group[*check.Pass]{Needs: []check.Need{check.NeedNode}, View: check.Plain, NamesHost: true}

	_ = Widths.Add(check.Check[*check.Pass]{Rules: check.Rules{LinkDegraded}, Run: narrowerThanItsLike})
	_ = UnderLoad.Add(check.Check[*check.Pass]{Rules: check.Rules{LinkDegraded}, Run: linksUnderLoad})
	_ = Replays.Add(check.Check[*check.Pass]{Rules: check.Rules{Errors}, Needs: []check.Need{check.Given(sameBoot)}, Run: replaysSince})
	_ = Replays.Add(check.Check[*check.Pass]{Rules: check.Rules{Errors}, Needs: []check.Need{check.NeedGPURun}, Run: replaysUnderLoad})
)

// linksUnderLoad makes the check that an idle GPU rules out: whether its link speeds up.
func linksUnderLoad(p *check.Pass) {
	tree := p.Fabric.Tree()
	for i, test := range p.GPURun.Host {
		link, slotKnown := test.Link, false
		loaded, capable := gpurun.LinkMode(link.Gen, link.Width), gpurun.LinkMode(link.MaxGen, link.MaxWidth)
		if function := tree.Function(test.GPU); function != nil && p.Node.Host.Platform != facts.VM {
			if hops := tree.HostPath(function).Hops; len(hops) > 0 && hops[0].Capable().Known() {
				capable, slotKnown = hops[0].Capable(), true
			}
		}
		if _, _, whyUnknown := test.Ceiling(tree); !test.Measured() || whyUnknown != "" || !loaded.Below(capable) {
			continue
		}
		summary := fmt.Sprintf("Under load, the link of %s runs at %s, though it can do %s: %s instead of %s.",
			facts.GPUName(tree, string(test.GPU)), loaded, capable, prose.CopyRate(loaded.Gbps(0)), prose.CopyRate(capable.Gbps(0)))
		finding := LinkDegraded.Finding(probe.Warn, summary, string(test.GPU)).
			WithFix("# Set the slot's link speed to Auto in the firmware. " +
				"If it already is, drain the node and reseat the card and its riser.")
		if !slotKnown && (loaded.Speed >= gpurun.SlowestSlot || loaded.Speed >= capable.Speed) {
			finding = slotUnseen(summary, test.GPU)
		}
		finding.Position = i
		p.Report(finding)
	}
}

// narrowerThanItsLike is for a source without the bus, such as nvidia-smi -q. Its other GPUs stand in for the slot.
func narrowerThanItsLike(p *check.Pass) {
	gpus, tree := p.Node.NVIDIA.GPUs, p.Fabric.Tree()
	for _, gpu := range gpus {
		if function := tree.Function(pcie.Address(gpu.Address)); function != nil && function.Link != nil || gpu.Link.Width == 0 {
			continue
		}
		isWider := func(other gpuinfo.GPU) bool { return other.Model == gpu.Model && other.Link.Width > gpu.Link.Width }
		if wider, found := lists.Find(gpus, isWider); found {
			summary := fmt.Sprintf("The link of %s has %d lanes, where a GPU like it has %d.",
				facts.GPUName(tree, gpu.Address), gpu.Link.Width, wider.Link.Width)
			p.Report(LinkDegraded.Finding(probe.Warn, summary, gpu.Address).
				WithFix("# Either its slot is narrower, or the card needs reseating. This tells which:", "sudo fabricprobe node"))
		}
	}
}

// A healthy link replays a packet now and then, as when it changes speed. Growth counts only past both marks.
const (
	fewReplays       = 100
	replaysPerMinute = 10
)

func replaysSince(p *check.Pass) {
	for _, gpu := range p.Node.NVIDIA.GPUs {
		switch old := p.Earlier.NVIDIA.GPU(pcie.Address(gpu.Address)); {
		case gpu.Failure != "": // gpu.missing has it
		case gpu.Unread[gpuinfo.TopicReplays] != "":
			p.Skip(Errors, gpu.Unread[gpuinfo.TopicReplays], gpu.Address)
		case old == nil || old.Replays == nil || gpu.Replays == nil:
		case float64(*gpu.Replays-*old.Replays) > max(fewReplays, minutesSince(p.Facts)*replaysPerMinute):
			p.Report(replayed(p, gpu.Address, *gpu.Replays-*old.Replays, "since the earlier snapshot"))
		}
	}
}

func replaysUnderLoad(p *check.Pass) {
	for i, test := range p.GPURun.Host {
		if test.Measured() && test.Replays > fewReplays {
			finding := replayed(p, string(test.GPU), test.Replays, "during the test")
			finding.Position = i
			p.Report(finding)
		}
	}
}

func replayed(p *check.Pass, gpu string, count int, when string) check.Finding {
	return Errors.Finding(probe.Warn, "The PCIe link of "+facts.GPUName(p.Fabric.Tree(), gpu)+" keeps having to send packets again.", gpu).
		WithEvidence(fmt.Sprintf("NVML counted %d replays %s.", count, when)).
		WithFix("# Reseat the card and its riser or cable. If replays return, replace them.")
}
