// Package formats_test runs the real binary's output flags and formats, on a report of every command.
package formats_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	must(t, err)
	return string(data)
}

func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	name = filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

// run uses an empty site file unless the arguments name one, so that this machine's plays no part.
func run(t *testing.T, env []string, args ...string) harness.Result {
	t.Helper()
	return harness.Command{Args: slices.Concat(args[:1], []string{"--config", os.DevNull}, args[1:]), Env: env}.Run(t)
}

func want(t *testing.T, result harness.Result, status int, phrases ...string) {
	t.Helper()
	if result.Status != status {
		t.Errorf("want status %d: %v", status, result)
	}
	for _, phrase := range phrases {
		if !strings.Contains(result.Stdout+result.Stderr, phrase) {
			t.Errorf("want %q: %v", phrase, result)
		}
	}
}

// validate holds a document against docs/KIND.schema.json.
func validate(t *testing.T, kind, document string) error {
	t.Helper()
	schema, err := jsonschema.NewCompiler().Compile(filepath.Join(harness.Root(t), "docs", kind+".schema.json"))
	must(t, err)
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// smallNode is healthy, and has two rails, each with a GPU and a NIC under a switch.
func smallNode(number int) *machine.Node {
	n := machine.Boot(machine.New(fmt.Sprint("n", number)))
	for rail := range 2 {
		bus := func(offset, device int) string { return fmt.Sprintf("0000:%d%d:0%d.0", rail+1, offset, device) }
		up := n.Root(bus(0, 1), rail, machine.RootGen5).Add(bus(1, 0), machine.PEX89Up)
		up.Add(bus(2, 0), machine.PEX89Down).Add(bus(3, 0), machine.H100)
		up.Add(bus(2, 1), machine.PEX89Down).Add(bus(4, 0), machine.ConnectX7)
		n.AddRoCE(fmt.Sprint("mlx5_", rail), bus(4, 0), 400, fmt.Sprintf("10.0.%d.%d/24", rail, number))
	}
	return n
}

// faultyNode has a port that is down, and a switch port that redirects.
func faultyNode(number int) *machine.Node {
	n := smallNode(number)
	n.NIC("mlx5_1").State = machine.NoCable
	n.At("0000:12:00.0").ACSControl = machine.ACSIsolating
	return n
}

func archive(t *testing.T, n *machine.Node) string {
	t.Helper()
	return tempFile(t, n.Name+".tar", string(n.Tar(t)))
}
