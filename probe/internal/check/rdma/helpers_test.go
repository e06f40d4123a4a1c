package rdmacheck_test

import (
	"fmt"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/machine"
)

func TestMain(m *testing.M) { checktest.Main(m, "rdma") }

// ruleCase plants something in a healthy machine. With no want, it is a twin that must stay silent.
type ruleCase struct {
	name   string
	plant  func(*machine.Node)
	live   func(*facts.Node)
	fabric []string
	want   []string
	says   []string
}

func runRuleCases(t *testing.T, healthy func(int) *machine.Node, cases []ruleCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := healthy(1)
			if c.plant != nil {
				c.plant(n)
			}
			node := read(t, n)
			if c.live != nil {
				c.live(node)
			}
			result := judge(node, nil, c.fabric...)
			result.Notes = describe.Notes(node, node.Fabric(c.fabric))
			expect(t, result, c.want...)
			checktest.Says(t, result, c.says...)
		})
	}
}

func eachRail(n *machine.Node, change func(*machine.NIC)) {
	for i := range 8 {
		change(n.NIC(fmt.Sprintf("mlx5_%d", i)))
	}
}

const allRails = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1,mlx5_4:1,mlx5_5:1,mlx5_6:1,mlx5_7:1"

func eachRailHas(finding string) []string {
	var want []string
	for i := range 8 {
		want = append(want, fmt.Sprintf("%s mlx5_%d:1", finding, i))
	}
	return want
}

func read(t *testing.T, n *machine.Node) *facts.Node { return checktest.Node(t, n.Tar(t)) }

func judge(node, earlier *facts.Node, fabric ...string) *check.Result {
	return check.Run(&check.Facts{Node: node, Fabric: node.Fabric(fabric), Earlier: earlier}, rdmacheck.Ports, rdmacheck.Growth, rdmacheck.Health)
}

func expect(t *testing.T, result *check.Result, want ...string) {
	t.Helper()
	checktest.Want(t, result, want...)
	for _, f := range result.Findings {
		if f.Severity != probe.Info && len(f.Fix) == 0 {
			t.Errorf("%s has no fix", f.Rule)
		}
		if _, err := syntax.NewParser().Parse(strings.NewReader(strings.Join(f.Fix, "\n")), ""); err != nil {
			t.Errorf("the fix of %s is not valid shell: %v", f.Rule, err)
		}
	}
}

func list(entries ...string) []string { return entries }
