// Package simdev gives tests a simulated RDMA device: a verbs library, preloaded into a process,
// whose nodes reach each other through a shared folder. See docs/simulated-device.md.
//
//	fabric := simdev.NewFabric(t)
//	node := simdev.Config{Node: "a", Devices: []simdev.Device{simdev.RoCEDevice("mlx5_0", "10.0.0.1")}}
//	output, err := fabric.Command(node, binary, "pair", "--self").Output()
//	refusals := fabric.Refusals()
package simdev

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// The files of a fabric's folder.
const (
	stateFile  = "state"
	eventsFile = "events"
)

// Fabric is the network that one test's simulated nodes share. Its methods fail that test on an error.
type Fabric struct {
	t   testing.TB
	dir string
}

// NewFabric returns an empty fabric that lasts until the test ends.
func NewFabric(t testing.TB) *Fabric {
	t.Helper()
	fabric := &Fabric{t: t, dir: t.TempDir()}
	for _, name := range []string{stateFile, eventsFile} {
		fabric.must(os.WriteFile(fabric.path(name), nil, 0o600))
	}
	return fabric
}

// Env returns the variables, as NAME=value, that make a process and its children run on a node.
func (f *Fabric) Env(node Config) []string {
	f.t.Helper()
	encoded, err := node.encode()
	f.must(err)
	build := library
	if node.OldLibrary {
		build = oldLibrary
	}
	preload, err := build()
	f.must(err)
	return []string{"LD_PRELOAD=" + preload, "SIMDEV_FABRIC=" + f.dir, "SIMDEV_CONFIG=" + encoded}
}

// EnvForNCCL is Env for a program that uses NCCL.
func (f *Fabric) EnvForNCCL(node Config) []string {
	f.t.Helper()
	built, err := ncclLibrary()
	f.must(err)
	dir := f.t.TempDir()
	content, err := os.ReadFile(built) // A link would leave it another name in /proc.
	f.must(cmp.Or(err, os.WriteFile(filepath.Join(dir, "libibverbs.so"), content, 0o700)))
	return append(f.Env(node), "LD_PRELOAD=", "LD_LIBRARY_PATH="+dir+":"+os.Getenv("LD_LIBRARY_PATH"))
}

// Command returns a command that runs on a node, and is killed when the test ends.
func (f *Fabric) Command(node Config, name string, args ...string) *exec.Cmd {
	f.t.Helper()
	command := exec.CommandContext(f.t.Context(), name, args...)
	command.Env = append(os.Environ(), f.Env(node)...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func (f *Fabric) path(name string) string { return filepath.Join(f.dir, name) }

func (f *Fabric) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("simulated device: %v", err)
	}
}
