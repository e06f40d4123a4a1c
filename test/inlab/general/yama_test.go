//go:build lab

package general_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
	"fabricprobe/test/simdev"
)

// Ubuntu restricts writes to another process's memory by default. In a guest, the test can choose the setting.
func testYama(t *testing.T, l *lab.Lab) {
	program, err := simdev.Compile(os.DirFS(harness.Root(t)), "test/simdev/testdata/provoke", "-libverbs")
	if err != nil {
		t.Fatal(err)
	}
	env := simdev.NewFabric(t).Env(simdev.Config{Node: "n1", Memlock: 1 << 30, Devices: []simdev.Device{
		simdev.RoCEDevice("near", "10.0.0.1", "fd00::1"), simdev.RoCEDevice("far", "10.0.0.2", "fd00::2"),
	}})
	guest := l.Node(1)
	for name, source := range map[string]string{"provoke": program, "device.so": strings.TrimPrefix(env[0], "LD_PRELOAD=")} {
		if result := (harness.Command{Path: "cp", Args: []string{source, filepath.Join(l.Dir, name)}}).Run(t); result.Status != 0 {
			t.Fatal(result)
		}
	}
	const setting = "/proc/sys/kernel/yama/ptrace_scope"
	plant(t, guest, fmt.Sprintf("mkdir /tmp/sim; cd /tmp/sim; cp %s/{provoke,device.so} .; touch state events; chown -R %s .",
		l.Dir, lab.User),
		"echo 0 >"+setting)
	for scope, want := range map[int]string{1: "done", 2: "ptrace_scope at most 1"} {
		got := guest.Run(t, fmt.Sprintf(`echo %d >%s && cd /tmp/sim &&
			%s env LD_PRELOAD=./device.so SIMDEV_FABRIC=. '%s' ./provoke ping-pong depth=200`,
			scope, setting, lab.AsUser, env[2]))
		if !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("ptrace_scope %d: want %q, got %v", scope, want, got)
		}
	}
}
