package node_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

func troubled() *machine.Node {
	n := machine.RoCEHGX(2)
	n.SlurmdMemlock = "65536"
	n.NIC("mlx5_1").State = machine.SwitchedOff
	n.NIC("mlx5_2").Gbps = 200
	n.NIC("mlx5_3").Address = ""
	n.NIC("mlx5_4").Address = "10.0.5.9/24"
	n.NIC("mlx5_6").NoFile = true
	n.NIC("mlx5_7").MTU = 1500
	n.Unplug(machine.HGXGPU(7))
	delete(n.Modules, "nvidia_peermem")
	return n
}

func TestTextLeadsWithTheVerdictAndFitsThePage(t *testing.T) {
	healthy, faulty := tempFile(t, machine.RoCEHGX(1).Tar(t)), tempFile(t, troubled().Tar(t))
	first, second := machine.RailsReport()
	for _, c := range []struct {
		args   []string
		status int
		start  string
		holds  []string
	}{
		{[]string{"node", "--from", healthy}, 0, "INCOMPLETE  node n1: no findings",
			[]string{"* mlx5_0:1   active  400 Gb/s  Eth   0000:1a:00.0", "GID 3 10.0.0.1 eth0", "8 x H100"}},
		{[]string{"node", "--from", faulty, "--like", healthy}, 1, "FAIL  node n2", []string{"ip link set dev eth1 up", "diff.gpu-count"}},
		{[]string{"diff", healthy, faulty}, 1, "FAIL  diff", []string{"n2: odd in gpu-count, nic-count"}},
		{[]string{"diff", tempFile(t, first.Tar(t)), tempFile(t, second.Tar(t))}, 0, "WARN  diff", []string{
			"mlx5_3:1  400 Gb/s  10.0.1.0/24  mlx5_1:1  400 Gb/s  10.0.1.0/24",
			"  # n2\n  NCCL_IB_HCA==mlx5_0:1,mlx5_1:1,mlx5_4:1,mlx5_5:1\n",
		}},
	} {
		result := fabricprobe(t, c.args...)
		if result.Status != c.status || !strings.HasPrefix(result.Stdout, c.start) || result.Stderr != "" {
			t.Errorf("want status %d and %q:\n%s", c.status, c.start, result)
		}
		mustContain(t, result.Stdout, c.holds...)
		for line := range strings.SplitSeq(result.Stdout, "\n") {
			if utf8.RuneCountInString(line) > 100 {
				t.Errorf("over 100 columns: %s", line)
			}
		}
	}
}

func TestAsAJobProlog(t *testing.T) {
	n := machine.InfiniBandHGX(1)
	n.NIC("mlx5_3").Gbps = 200
	from := tempFile(t, n.Tar(t))
	site := func(text string) string { return tempFile(t, []byte(text)) }
	for _, c := range []struct {
		args   []string
		status int
		line   string
	}{
		{nil, 0, "warn rdma.rate-low mlx5_3:1: "},
		{[]string{"--fail-on", "warn"}, 1, "warn rdma.rate-low"},
		{[]string{"--fail-on", "warn", "--ignore", "rdma.rate-low:mlx5_3:1"}, 0,
			"incomplete: 4 rules not checked: the source has nothing from NVML"},
		{[]string{"--config", site(`fabric = ["mlx5_0", "mlx5_9"]`)}, 1, "fail rdma.port-down mlx5_9:1"},
		{[]string{"--config", site(`fabric = ["mlx5_9"]`), "--fabric", "mlx5_0,mlx5_1,mlx5_2,mlx5_4,mlx5_5,mlx5_6,mlx5_7"},
			0, "incomplete"},
		{[]string{"--config", site("[expect]\ngpus = 9\nports = 8")}, 1,
			"fail diff.gpu-count: The node has 8 GPUs, and the site file expects 9."},
	} {
		result := fabricprobe(t, slices.Concat([]string{"node", "--from", from, "--format", "line", "--timeout", "60"}, c.args)...)
		if result.Status != c.status || !strings.HasPrefix(result.Stdout, c.line) || strings.Count(result.Stdout, "\n") != 1 {
			t.Errorf("%q: want status %d and one line from %q:\n%s", c.args, c.status, c.line, result)
		}
	}
}

func TestStandardInputAndSavingByHostName(t *testing.T) {
	dir := t.TempDir()
	piped := run(t, harness.Command{Stdin: string(troubled().Tar(t)), Dir: dir}, "node", "--from", "-", "--save", "%h.json", "--json")
	host, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	saved := fabricprobe(t, "node", "--from", filepath.Join(dir, host+".json"), "--json")
	if want := faults(piped.Report(t)); len(want) < 6 || !slices.Equal(faults(saved.Report(t)), want) {
		t.Errorf("piped:\n%s\nsaved:\n%s", piped, saved)
	}
}

func TestWhatCannotRunGetsOneLine(t *testing.T) {
	good := tempFile(t, machine.Boot(machine.New("n1")).Tar(t))
	for want, args := range map[string][]string{
		"absent: no such file":         {"node", "--from", "absent"},
		`--from cannot be ""`:          {"node", "--from", ""},
		`--pid cannot be "0"`:          {"node", "--pid", "0"},
		"no running process 999999999": {"node", "--pid", "999999999"},
		"holds no sys/":                {"node", "--from", t.TempDir()},
		"cannot write":                 {"node", "--from", good, "--save", "absent/n1.json"},
		"fabric ports named (typo)":    {"diff", good, good, "--fabric", "typo"},
		"at least two sources":         {"diff", good},
		"/dev/null: it is empty":       {"diff", good, good, os.DevNull},
	} {
		result := fabricprobe(t, args...)
		if result.Status != 2 || result.Stdout != "" || !strings.Contains(result.Stderr, want) || strings.Count(result.Stderr, "\n") != 1 {
			t.Errorf("want status 2 and %q:\n%s", want, result)
		}
	}
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	const nasty = "\x1b]0;x\a\u009b2J\u202e\r"
	n := troubled()
	n.Name, n.Kernel = "n"+nasty+"2", "6"+nasty+"8"
	for _, nic := range n.NICs {
		nic.Name, nic.Netdev, nic.Firmware = nasty+nic.Name, nasty+nic.Netdev, "1"+nasty+"2"
	}
	from, healthy := tempFile(t, n.Tar(t)), tempFile(t, machine.RoCEHGX(1).Tar(t))
	for _, format := range []string{"text", "line", "json"} {
		for _, args := range [][]string{{"node", "--from", from}, {"diff", from, healthy}, {"node", "--from", "absent" + nasty}} {
			result := fabricprobe(t, append(args, "--format", format)...)
			output := result.Stdout + result.Stderr
			if result.Status == 0 || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }) {
				t.Errorf("%s as %s: status %d, and %q", args[0], format, result.Status, output)
			}
		}
	}
}

// The commands of a fix are run with stand-ins, which must get a hostile name as one plain word.
func TestPastedFixTreatsNamesAsText(t *testing.T) {
	const name = "e;touch${IFS}owned;'$(touch${IFS}owned)"
	n := machine.RoCEHGX(1)
	n.NIC("mlx5_1").State, n.NIC("mlx5_1").Netdev = machine.SwitchedOff, name
	fix := fabricprobe(t, "node", "--json", "--from", tempFile(t, n.Tar(t))).Report(t).Findings[0].Fix
	dir := t.TempDir()
	result := harness.Command{Path: "bash", Dir: dir, Args: []string{"-c", `ip() { echo "$4"; }` + "\n" + strings.Join(fix, "\n")}}.Run(t)
	if left, _ := os.ReadDir(dir); result.Stdout != name+"\n" || len(left) > 0 {
		t.Errorf("the fix %q left %v:\n%s", fix, left, result)
	}
}

// A named pipe that nobody writes to stands in for an attribute whose read never returns.
func TestDeviceThatNeverAnswersIsNamed(t *testing.T) {
	t.Parallel()
	n := machine.Boot(machine.TwoPortsReport())
	n.AddInfiniBand("mlx5_0", "0000:41:00.0", 200)
	n.AddInfiniBand("mlx5_1", "0000:41:00.1", 200)
	root := n.Write(t)
	attribute := filepath.Join(root, "sys/class/infiniband/mlx5_1/fw_ver")
	if err := os.Remove(attribute); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mkfifo(attribute, 0o600); err != nil {
		t.Fatal(err)
	}
	report := fabricprobe(t, "node", "--from", root, "--timeout", "8", "--json").Report(t)
	if got, want := faults(report), []string{"node.unresponsive mlx5_1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if port := report.Node.Ports[0]; port.State != "ACTIVE" {
		t.Errorf("the other device reads as %+v", port)
	}
}
