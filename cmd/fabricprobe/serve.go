package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"fabricprobe/internal/safetext"
	"fabricprobe/probe/pair"
)

func init() { commands = append(commands, newServeCommand) }

func newServeCommand(a *app) *cobra.Command {
	var options pair.ServeOptions
	var secretFile string
	var stdio bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Be the far end of a pair test",
		Long: "Waits for `fabricprobe pair` from another node, and runs one caller's test at a time. The caller gives\n" +
			"all the test's flags. Only callers that know the secret learn anything; with none set in\n" +
			"$" + secretVariable + " or --token-file, serve makes one and prints the command to paste.",
		Example: "  fabricprobe serve --once\n  fabricprobe serve --listen 10.0.0.2 --token-file /etc/fabricprobe.token",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := (notBlank{"token-file"}).check(cmd); err != nil {
				return err
			}
			// A caller that goes away must show as a failed write, so that the workers are still ended.
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
			return a.runUntilStopped(cmd.Context(), func(ctx context.Context) error {
				if stdio {
					return serveStdio(ctx, cmd.Flags().Changed("listen") || secretFile != "")
				}
				return serveNetwork(ctx, options, secretFile)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", ":"+strconv.Itoa(pair.DefaultPort), "the `ADDR` to listen on: HOST, :PORT or HOST:PORT")
	flags.BoolVar(&options.Once, "once", false, "exit after one test")
	flags.BoolVar(&stdio, "stdio", false, "serve one caller on standard input and output, as pair --ssh and --via do")
	addSecretFlag(cmd, &secretFile)
	return cmd
}

func serveStdio(ctx context.Context, networkFlags bool) error {
	switch {
	case networkFlags:
		return errors.New("--stdio uses no network and no secret, so it cannot go with --listen or --token-file")
	case term.IsTerminal(int(os.Stdin.Fd())) || term.IsTerminal(int(os.Stdout.Fd())):
		return errors.New("serve --stdio cannot run on a terminal, which would damage its messages: " +
			"drop -t from the command that starts it")
	}
	return pair.ServeStreams(ctx, os.Stdin, os.Stdout)
}

func serveNetwork(ctx context.Context, options pair.ServeOptions, secretFile string) (err error) {
	options.Secret, err = readSecret(secretFile)
	if err != nil {
		return err
	}
	prefix := ""
	if options.Secret == "" {
		options.Secret = pair.NewSecret()
		prefix = secretVariable + "=" + options.Secret + " "
	}
	var flush func()
	options.Log, flush = unblockingLog(os.Stderr)
	defer flush()
	options.Ready = func(address net.Addr) {
		fmt.Fprintf(os.Stderr, "Listening on %v. On the other node, run:\n", address)
		fmt.Printf("%sfabricprobe pair %s\n", prefix, safetext.Shell(dialName(address)))
	}
	return pair.Serve(ctx, options)
}

// unblockingLog drops lines while nobody reads them, so that a full pipe stops no test. flush waits a moment for the rest.
func unblockingLog(to io.Writer) (log func(string), flush func()) {
	const backlog, patience = 256, time.Second
	lines, flushed := make(chan string, backlog), make(chan struct{})
	go func() {
		defer close(flushed)
		for line := <-lines; line != ""; line = <-lines {
			fmt.Fprint(to, line)
		}
	}()
	send := func(line string) {
		select {
		case lines <- line:
		default:
		}
	}
	return func(line string) { send(safetext.Terminal(line) + "\n") }, func() {
		send("")
		select {
		case <-flushed:
		case <-time.After(patience):
		}
	}
}

// dialName returns what a caller should type to reach a listener.
func dialName(address net.Addr) string {
	host, port, _ := net.SplitHostPort(address.String())
	if name, err := os.Hostname(); err == nil && net.ParseIP(host).IsUnspecified() {
		host = name
	}
	if port == strconv.Itoa(pair.DefaultPort) {
		return host
	}
	return net.JoinHostPort(host, port)
}
