package simdev_test

import (
	"embed"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"fabricprobe/test/simdev"
)

//go:embed testdata/provoke
var provokeSources embed.FS

var provokeProgram = sync.OnceValues(func() (string, error) {
	return simdev.Compile(provokeSources, "testdata/provoke", "-libverbs")
})

// anyMemlock keeps the tests apart from the machine's own limit.
const anyMemlock = 1 << 30

// roceNode has the two devices that provoke connects.
func roceNode(mode simdev.Mode, faults ...simdev.Fault) simdev.Config {
	return simdev.Config{Node: "n1", Mode: mode, Memlock: anyMemlock, Faults: faults, Devices: []simdev.Device{
		simdev.RoCEDevice("near", "10.0.0.1", "fd00::1"),
		simdev.RoCEDevice("far", "10.0.0.2", "fd00::2"),
	}}
}

func infiniBandNode(mode simdev.Mode) simdev.Config {
	node := simdev.Config{Node: "n1", Mode: mode, Memlock: anyMemlock, Devices: []simdev.Device{
		simdev.InfiniBandDevice("near", 7),
		simdev.InfiniBandDevice("far", 9),
	}}
	for _, device := range node.Devices {
		device.Ports[0].PKeys = []uint16{0xffff, 0x8002, 0x0002, 0}
	}
	return node
}

func provokeCommand(t *testing.T, fabric *simdev.Fabric, node simdev.Config, args string) *exec.Cmd {
	t.Helper()
	program, err := provokeProgram()
	if err != nil {
		t.Fatal(err)
	}
	return fabric.Command(node, program, strings.Fields(args)...)
}

// provoke runs one scenario and returns its lines joined by "; ".
func provoke(t *testing.T, fabric *simdev.Fabric, node simdev.Config, args string) string {
	t.Helper()
	return strings.ReplaceAll(strings.TrimSpace(start(t, provokeCommand(t, fabric, node, args))()), "\n", "; ")
}

// start runs a command that must succeed within a minute, and returns a function that waits for its output.
func start(t *testing.T, command *exec.Cmd) (wait func() string) {
	t.Helper()
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	deadline := time.AfterFunc(time.Minute, func() { _ = command.Process.Kill() })
	return func() string {
		t.Helper()
		defer deadline.Stop()
		if err := command.Wait(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, &output)
		}
		return output.String()
	}
}

// wantReason checks that there is one failure, for this reason, or none if the reason is empty.
func wantReason(t *testing.T, kind string, failures []simdev.Failure, reason string) {
	t.Helper()
	if reason == "" && len(failures) == 0 {
		return
	}
	if reason == "" || len(failures) != 1 || !strings.Contains(failures[0].Reason, reason) {
		t.Errorf("%s: %v, want %q", kind, failures, reason)
	}
}

// outcome is a scenario, what it prints, and the one refusal or loss that it causes, if any.
type outcome struct{ args, prints, refusal, loss string }

func (o outcome) check(t *testing.T, node simdev.Config) {
	t.Helper()
	t.Run(node.Mode.String()+" "+o.args, func(t *testing.T) {
		t.Parallel()
		fabric := simdev.NewFabric(t)
		if got := provoke(t, fabric, node, o.args); got != o.prints {
			t.Errorf("printed %q, want %q", got, o.prints)
		}
		wantReason(t, "refusals", fabric.Refusals(), o.refusal)
		wantReason(t, "losses", fabric.Losses(), o.loss)
	})
}
