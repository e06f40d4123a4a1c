//go:build lab

package simdev_test

import (
	"fmt"
	"strings"
	"testing"

	"fabricprobe/test/lab"
	"fabricprobe/test/simdev"
)

// Ubuntu restricts writes to another process's memory by default. In a guest, the test can choose the setting.
func TestAUserCanMoveBytesUnderYama(t *testing.T) {
	program, err := provokeProgram()
	if err != nil {
		t.Fatal(err)
	}
	env := simdev.NewFabric(t).Env(roceNode(simdev.Strict))
	guest := lab.Boot(t, lab.Options{Nodes: 1, Rails: lab.NoRails}).Node(1)
	guest.MustRun(t, fmt.Sprintf("mkdir /tmp/sim; cd /tmp/sim; cp '%s' provoke; cp '%s' device.so; touch state events; chown -R %s .",
		program, strings.TrimPrefix(env[0], "LD_PRELOAD="), lab.User))
	for scope, want := range map[int]string{1: "done", 2: "ptrace_scope at most 1"} {
		got := guest.Run(t, fmt.Sprintf(`echo %d >/proc/sys/kernel/yama/ptrace_scope && cd /tmp/sim &&
			setpriv --reuid %[2]s --regid %[2]s --init-groups env LD_PRELOAD=./device.so SIMDEV_FABRIC=. '%s' ./provoke ping-pong depth=200`,
			scope, lab.User, env[2]))
		if !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("ptrace_scope %d: want %q, got %v", scope, want, got)
		}
	}
}
