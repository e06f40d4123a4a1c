package pciecheck_test

import (
	"encoding/json"
	"testing"

	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/topo"
)

// A snapshot may have been edited, so the rules meet trees that no reader yields.
func FuzzJudge(f *testing.F) {
	for _, r := range []*rig{acsReport(), twoPorts(), passThrough(), guest()} {
		seed, err := json.Marshal(r.node(f))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var node facts.Node
		if json.Unmarshal(data, &node) != nil {
			return
		}
		for _, finding := range judge(&node, &node).Findings {
			if len(finding.Subjects) == 0 {
				t.Errorf("%s blames nothing", finding.Rule)
			}
		}
		if layout, err := topo.NewLayout(&node, node.Fabric(nil)); err == nil {
			if _, err := json.Marshal(describe.Topology(&node, layout)); err != nil {
				t.Error(err)
			}
		}
	})
}
