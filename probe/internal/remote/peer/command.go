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

	"fabricprobe/internal/lists"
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

// Command starts a far end: it runs Prefix, such as ssh and a host, followed by Program and Args.
type Command struct {
	// Name stands for it in errors.
	Name   string
	Prefix []string
	// Program is the far node's fabricprobe, if it is not on the PATH. With Copy, it is the folder to copy into, if not the temporary one.
	Program string
	// Copy is a binary on this node, to send and run in place of one that is installed. Nothing of it stays there.
	Copy string
	// Args are `serve --stdio` if nil.
	Args []string
	// Shell is set when a shell on the far node reads the words.
	Shell bool
}

// SSH returns the command that reaches a host, which must have passed CheckHost.
func SSH(host string) Command {
	// No terminal and no escape character, since the streams are binary. The far shell splits the words again.
	connectTimeout := fmt.Sprintf("-oConnectTimeout=%.0f", wire.HandshakeLimit.Seconds())
	return Command{Name: "ssh " + host, Prefix: []string{"ssh", "-T", connectTimeout, "--", host}, Shell: true}
}

func (c Command) program() string { return cmp.Or(c.Program, "fabricprobe") }

func (c Command) arguments() []string {
	if c.Args == nil {
		return []string{"serve", "--stdio"}
	}
	return c.Args
}

func (c Command) words() []string {
	if c.Copy != "" {
		return slices.Concat(c.Prefix, []string{"sh"})
	}
	words := append([]string{c.program()}, c.arguments()...)
	if c.Shell {
		words = lists.Map(words, safetext.Shell)
		if rest, home := strings.CutPrefix(c.Program, "~/"); home {
			words[0] = "~/" + safetext.Shell(rest)
		}
	}
	return slices.Concat(c.Prefix, words)
}

// Start talks to the far end over the command's standard streams. The client is lost if the far end is silent for stallLimit.
func Start(ctx context.Context, command Command, stallLimit time.Duration) (*wire.Client, error) {
	var binary *parcel
	limit := startLimit
	if command.Copy != "" {
		var err error
		if binary, err = newParcel(command); err != nil {
			return nil, err
		}
		limit += copyLimit
	}
	c, err := startChild(command.words())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the far end did not start within %v", limit))
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = c.Close() })
	var banner []byte
	if binary != nil {
		banner, err = binary.send(c)
	}
	if err == nil {
		banner, err = wire.AwaitGreeting(c.Reader)
	}
	if !keep() {
		_ = c.Close()
		return nil, fmt.Errorf("%s: %w", command.Name, context.Cause(ctx))
	}
	if err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("%s: %w", command.Name, c.explain(err, banner, command))
	}
	return greet(ctx, command.Name, c, stallLimit)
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

// The statuses by which a shell says that it did not start a program.
const notFound, cannotExecute = 127, 126

// explain says why the command ended without starting the far end.
func (c *child) explain(cause error, banner []byte, command Command) error {
	if !errors.Is(cause, wire.ErrHungUp) {
		return fmt.Errorf("the far end did not start: %w", cause)
	}
	var stdout outbuf.Head
	_, _ = stdout.Write(banner)
	said := cmp.Or(c.stderr.LastLine(), stdout.LastLine(), "nothing")
	status, program := c.command.ProcessState.ExitCode(), command.program()
	if err := explainCopy(said, status); command.Copy != "" && err != nil {
		return err
	}
	missing := strings.Contains(said, "not found") || strings.Contains(strings.ToLower(said), "no such file")
	switch {
	case command.Copy == "" && (status == notFound || missing && strings.Contains(said, program)):
		return fmt.Errorf("%s is not installed there, or not on the PATH: add --copy to send this one, or give --remote-path (it said: %s)",
			program, said)
	case command.Copy == "" && status == cannotExecute:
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
