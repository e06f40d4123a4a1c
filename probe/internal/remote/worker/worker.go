// Package worker runs calls that cannot be interrupted in another process: this program, started again.
// A worker that is stuck is killed and left behind, and the kernel takes back whatever it held.
package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"fabricprobe/internal/outbuf"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/remote/wire"
)

// Kind names a sort of worker. It stands as the process's first argument.
type Kind string

// socketFD carries the requests. Standard output will not do, since libraries print to it.
const socketFD = 3

// exitWait is how long to wait for a killed worker, which may be held in the kernel for ever.
const exitWait = time.Second

// Main serves requests and exits, if this process was started as that kind of worker. A package
// calls it from init, so that any program that imports the package can be its own worker.
func (k Kind) Main(handlers func() wire.Handlers) {
	if len(os.Args) != 1 || os.Args[0] != string(k) {
		return
	}
	_ = os.WriteFile("/proc/self/comm", []byte(k), 0) // or it would be listed as "exe"
	if err := wire.Serve(context.Background(), os.NewFile(socketFD, "supervisor"), handlers(), 0); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Process is a running worker. It is a wire.End whose failures are all faults.
type Process struct {
	client  *wire.Client
	command *exec.Cmd
	output  outbuf.Head
	exited  chan struct{}
}

// Start starts a worker, and kills it if it reports a call that has lasted for stallLimit.
func (k Kind) Start(stallLimit time.Duration) (*Process, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("starting a worker: %w", err)
	}
	defer theirs.Close()
	p := &Process{exited: make(chan struct{})}
	p.command = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{string(k)},
		Env:        slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "FABRICPROBE_TOKEN=") }),
		ExtraFiles: []*os.File{theirs},
		// A worker that is left behind must not hold our streams open, or ssh and pipes would wait for it.
		Stdout: &p.output, Stderr: &p.output, WaitDelay: exitWait,
		// Ctrl-C goes to the supervisor alone, which ends its workers in good order.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := p.command.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting a worker: %w", err), ours.Close())
	}
	p.client = wire.NewClient(ours)
	go func() {
		_ = p.command.Wait()
		close(p.exited)
	}()
	go func() {
		p.client.Watch(max(stallLimit, wire.DefaultStallLimit), func(pong wire.Pong) error { return stuck(pong, stallLimit) })
		_ = p.command.Process.Kill()
	}()
	return p, nil
}

func socketPair() (net.Conn, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	near, far := os.NewFile(uintptr(fds[0]), "worker"), os.NewFile(uintptr(fds[1]), "supervisor")
	defer near.Close()
	conn, err := net.FileConn(near)
	if err != nil {
		return nil, nil, errors.Join(err, far.Close())
	}
	return conn, far, nil
}

func stuck(pong wire.Pong, stallLimit time.Duration) error {
	if stallLimit < wire.DefaultStallLimit { // A deadline is near, and the finding must come before it.
		pong.Grace = min(pong.Grace, stallLimit/2)
	}
	stallLimit += pong.Grace
	if pong.For < stallLimit {
		return nil
	}
	fault := facts.Faultf(facts.FaultStuck, "%s did not return within %v", pong.Call, stallLimit)
	fault.Call, fault.Device = pong.Call, pong.Device
	return fault
}

// Call implements wire.End.
func (p *Process) Call(ctx context.Context, op string, body json.RawMessage) (json.RawMessage, error) {
	reply, err := p.client.Call(ctx, op, body)
	if !wire.IsLost(err) || ctx.Err() != nil { // The context may have ended for another end's loss.
		return reply, err
	}
	if fault, ok := errors.AsType[*facts.Fault](err); ok {
		return nil, new(*fault)
	}
	if errors.Is(err, wire.ErrSilent) {
		return nil, facts.Faultf(facts.FaultStuck, "the worker froze in the %s step: %v", op, err)
	}
	how := err.Error()
	if p.awaitExit() {
		how = p.command.ProcessState.String()
	}
	if said := p.output.FirstLine(); said != "" {
		how += ", saying " + said
	}
	return nil, facts.Faultf(facts.FaultCrashed, "the worker died in the %s step: %s", op, how)
}

// Alive reports whether the worker can still take requests.
func (p *Process) Alive() bool { return p.client.Err() == nil }

// Kill ends the worker, and waits a moment for what it held to be released.
func (p *Process) Kill() {
	p.client.Close()
	_ = p.command.Process.Kill()
	p.awaitExit()
}

func (p *Process) awaitExit() bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(exitWait):
		return false
	}
}
