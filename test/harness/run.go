package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/internal/deadline"
)

// ShortStalls is a variable that makes a command give up on what is stuck after 2 s. Unlike a short
// --timeout, that leaves the rest of the command all the time that a busy machine needs.
const ShortStalls = deadline.Variable + "=2s"

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	Status         int // 128 plus the signal's number if one killed it
}

// String formats the result for a test's failure message.
func (r Result) String() string {
	return fmt.Sprintf("status %d\n--- stdout\n%s--- stderr\n%s", r.Status, r.Stdout, r.Stderr)
}

// Command is a program to run on this machine.
type Command struct {
	Path    string // the fabricprobe binary if empty
	Args    []string
	Env     []string // added to the test's own
	Dir     string
	Stdin   string        // if empty, standard input stays open and silent
	Timeout time.Duration // a minute if zero
}

// Run runs fabricprobe with these arguments.
func Run(tb testing.TB, args ...string) Result {
	tb.Helper()
	return Command{Args: args}.Run(tb)
}

// Run fails the test if the program cannot start or outlasts its timeout, which kills its process group.
func (c Command) Run(tb testing.TB) Result {
	tb.Helper()
	if c.Path == "" {
		c.Path = Binary(tb)
	}
	result, err := c.run(tb.Context())
	if err != nil {
		tb.Fatalf("%s %q: %v\n%v", c.Path, c.Args, err, result)
	}
	return result
}

func (c Command) run(ctx context.Context) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, time.Minute))
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), c.Env...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	} else if _, err := cmd.StdinPipe(); err != nil {
		// The pipe closes once the program has ended. MPICH's mpiexec passes the end of its input on
		// to ranks that may have left already, and then dies of SIGPIPE.
		return Result{}, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second // a process left behind may hold the streams open
	err := cmd.Run()
	result := Result{Stdout: stdout.String(), Stderr: stderr.String()}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		result.Status, err = exit.ExitCode(), ctx.Err()
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			result.Status = 128 + int(status.Signal())
		}
	}
	return result, err
}
