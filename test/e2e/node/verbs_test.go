package node_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// The simulated devices have no sysfs entry. Whatever this machine really has is not looked at.
func TestLiveNodeReportsWhatLibibverbsSaysAndCarriesOn(t *testing.T) {
	for name, c := range map[string]struct {
		fault simdev.Fault
		want  []string
	}{
		"healthy":       {},
		"will not open": {simdev.Fail{Verb: "ibv_open_device", Device: "sim1", Errno: syscall.EACCES}, []string{"rdma.no-access sim1"}},
		"hangs":         {simdev.Hang{Verb: "ibv_open_device", Device: "sim1"}, []string{"verbs.stuck sim1"}},
		"crashes":       {simdev.Crash{Verb: "ibv_open_device", Device: "sim1"}, []string{"verbs.stuck sim1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := simdev.Config{Node: "a", Devices: []simdev.Device{simdev.RoCEDevice("sim0", "10.0.0.1"),
				simdev.RoCEDevice("sim1", "10.0.1.1")}}
			if c.fault != nil {
				node.Faults = []simdev.Fault{c.fault}
			}
			env := append(simdev.NewFabric(t).Env(node), harness.ShortStalls)
			report := run(t, harness.Command{Env: env}, "node", "--json").Report(t)
			got := slices.DeleteFunc(faults(report), func(fault string) bool { return !strings.Contains(fault, "sim") })
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
			i := slices.IndexFunc(report.Node.Ports, func(p probe.Port) bool { return p.Device == "sim0" })
			if i < 0 || report.Node.Ports[i].State != "ACTIVE" || *report.Node.Ports[i].GIDIndex != 3 {
				t.Errorf("sim0 is not listed as active with GID 3: %+v", report.Node.Ports)
			}
		})
	}
}
