package formats_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

func TestDamagedFilesAreRefused(t *testing.T) {
	t.Parallel()
	many := "[" + strings.Repeat("{},", 5_000_000) + "{}]}"
	const head = `{"schema": 1, "command": "node", "verdict": `
	for _, c := range []struct{ command, content, phrase string }{
		{"node --from", `{"fabricprobe_snapshot":1}`, "no facts"},
		{"node --from", `{"fabricprobe_snapshot":1, "rdma": ` + many, "entries"},
		{"report", head + `"pass", "links": ` + many, "entries"},
		{"report", head + `"fail", "findings": []}`, "add up to pass"},
		{"report", head + `"fine"}`, `"fine"`},
		{"report", head + `"pass", "findings": [{"rule": "a.b", "severity": "fatal"}]}`, `"fatal"`},
		{"topo --config", strings.Repeat("a.", 20_000) + "a=1", "limit of 64"},
		{"topo --config", "a=" + strings.Repeat("[", 500_000), "limit of 64"},
	} {
		want(t, harness.Run(t, append(strings.Fields(c.command), tempFile(t, "file", c.content))...), 2, c.phrase)
	}
}

func TestUnreadablePortsAreNoPass(t *testing.T) {
	t.Parallel()
	n := smallNode(1)
	files := n.FS()
	for name := range files {
		if strings.HasSuffix(name, "/ports/1/state") {
			files[name] = &fstest.MapFile{Mode: fs.ModeDir}
		}
	}
	source := tempFile(t, "node.tar", string(machine.Tar(t, files, "")))
	for _, args := range [][]string{{"env", "--from", source}, {"traffic", "--since", source, "--from", source}} {
		if result := run(t, nil, append(args, "--json")...); result.Report(t).Verdict != probe.VerdictIncomplete {
			t.Errorf("%s: %v", args[0], result)
		}
	}
}

func TestTheOutputReplacesNothingThatTheJobNeeds(t *testing.T) {
	t.Parallel()
	const content = "NCCL_DEBUG=WARN\n"
	for _, script := range []string{
		`NCCL_CONF_FILE=file "$0" env -o file`, `"$0" env --launch 'NCCL_TOPO_FILE=file srun a' -o ./file`,
		`"$0" env --launch '. ./file; srun a' -o file`, `"$0" traffic -o file -- sh file`, `"$0" node --from - -o file <file`,
	} {
		file := tempFile(t, "file", content)
		result := harness.Command{Path: "sh", Args: []string{"-c", script, harness.Binary(t)}, Dir: filepath.Dir(file)}.Run(t)
		if result.Status != 2 || !strings.Contains(result.Stderr, "name another file") || read(t, file) != content {
			t.Errorf("%s: %v", script, result)
		}
	}
}

func TestAReplacedFileKeepsItsOwner(t *testing.T) {
	t.Parallel()
	file, owner := tempFile(t, "report", ""), os.Getuid()
	if os.Chown(file, 4242, 4242) == nil {
		owner = 4242
	}
	run(t, nil, "env", "-o", file)
	var stat syscall.Stat_t
	if err := syscall.Stat(file, &stat); err != nil || int(stat.Uid) != owner || stat.Size == 0 {
		t.Errorf("%v: %+v", err, stat)
	}
}

func TestAWrappedJobKeepsIgnoringItsSignals(t *testing.T) {
	t.Parallel()
	const show = "grep SigIgn /proc/self/status"
	for _, command := range []string{"traffic", "bind"} {
		script := `trap '' TERM USR1 PIPE QUIT; ` + show + `; "$0" ` + command + ` -o /dev/null -- ` + show
		result := harness.Command{Path: "sh", Args: []string{"-c", script, harness.Binary(t)}}.Run(t)
		if lines := strings.Split(result.Stdout, "\n"); len(lines) != 3 || lines[0] != lines[1] {
			t.Errorf("%s: %v", command, result)
		}
	}
}
