package lab

import (
	"context"
	"fmt"
	"net/rpc"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab/internal/control"
)

// DefaultTimeout bounds Run, and every other wait that takes no timeout.
const DefaultTimeout = 5 * time.Minute

// Guest is one node of a lab. Its scripts are bash, and run as root in an empty folder.
type Guest struct {
	Name string

	node   int
	qemu   *qemu
	client *rpc.Client
	mbps   []float64 // each rail's shaped rate, or 0
}

// Address returns the guest's IPv4 address on a rail.
func (g *Guest) Address(rail int) string { return control.Address(g.node, rail) }

// Netdev names a rail's network interface in every guest.
func Netdev(rail int) string { return control.Netdev(rail) }

// Device names a rail's RDMA device in every guest.
func Device(rail int) string { return control.Device(rail) }

// setUp waits for the byte with which init announces itself.
func (g *Guest) setUp(ctx context.Context, setup control.Setup) (string, error) {
	stop := context.AfterFunc(ctx, g.qemu.stop)
	defer stop()
	if _, err := g.qemu.control.Read(make([]byte, 1)); err != nil {
		g.qemu.stop() // so that its last words are in the file
		return "", fmt.Errorf("%s did not boot; its console ends:\n%s", g.Name, g.qemu.consoleTail())
	}
	g.client = rpc.NewClient(g.qemu.control)
	var release string
	if err := g.call(ctx, "Setup", setup, &release); err != nil {
		return "", err
	}
	return release, nil
}

// call asks the guest's init for something. After an error, reply must not be read.
func (g *Guest) call(ctx context.Context, method string, argument, reply any) error {
	done := make(chan error, 1)
	go func() { done <- g.client.Call("Guest."+method, argument, reply) }()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("%s: %w; its console ends:\n%s", g.Name, err, g.qemu.consoleTail())
	}
	return nil
}

// Exec runs a script outside a test. If ctx ends first, the script is killed.
func (g *Guest) Exec(ctx context.Context, script string) (harness.Result, error) {
	job, err := g.start(script)
	if err != nil {
		return harness.Result{}, err
	}
	return job.wait(ctx)
}

func (g *Guest) succeed(script string) error {
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	result, err := g.Exec(ctx, "set -e\n"+script)
	if err == nil && result.Status != 0 {
		return fmt.Errorf("%s: %s\n%v", g.Name, script, result)
	}
	return err
}

// Run runs a script, and fails the test if it outlasts DefaultTimeout. What it leaves running stays.
func (g *Guest) Run(tb testing.TB, script string) harness.Result {
	tb.Helper()
	job, err := g.start(script)
	if err != nil {
		tb.Fatal(err)
	}
	return job.Wait(tb, DefaultTimeout)
}

// MustRun is Run under "set -e". It returns standard output, and fails the test unless the status is 0.
func (g *Guest) MustRun(tb testing.TB, script string) string {
	tb.Helper()
	result := g.Run(tb, "set -e\n"+script)
	if result.Status != 0 {
		tb.Fatalf("%s: %s\n%v", g.Name, script, result)
	}
	return result.Stdout
}

// Start starts a script. Its process group is killed when the test ends.
func (g *Guest) Start(tb testing.TB, script string) *Job {
	tb.Helper()
	job, err := g.start(script)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { job.Kill(tb) })
	return job
}

// InjectAER has QEMU raise a PCIe error at a rail's NIC, by its name there, such as COMP_TIME. The guest's kernel hears of it soon after.
func (g *Guest) InjectAER(tb testing.TB, rail int, name string) {
	tb.Helper()
	if _, err := fmt.Fprintf(g.qemu.monitor, "pcie_aer_inject_error nic%d %s\n", rail+1, name); err != nil {
		tb.Fatal(err)
	}
}

// WaitListening waits until something in the guest listens on a TCP port, without connecting to it.
func (g *Guest) WaitListening(tb testing.TB, port int) {
	tb.Helper()
	g.MustRun(tb, waitListeningScript(port))
}

func waitListeningScript(port int) string {
	return fmt.Sprintf("until grep -qsE ':%04X 0+:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.1; done\n", port)
}

// WaitSending waits until the guest has sent more packets on a rail than a test of its reach does.
func (g *Guest) WaitSending(tb testing.TB, rail int) {
	tb.Helper()
	counter := "$(</sys/class/infiniband/" + Device(rail) + "/ports/1/hw_counters/sent_pkts)"
	g.MustRun(tb, fmt.Sprintf("first=%s; until ((%[1]s > first + 200)); do sleep 0.1; done", counter))
}

// Freeze stops the whole guest, as a hung machine is, until thaw is called or the test ends.
func (g *Guest) Freeze(tb testing.TB) (thaw func()) {
	tb.Helper()
	signal := func(s syscall.Signal) {
		if err := g.qemu.cmd.Process.Signal(s); err != nil {
			tb.Error(err)
		}
	}
	signal(syscall.SIGSTOP)
	thaw = func() { signal(syscall.SIGCONT) }
	tb.Cleanup(thaw)
	return thaw
}
