//go:build soak

package simdev_test

import (
	"os/exec"
	"testing"

	"fabricprobe/test/simdev"
)

// More processes are killed than the fabric has slots for, so it must reuse theirs.
func TestWavesOfKilledProcessesLeaveTheFabricUsable(t *testing.T) {
	const waves, atOnce = 5, 512
	fabric, node := simdev.NewFabric(t), roceNode(simdev.Strict)
	for range waves {
		var commands []*exec.Cmd
		for range atOnce {
			command := provokeCommand(t, fabric, node, "hold")
			if err := command.Start(); err != nil {
				t.Fatal(err)
			}
			commands = append(commands, command)
		}
		eventually(t, "every QP", func() bool { return fabric.Live("n1").QPs == 2*atOnce })
		if got := provoke(t, fabric, node, "ping-pong depth=200"); got != "done" {
			t.Errorf("ping-pong printed %q", got)
		}
		for _, command := range commands {
			_ = command.Process.Kill()
			_ = command.Wait()
		}
		if got := fabric.Live("n1"); got != (simdev.Counts{}) {
			t.Fatalf("still live: %+v", got)
		}
	}
	wantReason(t, "refusals", fabric.Refusals(), "")
}
