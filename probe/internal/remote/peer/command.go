package peer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"fabricprobe/internal/outbuf"
	"fabricprobe/internal/safetext"
	"fabricprobe/internal/sudo"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	// startLimit leaves time to type a password.
	startLimit = time.Minute
	// exitWait is how long the command gets to end by itself once its input is closed.
	exitWait = time.Second
)

// Command starts a far end: it runs Prefix, such as ssh and a host, followed by `Program serve --stdio`.
type Command struct {
	// Name stands for it in errors.
	Name    string
	Prefix  []string
	Program string
	// Shell is set when a shell on the far node reads the words.
	Shell bool
}

// Start talks to the far end over the command's standard streams. The client is lost if the far end is silent for stallLimit.
func Start(ctx context.Context, command Command, stallLimit time.Duration) (*wire.Client, error) {
	name, program := command.Name, command.Program
	if rest, home := strings.CutPrefix(program, "~/"); command.Shell && home {
		program = "~/" + safetext.Shell(rest)
	} else if command.Shell {
		program = safetext.Shell(program)
	}
	c, err := startChild(slices.Concat(command.Prefix, []string{program, "serve", "--stdio"}))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("the far end did not start within %v", startLimit))
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = c.Close() })
	banner, err := wire.AwaitGreeting(c.Reader)
	if !keep() {
		_ = c.Close()
		return nil, fmt.Errorf("%s: %w", name, context.Cause(ctx))
	}
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("%s: %w", name, c.explain(err, banner, command.Program))
	}
	return greet(ctx, name, c, stallLimit)
}

// child is a running command, as a stream.
type child struct {
	*bufio.Reader
	io.WriteCloser
	command *exec.Cmd
	stderr  outbuf.Head
	closing sync.Once
}

func startChild(words []string) (*child, error) {
	c := &child{command: exec.Command(words[0], words[1:]...)}
	c.command.Stderr, c.command.WaitDelay = &c.stderr, exitWait/4
	stdin, err := c.command.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := c.command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := c.command.Start(); err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", words[0], cmp.Or(errors.Unwrap(err), err))
	}
	c.Reader, c.WriteCloser = bufio.NewReader(stdout), stdin
	return c, nil
}

// Close returns when the command has ended, by force if need be.
func (c *child) Close() error {
	c.closing.Do(func() {
		_ = c.WriteCloser.Close()
		force := time.AfterFunc(exitWait, func() { _ = c.command.Process.Signal(os.Kill) })
		defer force.Stop()
		_ = c.command.Wait() // It also closes stdout.
	})
	return nil
}

// explain says why the command ended without starting the far end.
func (c *child) explain(cause error, banner []byte, program string) error {
	const notFound, cannotExecute = 127, 126
	if !errors.Is(cause, wire.ErrHungUp) {
		return fmt.Errorf("the far end did not start: %w", cause)
	}
	var stdout outbuf.Head
	_, _ = stdout.Write(banner)
	said := cmp.Or(c.stderr.LastLine(), stdout.LastLine(), "nothing")
	status := c.command.ProcessState.ExitCode()
	missing := strings.Contains(said, "not found") || strings.Contains(strings.ToLower(said), "no such file")
	switch {
	case status == notFound || missing && strings.Contains(said, program):
		return fmt.Errorf("%s is not installed there, or not on the PATH: copy it there, or give --remote-path (it said: %s)",
			program, said)
	case status == cannotExecute:
		return fmt.Errorf("%s cannot be run there (it said: %s)", program, said)
	case strings.HasPrefix(said, "fabricprobe: "):
		return errors.New(strings.TrimPrefix(said, "fabricprobe: "))
	}
	err := fmt.Errorf("it ended before the far end started, with %v (it said: %s)", c.command.ProcessState, said)
	if strings.Contains(said, "Permission denied (") || strings.Contains(said, "Host key verification failed") {
		return sudo.Explain(err, "Under sudo, ssh has root's keys and no agent. "+
			"Leave sudo out, or use sudo --preserve-env=SSH_AUTH_SOCK and --ssh USER@HOST")
	}
	return err
}
