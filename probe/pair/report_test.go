package pair

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/test/machine"
)

// planted is an end that answers a reach test from a test machine's facts. Ports reach each other within a /24, unless dead.
func planted(t *testing.T, host *machine.Node, dead string) wire.Handlers {
	node := checktest.Node(t, host.Tar(t))
	inventory := facts.VerbsInventory{Host: node.Name, Kernel: node.Name}
	for _, device := range node.RDMA {
		ports := lists.Map(device.Ports, func(p rdma.Port) facts.VerbsPort { return facts.VerbsPort{Port: p, MTU: 4096} })
		inventory.Devices = append(inventory.Devices, facts.VerbsDevice{Name: device.Name, Place: device.Place, Ports: ports})
	}
	end := wire.Handlers{}
	answer(end, wire.Survey, inventory)
	answer(end, wire.Open, wire.OpenReply{})
	answer(end, wire.Write, wire.WriteReply{Transfer: pairrun.Transfer{Elapsed: 1, Flows: []pairrun.Flow{{Writes: 1, Elapsed: 1}}}})
	answer(end, wire.Usage, rdma.Usage{})
	answer(end, wire.Close, wire.Nothing{})
	wire.Facts.Answer(end, func(context.Context, wire.Nothing) (json.RawMessage, error) { return source.EncodeSnapshot(node) })
	wire.Connect.Answer(end, func(_ context.Context, request wire.ConnectRequest) (wire.Nothing, error) {
		if subnet := netip.MustParsePrefix(host.NIC(request.Device).Address); request.Device == dead || !subnet.Contains(request.GID) {
			return wire.Nothing{}, facts.Faultf(facts.FaultNoRoute, "no route")
		}
		return wire.Nothing{}, nil
	})
	return end
}

func answer[Request, Reply any](end wire.Handlers, op wire.Op[Request, Reply], reply Reply) {
	op.Answer(end, func(context.Context, Request) (Reply, error) { return reply, nil })
}

func reachTest(t *testing.T, options Options, ends ...wire.End) *probe.Report {
	t.Helper()
	options.Tests, options.SkipVerify = []Test{Reach}, true
	test, err := prepare(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	report, err := test.run(t.Context(), ends...)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func wantSettings(t *testing.T, report *probe.Report, ports ...string) {
	t.Helper()
	const form = "[{NCCL_IB_HCA =%[1]s} {NCCL_CROSS_NIC 0} {UCX_NET_DEVICES %[1]s} {UCX_IB_ROCE_LOCAL_SUBNET y}]"
	got := lists.Map(report.Settings, func(node probe.NodeSettings) string { return fmt.Sprint(node.Variables) })
	if want := lists.Map(ports, func(list string) string { return fmt.Sprintf(form, list) }); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func wantFinding(t *testing.T, report *probe.Report, rule, phrase string) {
	t.Helper()
	f, found := lists.Find(report.Findings, func(f probe.Finding) bool { return f.Rule == rule })
	if !found || !strings.Contains(fmt.Sprint(f), phrase) {
		t.Errorf("want %s with %q in %+v", rule, phrase, report.Findings)
	}
}

func TestSettingsLeaveOutWhatDoesNotWork(t *testing.T) {
	first, second := machine.RailsReport()
	report := reachTest(t, Options{}, planted(t, first, "mlx5_3"), planted(t, second, ""))
	wantSettings(t, report, "mlx5_0:1,mlx5_5:1,mlx5_8:1", "mlx5_0:1,mlx5_4:1,mlx5_5:1")
}

func TestNoActivePortIsAFinding(t *testing.T) {
	first, second := machine.RailsReport()
	for _, nic := range second.NICs {
		nic.State = machine.NoCable
	}
	report := reachTest(t, Options{}, planted(t, first, ""), planted(t, second, ""))
	wantFinding(t, report, "rdma.port-down", "")
	if report.Verdict != probe.VerdictFail || len(report.Links) != 0 {
		t.Errorf("got %+v", report)
	}
}

// NVIDIA/nccl issue 1277: the 400G ports have other names on each node, and the job names none.
func TestTheRailsReport(t *testing.T) {
	first, second := machine.RailsReport()
	options := Options{FromEnv: true, Launch: "NCCL_IB_GID_INDEX=3 NCCL_CROSS_NIC=1 ./train"}
	report := reachTest(t, options, planted(t, first, ""), planted(t, second, ""))
	const first400, second400 = "mlx5_0:1,mlx5_3:1,mlx5_5:1,mlx5_8:1", "mlx5_0:1,mlx5_1:1,mlx5_4:1,mlx5_5:1"
	wantSettings(t, report, first400, second400)
	wantFinding(t, report, "pair.rails-isolated", "each node's own NCCL_IB_HCA")
	wantFinding(t, report, "pair.unreachable", "outside the fabric")
	wantFinding(t, report, "diff.nic-names", second400)
	wantFinding(t, report, "env.hca-selection", "5 ports outside")
	for _, unwanted := range []string{"recabling", "rdma.rate-low", "env.cross-nic"} {
		if said := fmt.Sprint(report.Findings); strings.Contains(said, unwanted) {
			t.Errorf("%s is in %s", unwanted, said)
		}
	}
}

func TestSettingsFitTheJob(t *testing.T) {
	first, second := machine.RailsReport()
	options := Options{FromEnv: true, Launch: "UCX_TLS=tcp NCCL_IB_GID_INDEX=3 ./train", NCCLVersion: "2.18"}
	got := fmt.Sprint(reachTest(t, options, planted(t, first, ""), planted(t, second, "")).Settings)
	if strings.Contains(got, "UCX") || !strings.Contains(got, "{NCCL_IB_GID_INDEX 3}") {
		t.Error(got)
	}
}

func TestABusyPortIsNotProbedAcrossRails(t *testing.T) {
	first, second := machine.RailsReport()
	near := planted(t, first, "")
	answer(near, wire.Usage, rdma.Usage{Holders: []rdma.Holder{{PID: 7}}})
	report := reachTest(t, Options{}, near, planted(t, second, ""))
	if len(report.Links) != 4 || slices.ContainsFunc(report.Links, func(l probe.Link) bool { return l.Status != probe.LinkOK }) {
		t.Errorf("%+v", report.Links)
	}
}

func TestWhatIsNotSupportedIsNoFault(t *testing.T) {
	for phrase, plant := range map[string]func(n *machine.Node, host int){
		"EFA": func(n *machine.Node, _ int) { n.At(machine.HGXNIC(0)).Driver = "efa" },
		"iWARP": func(n *machine.Node, _ int) {
			n.File(n.At(machine.HGXNIC(0)).Dir()+"/infiniband/mlx5_0/node_type", "4: RNIC\n")
		},
		"router": func(n *machine.Node, host int) {
			n.NIC("mlx5_0").InfiniBand, n.NIC("mlx5_0").PKeys = true, []uint16{0xffff}
			n.File(n.At(machine.HGXNIC(0)).Dir()+"/infiniband/mlx5_0/ports/1/gids/0", fmt.Sprintf("fec0:0:0:%d:1:2:3:4\n", host))
		},
	} {
		var ends []wire.End
		for host := 1; host <= 2; host++ {
			n := machine.RoCEHGX(host)
			plant(n, host)
			ends = append(ends, planted(t, n, ""))
		}
		report := reachTest(t, Options{Fabric: []string{"mlx5_0"}}, ends...)
		if said := fmt.Sprint(report.Unchecked); report.Count(probe.Fail) > 0 || !strings.Contains(said, phrase) {
			t.Errorf("%s: %+v %s", phrase, report.Findings, said)
		}
	}
}
