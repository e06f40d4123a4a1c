package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"fabricprobe/probe"
)

// stopGrace is how long a job may take to hand in what it has, once it has been told to stop.
const stopGrace = 2 * time.Second

func withOptions[O any](job func(context.Context, O) (*probe.Report, error), options O) func(context.Context) (*probe.Report, error) {
	return func(ctx context.Context) (*probe.Report, error) { return job(ctx, options) }
}

// report runs a job under --timeout and Ctrl-C, prints its report if it makes one, and sets the exit status.
func (a *app) report(ctx context.Context, job func(context.Context) (*probe.Report, error)) error {
	var report *probe.Report
	err := a.runUntilStopped(ctx, func(ctx context.Context) (err error) {
		report, err = job(ctx)
		return err
	})
	if err != nil || report == nil {
		return err
	}
	return a.emit(report, os.Stdout)
}

// wrapJob runs a job that owns standard output, and whose own status wins.
func (a *app) wrapJob(ctx context.Context, job func(context.Context) (*probe.Report, int, error)) error {
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()
	report, status, err := job(ctx)
	catchSIGTERM()
	a.status = status
	if report != nil {
		err = errors.Join(err, a.emit(report, os.Stderr))
	}
	if err != nil && status != exitOK {
		printError(err)
		return nil
	}
	return err
}

// runUntilStopped runs work until it ends, --timeout passes or a signal comes. Work that then fails to
// stop, being stuck in a system call, is left behind.
func (a *app) runUntilStopped(ctx context.Context, work func(context.Context) error) error {
	catchSIGTERM()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := a.withTimeout(ctx)
	defer cancel()

	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	stop() // A second Ctrl-C ends the program at once.
	select {
	case err := <-done:
		return err
	case <-time.After(stopGrace):
		return context.Cause(ctx)
	}
}

// catchSIGTERM keeps a repeat from cutting the report off. At its time limit Slurm sends several.
func catchSIGTERM() { signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM) }

// withTimeout applies --timeout alone, for a command that handles signals itself.
func (a *app) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := time.Duration(a.timeout)
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("the --timeout of %v ran out", limit))
}
