package envcheck

import (
	"os"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/read/jobsettings"
	"fabricprobe/test/machine"
)

// TestMain keeps the developer's own settings out of the tests.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); envnames.IsSetting(name) || name == "HOME" {
			_ = os.Unsetenv(name)
		}
	}
	checktest.Main(m, "env")
}

// small returns a node with two GPUs, each beside a 400G rail (mlx5_0, mlx5_1), and a 100G port (mlx5_10).
func small(name, host string, infiniBand bool) *machine.Node {
	n := machine.Boot(machine.New(name))
	for i, bus := range []string{"1", "5"} {
		up := n.Root("0000:00:0"+bus+".0", i, machine.RootGen5).Add("0000:"+bus+"0:00.0", machine.PEX89Up)
		up.Add("0000:"+bus+"1:00.0", machine.PEX89Down).Add("0000:"+bus+"2:00.0", machine.H100)
		up.Add("0000:"+bus+"1:01.0", machine.PEX89Down).Add("0000:"+bus+"3:00.0", machine.ConnectX7)
		if device := "mlx5_" + "01"[i:i+1]; infiniBand {
			n.AddInfiniBand(device, "0000:"+bus+"3:00.0", 400)
		} else {
			n.AddRoCE(device, "0000:"+bus+"3:00.0", 400, "10.0."+"01"[i:i+1]+"."+host+"/24")
		}
	}
	n.Root("0000:00:09.0", 0, machine.RootGen5).Add("0000:90:00.0", machine.ConnectX6Dx)
	n.AddRoCE("mlx5_10", "0000:90:00.0", 100, "192.168.0."+host+"/24").Gateway = "192.168.0.254"
	return n
}

// settingsOn returns the settings that ./app gets on each machine after the start of a launch line, or with no line.
// The version is NCCL's or UCX's.
func settingsOn(t *testing.T, launch, version string, machines ...*machine.Node) []*jobenv.Settings {
	t.Helper()
	if launch != "" {
		launch += " ./app"
	}
	options := jobenv.Options{Launch: launch, NCCLVersion: version, Elsewhere: true}
	if strings.HasPrefix(version, "1.") {
		options.NCCLVersion, options.UCXVersion = "", version
	}
	job, err := jobsettings.Read(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	return lists.Map(machines, func(m *machine.Node) *jobenv.Settings {
		node := checktest.Node(t, m.Tar(t))
		return job.On(t.Context(), node, node.Fabric(nil))
	})
}

// run judges the nodes, and adds the notes.
func run(nodes []*jobenv.Settings) *check.Result {
	result := Judge(check.Selection{}, nodes)
	result.Notes = describe.EnvNotes(nodes)
	return result
}

func threeNodes() []*machine.Node {
	return []*machine.Node{small("n1", "1", false), small("n2", "2", false), small("n3", "3", false)}
}

func wantHosts(t *testing.T, result *check.Result, want ...string) {
	t.Helper()
	got := append(lists.Map(result.Findings, func(f check.Finding) string { return f.Host }),
		lists.Map(result.Unchecked, func(u probe.Unchecked) string { return u.Host })...)
	if !slices.Equal(got, want) {
		t.Errorf("hosts are %q, want %q", got, want)
	}
}

func TestAlikeNodesAreReportedOnce(t *testing.T) {
	nodes := threeNodes()
	nodes[1].NIC("mlx5_1").GIDGap, nodes[2].NIC("mlx5_1").GIDGap = 2, 2
	settings := settingsOn(t, sound+"NCCL_IB_GID_INDEX=3 NCCL_DEBUGG=1 UCX_TLS=$TLS", "", nodes...)
	result := run(settings)
	checktest.Want(t, result, "warn env.misspelt NCCL_DEBUGG", "fail env.gid-index NCCL_IB_GID_INDEX,mlx5_1:1", "unchecked env.ucx-tls")
	checktest.Says(t, result, "The same holds on n3.")
	wantHosts(t, result, "", "n2", "")
	if groups := describe.Env(settings); len(groups) != 2 || !slices.Equal(groups[1].Hosts, []string{"n2", "n3"}) {
		t.Errorf("groups: %+v", groups)
	}
}

func TestOnlyWhatAFindingShowsTellsNodesApart(t *testing.T) {
	nodes := threeNodes()
	for i, conf := range []string{"NCCL_BUFFSIZE=8M\nNCCL_DEBUGG=1", "NCCL_BUFFSIZE=4M\nNCCL_DEBUGG=2", "NCCL_BUFFSIZE=8M\nNCCL_DEBUGG=3"} {
		nodes[i].File("etc/nccl.conf", conf)
	}
	result := run(settingsOn(t, sound, "", nodes...))
	checktest.Want(t, result, "warn env.misspelt NCCL_DEBUGG", "warn env.misread NCCL_BUFFSIZE", "warn env.misread NCCL_BUFFSIZE")
	wantHosts(t, result, "", "n1", "n2")
}

func TestNodesInDifferentTrafficClasses(t *testing.T) {
	nodes := threeNodes()[:2]
	nodes[0].File("etc/nccl.conf", "NCCL_IB_TC=106\n")
	result := run(settingsOn(t, strings.Replace(sound, "NCCL_IB_TC=106", "", 1), "", nodes...))
	checktest.Want(t, result, "warn env.traffic-class NCCL_IB_TC")
	checktest.Says(t, result, "It is 0 here, and 106 on n1.")
}

func TestWhatCannotBeKnownIsUnchecked(t *testing.T) {
	node := small("n1", "1", false)
	for launch, want := range map[string]string{
		"NCCL_IB_HCA=$(pick-nics)":            "env.hca-selection NCCL_IB_HCA",
		"NCCL_IB_GID_INDEX=$GID":              "env.gid-index NCCL_IB_GID_INDEX",
		"NCCL_SOCKET_IFNAME=<interface>":      "env.socket-ifname NCCL_SOCKET_IFNAME",
		"NCCL_TOPO_FILE=/opt/absent/topo.xml": "env.topo-file NCCL_TOPO_FILE",
	} {
		result := Judge(check.Selection{}, settingsOn(t, sound+launch, "", node))
		result.Findings = lists.Filter(result.Findings, func(f check.Finding) bool { return f.Severity != probe.Info })
		checktest.Want(t, result, "unchecked "+want)
	}
}

func TestAnUnknownListHidesNoOtherFault(t *testing.T) {
	result := run(settingsOn(t, sound+"NCCL_IB_HCA=$(pick-nics) NCCL_IB_GID_INDEX=1", "", small("n1", "1", false)))
	checktest.Want(t, result, "warn env.gid-index *", "unchecked env.hca-selection")
	checktest.Says(t, result, "as they would be without NCCL_IB_HCA")
}

func TestUnreadDevicesLeaveTheRulesAboutPortsUnchecked(t *testing.T) {
	settings := settingsOn(t, sound+"NCCL_DEBUGG=1", "", small("n1", "1", false))
	settings[0].Node.RDMAUnread = "no sysfs"
	checktest.Want(t, run(settings), "warn env.misspelt NCCL_DEBUGG",
		"unchecked env.hca-selection", "unchecked env.gid-index", "unchecked env.cross-nic", "unchecked env.gdr-off")
}

func TestASelectionLeavesOutARule(t *testing.T) {
	settings := settingsOn(t, sound+"NCCL_CROSS_NIC=1 NCCL_DEBUGG=1", "", small("n1", "1", false))
	checktest.Want(t, Judge(check.Selection{Without: check.Rules{CrossNIC}}, settings), "warn env.misspelt NCCL_DEBUGG")
}
