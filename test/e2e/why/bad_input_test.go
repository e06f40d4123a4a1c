package why_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"fabricprobe/test/encoded"
	"fabricprobe/test/harness"
	"fabricprobe/test/joblogs"
)

func TestBadInputIsNamed(t *testing.T) {
	t.Parallel()
	junk := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(junk)
	for phrase, content := range map[string]string{
		"binary data":         string(junk),
		"it is empty":         "",
		"no message or table": "Dear support, the job hangs.\n",
		"times its size":      strings.Repeat(string(encoded.Gzip(t, bytes.Repeat([]byte("all work and no play\n"), 1<<16))), 4000),
		"cut short":           "\x80\x02}q\x00(X\x07\x00\x00\x00entr",
		"more than the limit": "\x80\x02" + strings.Repeat("](", 1<<20),
		"code":                "\x80\x02cos\nsystem\nX\x09\x00\x00\x00touch ran\x85R.",
	} {
		command := why("trace_rank_0")
		command.Dir = folder(t, map[string]string{"trace_rank_0": content})
		if result := command.Run(t); result.Status != 2 || !strings.Contains(result.Stderr, phrase) || len(filesOf(t, command.Dir)) != 1 {
			t.Errorf("want %q: %v", phrase, result)
		}
	}
}

func TestAnEndlessLineEnds(t *testing.T) {
	t.Parallel()
	result := harness.Command{Path: "sh", Args: []string{"-c", `tr '\0' a </dev/zero | "$0" why -`, harness.Binary(t)}}.Run(t)
	if result.Status != 2 || !strings.Contains(result.Stderr, "longer than the limit") {
		t.Error(result)
	}
}

func TestWhatAFolderHoldsBesidesIsSkipped(t *testing.T) {
	t.Parallel()
	dir := folder(t, map[string]string{"out": joblogs.Raise(0, "KeyError: 1")})
	must(t, errors.Join(os.Symlink("loop", dir+"/loop"), os.Symlink(".", dir+"/self"), syscall.Mkfifo(dir+"/pipe", 0o600)))
	wantReport(t, why("--json", dir).Run(t).Report(t), "fail job.rank-failed 0", "in a loop", "pipe: it is no regular file")
}

func TestAnInputThatWasNotReadWholeIsNoPass(t *testing.T) {
	t.Parallel()
	job := joblogs.Job{Ranks: 2, PerNode: 1}
	dir := folder(t, map[string]string{"out": job.Start() + job.End(), "trace_rank_0": "\x80\x02}"})
	wantReport(t, why("--json", dir).Run(t).Report(t), "incomplete", "cut short")
}

func TestALogsTextStaysText(t *testing.T) {
	t.Parallel()
	job := joblogs.Job{Ranks: 2, PerNode: 1}
	for _, text := range []string{"$(id)", "`id`", "a;id", "-oProxyCommand=id", "<script>", "\x1b]0;title\a", "\u202eabc", "a'b"} {
		dir := folder(t, map[string]string{"out": job.Warn(0, "NET/IB : Got completion from peer "+text+"<1> with error 12, hca "+text) +
			job.Info(0, "NCCL_IB_HCA set to %s", text)})
		report := why("--json", dir).Run(t).Report(t)
		if wantReport(t, report, "fail job.path-failed"); strings.Contains(fmt.Sprint(report.Next), text) {
			t.Errorf("%q is in the commands %q", text, report.Next)
		}
		if strings.ContainsAny(why(dir).Run(t).Stdout, "\x1b\a\u202e") || strings.Contains(why("--format", "html", dir).Run(t).Stdout, "<script>") {
			t.Errorf("%q is printed as it came", text)
		}
	}
}
