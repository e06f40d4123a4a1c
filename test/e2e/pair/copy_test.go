package pair_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kballard/go-shellquote"
)

// farEnd returns the flags that copy the binary to node b, through a command that takes the words after it.
func (r *rig) farEnd(temporary string, through ...string) []string {
	via := slices.Concat([]string{"env"}, r.Env(r.b), []string{"TMPDIR=" + temporary}, through)
	return []string{"pair", "--copy", "--via", shellquote.Join(via...)}
}

func wantEmpty(t *testing.T, folder string) {
	t.Helper()
	if left, err := os.ReadDir(folder); err != nil || len(left) > 0 {
		t.Errorf("%s still holds %v (%v)", folder, left, err)
	}
}

func TestACopyRunsUnderEachShellAndLeavesNothing(t *testing.T) {
	for name, through := range map[string][]string{
		"sh":                    nil,
		"bash after its banner": {"bash", "-c", "echo Welcome; echo a warning >&2; exec bash"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, 1)
			folder := filepath.Join(t.TempDir(), "it's $(a) folder")
			must(t, os.Mkdir(folder, 0o700))
			report := r.report(r.run(slices.Concat(r.farEnd("/no/such/folder", through...), brief, []string{"--json", "--remote-path", folder})...))
			wantEqual(t, "rails", rails(report), []string{"mlx5_0:1-mlx5_0:1 ok"})
			wantEmpty(t, folder)
		})
	}
}

func TestACopyThatFailsNamesTheCauseAndLeavesNothing(t *testing.T) {
	// replaced puts a script in place of one of the far end's programs.
	replaced := func(program, script string) []string {
		folder := t.TempDir()
		must(t, os.WriteFile(filepath.Join(folder, program), []byte("#!/bin/sh\n"+script), 0o700))
		return []string{"PATH=" + folder + ":" + os.Getenv("PATH")}
	}
	for phrase, through := range map[string][]string{
		"the far end is Linux ppc64le":      replaced("uname", "echo Linux ppc64le"),
		"does not fit in":                   {"sh", "-c", "ulimit -f 100; exec sh"},
		"did not arrive whole":              {"bash", "-c", `exec sh < <(exec stdbuf -o0 tr '\377' x 2>&-)`},
		"cannot make a folder in /no/such":  {"TMPDIR=/no/such"},
		"--copy needs uname at the far end": {"/bin/sh", "-c", "PATH=/no/such exec /bin/sh"},
		"--copy needs sh at the far end":    {"PATH=/no/such"},
		"signal: killed":                    replaced("sha256sum", `kill -KILL "$SHELL_ID"`),
	} {
		t.Run(phrase, func(t *testing.T) {
			r, folder := newRig(t, 1), t.TempDir()
			if phrase == "signal: killed" {
				through = append(through, "sh", "-c", "SHELL_ID=$$ exec sh")
			}
			wantRefusal(t, r.run(r.farEnd(folder, through...)...), phrase)
			wantEmpty(t, folder)
		})
	}
}

func TestAFarEndWithoutTheBinaryIsOfferedACopy(t *testing.T) {
	wantRefusal(t, newRig(t, 1).run("pair", "--via", "env PATH=/no/such"), "add --copy")
}
