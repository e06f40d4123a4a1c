package env_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/probe/env"
	"fabricprobe/test/machine"
)

func TestOwnListInEachNodesConfSettlesDifferentNames(t *testing.T) {
	const launch = "mpirun -x NCCL_CROSS_NIC=0 -x NCCL_IB_TC=106 -x NCCL_SOCKET_IFNAME=eth ./app"
	first, second := machine.RailsReport()
	report := check(t, env.Options{From: sources(t, first, second), Launch: launch})
	wantFindings(t, report, "warn env.hca-selection", "warn env.hca-selection")
	for i, node := range []*machine.Node{first, second} {
		conf := write(t, []byte("NCCL_IB_HCA=mlx5\n"))
		script := strings.ReplaceAll(strings.Join(report.Findings[i].Fix, "\n"), "/etc/nccl.conf", conf)
		fixed, err := exec.Command("sh", "-ec", script+"\ncat "+conf).Output()
		if err != nil {
			t.Fatalf("%v in:\n%s", err, script)
		}
		node.File("etc/nccl.conf", string(fixed))
	}
	wantFindings(t, check(t, env.Options{From: sources(t, first, second), Launch: launch}))
}

func TestAListThatFitsOneNodeIsFaultedOnTheOther(t *testing.T) {
	first, second := machine.RailsReport()
	report := check(t, env.Options{From: sources(t, first, second), Launch: sound + "NCCL_IB_HCA==mlx5_0,mlx5_3,mlx5_5,mlx5_8 ./app"})
	wantFindings(t, report, "warn env.hca-selection")
	wantText(t, report, "n2: NCCL_IB_HCA,mlx5_3:1,mlx5_8:1,mlx5_1:1,mlx5_4:1\n", "Remove NCCL_IB_HCA from the launch line")
}

func TestAlikeNodesAreReportedOnce(t *testing.T) {
	nodes := []*machine.Node{small("n1", "1", false), small("n2", "2", false), small("n3", "3", false)}
	nodes[1].NIC("mlx5_1").GIDGap, nodes[2].NIC("mlx5_1").GIDGap = 2, 2
	report := check(t, env.Options{From: sources(t, nodes...), Launch: sound + "NCCL_IB_GID_INDEX=3 NCCL_DEBUGG=1 ./app"})
	wantFindings(t, report, "fail env.gid-index", "warn env.misspelt")
	wantText(t, report, "n2: NCCL_IB_GID_INDEX,mlx5_1:1\n", "The same holds on n3.", "\n: NCCL_DEBUGG\n")
	if len(report.Env) != 2 || !slices.Equal(report.Env[1].Hosts, []string{"n2", "n3"}) {
		t.Errorf("groups: %+v", report.Env)
	}
}

func TestNodesInDifferentTrafficClasses(t *testing.T) {
	first, second := small("n1", "1", false), small("n2", "2", false)
	first.File("etc/nccl.conf", "NCCL_IB_TC=106\n")
	report := check(t, env.Options{From: sources(t, first, second), Launch: strings.Replace(sound, "NCCL_IB_TC=106", "", 1) + "./app"})
	wantFindings(t, report, "warn env.traffic-class")
	wantText(t, report, "It is 0 here, and 106 on n1.")
}

func settingsOf(report *probe.Report) []string {
	var all []string
	for _, s := range report.Env[0].Settings {
		if !s.Overridden {
			all = append(all, fmt.Sprintf("%s=%s %s", s.Name, s.Value, filepath.Base(s.Origin)))
		}
	}
	return all
}

func TestEachSourceOverridesTheNext(t *testing.T) {
	home, node := t.TempDir(), small("n1", "1", true)
	for name, content := range map[string]string{
		".nccl.conf": "NCCL_IB_SL=3\nNCCL_IB_TC=3\nNCCL_IB_TIMEOUT=3\nNCCL_IB_TIMEOUT=9\n",
		"ucx.conf":   "UCX_IB_SL = 1\nUCX_IB_SL = 2\n[Grace]\nUCX_TLS=tcp\n",
	} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	node.File("etc/nccl.conf", "NCCL_IB_SL=4\nNCCL_IB_TIMEOUT=4\nNCCL_IB_RETRY_CNT=4\n")
	for name, value := range map[string]string{"HOME": home, "NCCL_IB_SL": "2", "NCCL_IB_TC": "2"} {
		t.Setenv(name, value)
	}
	options := env.Options{From: sources(t, node), Launch: "NCCL_IB_SL=1 srun ./app", NCCLVersion: "2.23"}
	want := []string{"NCCL_IB_RETRY_CNT=4 nccl.conf", "NCCL_IB_SL=1 launch line", "NCCL_IB_TC=2 environment", "NCCL_IB_TIMEOUT=3 .nccl.conf", "UCX_IB_SL=2 ucx.conf"}
	if got := settingsOf(check(t, options)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	t.Setenv("NCCL_CONF_FILE", write(t, []byte("NCCL_IB_TIMEOUT=5\n")))
	for version, want := range map[string]string{"2.23": "NCCL_IB_TIMEOUT=5 file", "22203": "NCCL_IB_TIMEOUT=3 .nccl.conf"} {
		options.NCCLVersion = version
		if got := settingsOf(check(t, options)); !slices.Contains(got, want) {
			t.Errorf("NCCL %s: %q lacks %q", version, got, want)
		}
	}
}

func TestCarriageReturnsInConfDependOnTheVersion(t *testing.T) {
	node := small("n1", "1", true)
	node.File("etc/nccl.conf", "NCCL_IB_HCA==mlx5_0,mlx5_1\r\n")
	options := env.Options{From: sources(t, node), NCCLVersion: "2.30.3"}
	wantFindings(t, check(t, options))
	options.NCCLVersion = "2.29.7"
	report := check(t, options)
	wantFindings(t, report, "warn env.hca-selection", "warn env.misread")
	wantText(t, report, "carriage return")
}

func TestAConfThatNCCLWouldMisreadIsNeverPassedInSilence(t *testing.T) {
	for _, conf := range []string{
		"NCCL_ALGO=Ring\r\n", "# site\rNCCL_ALGO=Ring\r", "# site\rNCCL_ALGO=Ring\r\n",
		"\ufeffNCCL_ALGO=Ring\n", "\xff\xfeN\x00C\x00", "NCCL_ALGO=Ring  \n", "NCCL_ALGO=Ring # fast\n",
		"NCCL_ALGO='Ring'\n", "NCCL_IB_SL=\"3\"\n", "NCCL_ALGO = Ring\n", "  NCCL_ALGO=Ring\n", "NCCL_ALGO: Ring\n", "NCCL_ALGO Ring\n",
	} {
		node := small("n1", "1", true)
		own := env.Options{From: sources(t, node), Launch: sound + "NCCL_CONF_FILE=" + write(t, []byte(conf)) + " ./app", NCCLVersion: "2.27"}
		node.File("etc/nccl.conf", conf)
		system := env.Options{From: sources(t, node), Launch: sound + "./app", NCCLVersion: "2.27"}
		for whose, options := range map[string]env.Options{"the user's": own, "the system's": system} {
			if got := graded(check(t, options)); !slices.Equal(got, []string{"warn env.misread"}) {
				t.Errorf("%q as %s: %q", conf, whose, got)
			}
		}
	}
}

func TestTopologyFileOverridesSysfs(t *testing.T) {
	node := small("n1", "1", false)
	node.VM = true
	node.Unplug("0000:12:00.0")
	node.Root("0000:00:0a.0", 0, machine.RootGen5).Add("0000:a0:00.0", machine.H100)
	options := env.Options{From: sources(t, node), Launch: sound + "./app"}
	report := check(t, options)
	wantFindings(t, report, "info env.gdr-off")
	wantText(t, report, "Set NCCL_TOPO_FILE")

	options.Launch = sound + "NCCL_TOPO_FILE=testdata/small.xml ./app"
	report = check(t, options)
	if wantFindings(t, report); report.Env[0].Ports[0].GPUClass != "PIX" {
		t.Errorf("ports: %+v", report.Env[0].Ports)
	}
}

func TestWhatCannotBeKnownIsUnchecked(t *testing.T) {
	from := sources(t, small("n1", "1", false))
	for _, c := range []struct{ launch, rule string }{
		{"NCCL_IB_HCA=$(pick-nics)", "env.hca-selection"},
		{"NCCL_IB_GID_INDEX=$GID", "env.gid-index"},
		{"NCCL_SOCKET_IFNAME=<interface>", "env.socket-ifname"},
		{"NCCL_TOPO_FILE=/opt/absent/topo.xml", "env.topo-file"},
	} {
		report := check(t, env.Options{From: from, Launch: sound + c.launch + " ./app"})
		if report.Verdict != probe.VerdictIncomplete || len(report.Unchecked) != 1 || report.Unchecked[0].Rule != c.rule {
			t.Errorf("%s: %s, %+v\n%s", c.launch, report.Verdict, report.Unchecked, text(report))
		}
	}
}

func TestAnUnknownListHidesNoOtherFault(t *testing.T) {
	report := check(t, env.Options{From: sources(t, small("n1", "1", false)), Launch: sound + "NCCL_IB_HCA=$(pick-nics) NCCL_IB_GID_INDEX=1 ./app"})
	wantFindings(t, report, "warn env.gid-index")
	wantText(t, report, "as they would be without NCCL_IB_HCA")
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]env.Options{
		"--nccl-version":        {NCCLVersion: "12.4"},
		"choose one":            {PID: 1, Launch: "srun x"},
		"no running process":    {PID: 1 << 30},
		"no process ID":         {PID: -1},
		"--launch: line 2, col": {Launch: "true\nmpirun -x 'NCCL_DEBUG=INFO"},
		"not a file's name":     {Launch: "env.go"},
		"absent":                {From: []string{"absent"}},
		"only one":              {From: []string{"-", "-"}},
	} {
		if _, err := env.Check(t.Context(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}
