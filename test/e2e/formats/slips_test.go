package formats_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

// savedKinds returns a folder with one file of each kind that fabricprobe writes.
func savedKinds(t *testing.T) string {
	t.Helper()
	dir, source := t.TempDir(), smallNode(1).Write(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	run(t, nil, "node", "--from", source, "--save", in("snapshot"), "--json", "-o", in("report"))
	run(t, nil, "report", in("report"), "-o", in("text"))
	run(t, nil, "bind", "--save", in("trace"), "--", "true")
	return dir
}

func TestSlipsAreNamedAndChangeNoFile(t *testing.T) {
	t.Parallel()
	dir := savedKinds(t)
	must(t, os.Symlink("snapshot", filepath.Join(dir, "link")))
	contents := func() string {
		names, err := filepath.Glob(filepath.Join(dir, "*"))
		must(t, err)
		var all strings.Builder
		for _, name := range names {
			all.WriteString(name + read(t, name))
		}
		return all.String()
	}
	before := contents()
	for line, phrase := range map[string]string{
		"report snapshot":      "a snapshot, which `fabricprobe node --from` judges",
		"report trace":         "a binding trace, which `fabricprobe bind --from` judges",
		"report text":          "as text, which no command reads; a report is saved with `--json",
		"node --from report":   "a report, which `fabricprobe report` prints",
		"node --from trace":    "a binding trace",
		"diff snapshot text":   "a report as text",
		"bind --from snapshot": "a snapshot, which",
		"bind --from report":   "a report, which",
		"node snapshot":        "goes after --from",
		"--json node":          "flags go after its name",
		"pair --via ssh n2":    "put quotes around",

		"report report --format html -o report": "--output would replace report, which is also the input",
		"diff snapshot link -o ./snapshot":      "--output would replace",
		"node --from link -o snapshot":          "which is also --from",
		"env --from snapshot -o snapshot":       "which is also --from",
		"node --like snapshot --save snapshot":  "--save would replace snapshot, which is also --like",
		"node --since snapshot -o snapshot":     "which is also --since",
		"node --save %h -o ./%h":                "which is also --save",
		"bind --from trace -o trace":            "which is also --from",
		"node --save --json":                    "--save needs a value, and is followed by --json",
		"node --save -o x":                      "is followed by -o",
		"bind -o -- true":                       "--output needs a value, and is followed by --",
		"topo --fabric --format=json":           "--fabric needs a value",
	} {
		result := harness.Command{Args: strings.Fields(line), Dir: dir}.Run(t)
		if want(t, result, 2, phrase); result.Stdout != "" || contents() != before {
			t.Fatalf("%s printed a report or changed a file: %v", line, result)
		}
	}
}

func TestCompletionDescribesAFlagAsHelpDoes(t *testing.T) {
	t.Parallel()
	want(t, harness.Run(t, "__complete", "pair", "--ss"), 0, "--ssh\tstart the far end on HOST with ssh")
}

func TestARailIsPlainlyOKOnlyIfJudgedAndFaultless(t *testing.T) {
	t.Parallel()
	for fields, status := range map[string]string{
		`"mtu": 4096`:                      "ok",
		`"unjudged": "A job is using it."`: "works, speed not judged",
		`"faults": [{"rule": "pair.packet-loss", "severity": "warn"}]`: "works, with pair.packet-loss",
	} {
		const end = `{"host": "n1", "device": "mlx5_0", "port": 1}`
		link := `{"local": ` + end + `, "remote": ` + end + `, "rail": 0, "status": "ok", ` + fields + `}`
		file := tempFile(t, "pair.json", `{"schema": 1, "command": "pair", "verdict": "pass", "links": [`+link+`]}`)
		want(t, run(t, nil, "report", file), 0, "n1 mlx5_0:1  "+status+"\n")
	}
}
