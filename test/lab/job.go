package lab

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab/internal/control"
)

// Job is a script running in a guest.
type Job struct {
	// PID is the shell's process ID, and so the program's if the script is one command or ends with exec.
	PID int

	guest  *Guest
	script string
}

// ask makes a call that the guest answers at once, unless it has crashed.
func (g *Guest) ask(method string, argument, reply any) error {
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	return g.call(ctx, method, argument, reply)
}

func (g *Guest) start(script string) (*Job, error) {
	job := &Job{guest: g, script: script}
	return job, g.ask("Start", script, &job.PID)
}

func (j *Job) output() (harness.Result, error) {
	var output control.Output
	if err := j.guest.ask("Output", j.PID, &output); err != nil {
		return harness.Result{}, err
	}
	return harness.Result{Stdout: output.Stdout, Stderr: output.Stderr}, nil
}

func (j *Job) signal(signal syscall.Signal) error {
	return j.guest.ask("Signal", control.Signal{Job: j.PID, Signal: signal}, nil)
}

func (j *Job) wait(ctx context.Context) (harness.Result, error) {
	var status int
	waitErr := j.guest.call(ctx, "Wait", j.PID, &status)
	result, err := j.output()
	if waitErr != nil {
		err = fmt.Errorf("%s\n%w\n--- stdout\n%s--- stderr\n%s", j.script, waitErr, result.Stdout, result.Stderr)
		return result, errors.Join(err, j.signal(syscall.SIGKILL))
	}
	result.Status = status
	return result, err
}

// Wait returns how the script ended. If it outlasts the timeout, it is killed and the test fails.
func (j *Job) Wait(tb testing.TB, timeout time.Duration) harness.Result {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	result, err := j.wait(ctx)
	if err != nil {
		tb.Fatal(err)
	}
	return result
}

// Output returns what the script has written so far.
func (j *Job) Output(tb testing.TB) (stdout, stderr string) {
	tb.Helper()
	result, err := j.output()
	if err != nil {
		tb.Fatal(err)
	}
	return result.Stdout, result.Stderr
}

// WaitOutput waits until the script has written text to either stream.
// It fails the test if the script ends without doing so, or after DefaultTimeout.
func (j *Job) WaitOutput(tb testing.TB, text string) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), DefaultTimeout)
	defer cancel()
	go func() {
		_ = j.guest.call(ctx, "Wait", j.PID, nil)
		cancel()
	}()
	for {
		over := ctx.Err() != nil
		stdout, stderr := j.Output(tb)
		if strings.Contains(stdout, text) || strings.Contains(stderr, text) {
			return
		}
		if over {
			tb.Fatalf("%s: %s\nnever wrote %q\n--- stdout\n%s--- stderr\n%s", j.guest.Name, j.script, text, stdout, stderr)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// WaitAsleep waits until the script has become sleep, as it does by ending with "exec sleep 600".
func (j *Job) WaitAsleep(tb testing.TB) {
	tb.Helper()
	if j.guest.Run(tb, harness.Settle(strconv.Itoa(j.PID))).Status != 0 {
		tb.Fatalf("%s: %s\nended: %v", j.guest.Name, j.script, j.Wait(tb, DefaultTimeout))
	}
}

// Signal signals the script's process group, as a terminal would.
func (j *Job) Signal(tb testing.TB, signal syscall.Signal) {
	tb.Helper()
	if err := j.signal(signal); err != nil {
		tb.Fatal(err)
	}
}

// Kill kills the script's process group, and waits for the script to end.
func (j *Job) Kill(tb testing.TB) {
	tb.Helper()
	j.Signal(tb, syscall.SIGKILL)
	j.Wait(tb, DefaultTimeout)
}
