package webpage

import (
	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// strip is a row of coloured spans: a bar, or a CPU mask.
type strip struct {
	Class  string
	Length float64
	Spans  []span
}

type span struct {
	From, Length float64
	Tone         document.Tone
}

// newStrip returns nil for a cell that has only text.
func newStrip(c document.Cell) *strip {
	if c.Bar != nil {
		return &strip{"bar", 100, []span{{Length: prose.Tenths(100 * min(max(c.Bar.Share, 0), 1)), Tone: c.Bar.Tone}}}
	}
	if len(c.CPUs) == 0 {
		return nil
	}
	s := &strip{Class: "mask", Length: float64(len(c.CPUs))}
	for cpu, use := range c.CPUs {
		switch {
		case use == document.Neither:
		case cpu > 0 && c.CPUs[cpu-1] == use:
			s.Spans[len(s.Spans)-1].Length++
		default:
			s.Spans = append(s.Spans, span{From: float64(cpu), Length: 1, Tone: use.Meaning().Tone})
		}
	}
	return s
}

// deepestBranch bounds the nesting that an edited report claims.
const deepestBranch = 32

// tree is the branches of one NUMA node.
type tree struct {
	Title    string
	Branches []branch
}

type branch struct {
	*probe.PCIFunction
	IsPort bool
	Speed  string
	// Marks has the worst finding first.
	Marks []document.Mark
	Below []branch
}

func newForest(t *document.Topology) []tree {
	return lists.Map(t.Groups(), func(group document.NUMAGroup) tree { return tree{group.Title, branches(t, group.Tops, 0)} })
}

func branches(t *document.Topology, functions []*probe.PCIFunction, depth int) (all []branch) {
	if depth > deepestBranch {
		return nil
	}
	for _, f := range functions {
		all = append(all, branch{f, document.IsPort(f), document.LinkSpeed(f), t.Marks(f, nil), branches(t, t.Below[f.Address], depth+1)})
	}
	return all
}
