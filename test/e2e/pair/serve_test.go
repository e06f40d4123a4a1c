package pair_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/kballard/go-shellquote"

	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

func TestServeMakesASecretAndPrintsTheCommand(t *testing.T) {
	r := newRig(t, 1)
	line := r.serve([]string{"FABRICPROBE_TOKEN="}, "--once")
	if !regexp.MustCompile(`^FABRICPROBE_TOKEN=[0-9a-f]{48} fabricprobe pair 127\.0\.0\.1:\d+$`).MatchString(line) {
		t.Fatalf("got %q", line)
	}
	wantRefusal(t, r.run("pair", r.address), "do not share the secret")
	wantEqual(t, "QPs made for a stranger", len(r.QPs()), 0)

	pasted := strings.Replace(line, "fabricprobe", harness.Binary(t), 1) + " --json --test reach"
	wantFindings(t, r.report(harness.Command{Path: "sh", Args: []string{"-c", pasted}, Env: r.Env(r.a)}.Run(t)))
	must(t, r.server.Wait())
}

func TestTheSecretMayComeFromAFile(t *testing.T) {
	r := newRig(t, 1)
	path := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(path, []byte("\ufeff"+secret+"\r\n"), 0o600))
	if line := r.serve(nil, "--token-file", path); strings.Contains(line, "TOKEN") {
		t.Errorf("the secret was printed: %q", line)
	}
	wantFindings(t, r.pair("--test", "reach"))
}

func descriptors(t *testing.T, pid int) int {
	t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	must(t, err)
	return len(open)
}

// wantReleased waits for the server to hold what it held when idle, and no worker.
func (r *rig) wantReleased(idle int) {
	r.t.Helper()
	eventually(r.t, "the server to release everything", func() bool {
		return r.Live("b") == simdev.Counts{} && descriptors(r.t, r.server.Process.Pid) == idle
	})
}

func TestNoCallerStopsTheServer(t *testing.T) {
	r := newRig(t, 1).paced()
	r.serve([]string{token})
	idle := descriptors(t, r.server.Process.Pid)

	var strangers []net.Conn
	for _, said := range slices.Concat([]string{"GET / HTTP/1.0\r\n\r\n", "\x16\x03\x01\xff\xff",
		string(bytes.Repeat([]byte{0xff}, 1<<16))}, make([]string, 200)) {
		conn, err := net.Dial("tcp", r.address)
		must(t, err)
		_, _ = conn.Write([]byte(said))
		strangers = append(strangers, conn)
	}
	caller := r.startLoad("-D", "60")
	wantRefusal(t, r.run("pair", r.address), "busy")
	must(t, caller.Process.Signal(syscall.SIGKILL))
	eventually(t, "the killed caller's QPs to go", func() bool { return r.Live("a") == simdev.Counts{} && r.Live("b") == simdev.Counts{} })

	wantFindings(t, r.pair(brief...))
	for _, conn := range strangers {
		must(t, conn.Close())
	}
	r.wantReleased(idle)
}

// via returns a command that starts the far end on node b, after running a script.
func (r *rig) via(script string) string {
	path := filepath.Dir(harness.Binary(r.t)) + ":" + os.Getenv("PATH")
	return shellquote.Join(slices.Concat([]string{"env", "PATH=" + path}, r.Env(r.b),
		[]string{"sh", "-c", script + `; exec "$@"`, "sh"})...)
}

func TestViaNeedsNoServerAndMindsNoBanner(t *testing.T) {
	r := newRig(t, 1)
	via := r.via(`printf 'Welcome\n\033[31m{"id":1}\0no newline'; echo motd >&2`)
	report := r.report(harness.Command{Args: append([]string{"pair", "--json", "--via", via}, brief...), Env: r.Env(r.a)}.Run(t))
	wantEqual(t, "the far address", report.Links[0].Remote.Address, "10.0.0.2")
	wantFindings(t, report)
	wantEqual(t, "what the far end still holds", r.Live("b"), simdev.Counts{})
}

func TestViaNamesWhatWentWrong(t *testing.T) {
	r := newRig(t, 1)
	const clash = `printf '\0fabricprobe peer\n'; head -c 1 >/dev/null; printf '\0\0\0\035{"id":1,"body":{"version":9}}'; cat >/dev/null`
	for phrase, flags := range map[string][]string{
		"not installed there":     {"--via", r.via(":"), "--remote-path", "no-such-fabricprobe"},
		"version clash":           {"--via", r.via(clash)},
		"it said: no such pod":    {"--via", r.via("echo no such pod >&2; exit 1")},
		"cannot run no-such-tool": {"--via", "no-such-tool exec"},
		"--timeout of 1s":         {"--via", r.via("exec cat 3>&1 >/dev/null"), "--timeout", "1"},
		"has no RDMA device":      {"--via", (&rig{Fabric: r.Fabric, t: t, b: simdev.Config{Node: "bare"}}).via(":")},
	} {
		wantRefusal(t, r.run(append([]string{"pair"}, flags...)...), phrase)
	}
}
