//go:build lab

package lab

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
)

func TestFailedBootShowsTheConsole(t *testing.T) {
	_, err := New(t.Context(), Options{Nodes: 1, QEMUArgs: []string{"-device", "no-such-device"}})
	if err == nil || !strings.Contains(err.Error(), "no-such-device") {
		t.Errorf("got %v", err)
	}
}

// The test starts itself as a child, which starts a guest and is killed outright.
func TestQEMUEndsWithItsOwner(t *testing.T) {
	const isChild = "LAB_TEST_CHILD"
	if os.Getenv(isChild) != "" {
		// A guest that loses the lab ends by itself, so this one is never let run.
		options := Options{Nodes: 1, Rails: NoRails, QEMUArgs: []string{"-S"}}.withDefaults()
		l := &Lab{Dir: t.TempDir(), private: t.TempDir(), options: options, net: newSwitch(false)}
		k, err := findKernel("")
		if err != nil {
			t.Fatal(err)
		}
		if err := writeInitramfs(l.initramfs(), k); err != nil {
			t.Fatal(err)
		}
		q, err := l.startQEMU(1, k)
		if err != nil {
			t.Fatal(err)
		}
		select {
		case <-q.exited:
			t.Fatal(q.consoleTail())
		case <-time.After(time.Second):
		}
		fmt.Print(q.cmd.Process.Pid)
		t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	child := harness.Command{
		Path: os.Args[0], Args: []string{"-test.run=^" + t.Name() + "$"},
		Env: []string{isChild + "=1", "TMPDIR=" + t.TempDir()}, Timeout: DefaultTimeout,
	}.Run(t)
	if _, err := strconv.Atoi(child.Stdout); err != nil || child.Status != 128+int(syscall.SIGKILL) {
		t.Fatal(child)
	}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if command, _ := os.ReadFile("/proc/" + child.Stdout + "/cmdline"); len(command) == 0 {
			return
		}
	}
	t.Errorf("QEMU, process %s, lives on", child.Stdout)
}
