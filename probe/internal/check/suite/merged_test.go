package suite

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/machine"
)

func judged(node *facts.Node) *probe.Report {
	report := &probe.Report{}
	check.Run(&check.Facts{Node: node, Fabric: node.Fabric(nil)}, Node).AddTo(report)
	return report
}

func raised(report *probe.Report) []string {
	return lists.Map(report.Findings, func(f probe.Finding) string { return f.Rule })
}

// lspciOf adds the NUMA nodes to the hex, as lspci -v does.
func lspciOf(m *machine.Machine) []byte {
	var listing []byte
	for line := range strings.Lines(m.Hex()) {
		listing = append(listing, line...)
		address, _, _ := strings.Cut(line, " ")
		if function, found := lists.Find(m.Functions(), func(f *machine.Function) bool { return f.Address == address }); found {
			listing = fmt.Appendf(listing, "\tNUMA node: %d\n", function.NUMA)
		}
	}
	return listing
}

func TestAListingMergedWithThePortsIsJudgedAsTheWholeMachine(t *testing.T) {
	n := machine.InfiniBandHGX(1)
	n.At(machine.HGXNIC(2)).Width = 8
	n.At(machine.HGXGPU(1)).Parent().ACSControl = 0x1d
	n.NIC("mlx5_3").State = 1
	n.NIC("mlx5_5").Gbps = 100
	whole := checktest.Node(t, n.Tar(t))
	listing := checktest.Node(t, lspciOf(n.Machine))
	files := n.FS()
	maps.DeleteFunc(files, func(name string, _ *fstest.MapFile) bool {
		return !strings.HasPrefix(name, "sys/") || !strings.Contains(name, "/infiniband/") || strings.HasSuffix(name, "/vpd")
	})
	ports := checktest.Node(t, machine.Tar(t, files, ""))
	if ports.Has(facts.PartPCI) || listing.Has(facts.PartRDMA) {
		t.Fatal("one of the two sources tells all")
	}
	ports.Name = whole.Name
	// Neither source shows the host, its limits or /dev/infiniband, and the report must own up to that.
	want := judged(whole.Only(facts.PartPCI | facts.PartRDMA))
	if diff := cmp.Diff(judged(whole).Findings, want.Findings, cmpopts.IgnoreFields(probe.Finding{}, "Evidence")); diff != "" {
		t.Fatalf("the parts that both lack change a finding: %s", diff)
	}
	for _, alone := range []*facts.Node{listing, ports} {
		if got := raised(judged(alone)); len(got) == 0 || slices.Equal(got, raised(want)) {
			t.Fatalf("%s alone raises %v, and the whole machine %v", alone.Origin, got, raised(want))
		}
	}
	for _, merged := range []*facts.Node{facts.Merge(listing, ports), facts.Merge(ports, listing)} {
		got := judged(merged)
		if diff := cmp.Diff(want.Findings, got.Findings); diff != "" {
			t.Errorf("%s first: %s", merged.Origin, diff)
		}
		if diff := cmp.Diff(want.Unchecked, got.Unchecked); diff != "" {
			t.Errorf("%s first: %s", merged.Origin, diff)
		}
	}
}
