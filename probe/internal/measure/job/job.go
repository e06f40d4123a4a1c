// Package job runs a user's command as if fabricprobe were not there.
package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/verbs/startup"
)

// killDelay is how long a job has between SIGTERM and SIGKILL when its time is up.
const killDelay = 5 * time.Second

var forwarded = []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU}

// Job is a command to run.
type Job struct {
	cmd     *exec.Cmd
	signals chan os.Signal
	taps    []*Tap
	// Done is closed when the job has ended. Status is then its exit status, as a shell gives it.
	Done   chan struct{}
	Status int
	// Signalled is closed when a signal has asked the job to stop.
	Signalled chan struct{}
}

// Prepare finds the command, and under sudo the user to run it as. If ctx ends, so does the job.
func Prepare(ctx context.Context, command []string) (*Job, error) {
	if len(command) == 0 {
		return nil, errors.New("there is no command to run")
	}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil // the user's own PATH says so
	}
	if err := runAsInvoker(cmd); err != nil {
		return nil, err
	}
	if _, err := exec.LookPath(cmd.Path); cmd.Err != nil || err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, cannotRun(cmd, errors.Unwrap(err))
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(unix.SIGTERM) }, killDelay
	return &Job{cmd: cmd, signals: make(chan os.Signal, 16), Done: make(chan struct{}), Signalled: make(chan struct{})}, nil
}

func cannotRun(cmd *exec.Cmd, cause error) error {
	if onPath, ok := errors.AsType[*os.PathError](cause); ok {
		cause = onPath.Err
	}
	if cmd.SysProcAttr != nil && errors.Is(cause, exec.ErrNotFound) {
		return fmt.Errorf("cannot run %s: %w (sudo resets PATH: give the full path, "+
			"or for an audit use fabricprobe bind --sudo without sudo in front)", cmd.Args[0], cause)
	}
	return fmt.Errorf("cannot run %s: %w", cmd.Args[0], cause)
}

// Start starts the job, and passes signals on to it until Release.
func (j *Job) Start() error {
	// What nohup or a trap ignores stays so, for the job to inherit.
	for _, s := range append([]unix.Signal{unix.SIGPIPE, unix.SIGTSTP, unix.SIGXFSZ, unix.SIGVTALRM, unix.SIGIO, unix.SIGPWR},
		forwarded...) {
		if startup.Ignored(s) {
			signal.Ignore(s)
		}
	}
	for _, s := range forwarded {
		if !signal.Ignored(s) {
			signal.Notify(j.signals, s)
		}
	}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, since the thread gives up capabilities
		err := dropCapabilities(j.cmd.SysProcAttr != nil)
		if err == nil {
			err = j.cmd.Start()
		}
		started <- err
		if err == nil {
			// The thread lives as long as the job, which may have asked to die with its parent.
			j.wait()
		}
	}()
	if err := <-started; err != nil {
		j.Release()
		return cannotRun(j.cmd, err)
	}
	go j.forward()
	return nil
}

// PID returns that of a job which has started.
func (j *Job) PID() int { return j.cmd.Process.Pid }

// Release gives signals their usual effect again.
func (j *Job) Release() {
	signal.Stop(j.signals)
	close(j.signals)
}

func (j *Job) wait() {
	defer close(j.Done)
	_ = j.cmd.Wait() // the state says it all
	for _, tap := range j.taps {
		tap.drain()
	}
	j.Status = j.cmd.ProcessState.ExitCode()
	if status, ok := j.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		j.Status = 128 + int(status.Signal())
	}
}

func (j *Job) forward() {
	signalled := false
	for s := range j.signals {
		// The terminal has sent these to the job as well, and mpiexec takes a second Ctrl-C as an order to abort.
		if fromKeyboard := (s == unix.SIGINT || s == unix.SIGQUIT) && ownsTerminal(); !fromKeyboard {
			_ = j.cmd.Process.Signal(s) // it may just have ended
		}
		if !signalled && (s == unix.SIGINT || s == unix.SIGTERM || s == unix.SIGHUP) {
			signalled = true
			close(j.Signalled)
		}
	}
}

func ownsTerminal() bool {
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(terminal)
	foreground, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(foreground) == unix.Getpgrp()
}
