package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"fabricprobe/cmd/fabricprobe/internal/kube"
	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/node"
)

func init() { commands = append(commands, newMonitorCommand) }

// monitor judges this node again and again.
type monitor struct {
	app       *app
	options   node.Options
	interval  durationFlag
	listen    string
	condition nodeCondition

	// metrics are those of the last report. printed stands for the last one that was printed.
	metrics atomic.Pointer[[]byte]
	printed string
}

func newMonitorCommand(a *app) *cobra.Command {
	m := &monitor{app: a, interval: durationFlag(time.Minute)}
	cmd := &cobra.Command{
		Use:   "monitor",
		Short: "Judge this node again and again, serve its metrics and set its condition in Kubernetes",
		Long: "Runs `fabricprobe node` at each interval, with the counters judged against the run before, and prints\n" +
			"the report when its findings change. It sends no RDMA, so it can run beside jobs. It ends when it is\n" +
			"told to, with status 0.",
		Example: "  sudo fabricprobe monitor --listen :18527\n" +
			"  fabricprobe monitor --listen :18527 --condition FabricProblem   # in a DaemonSet",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return m.start(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.Var(&m.interval, "interval", "the pause between runs")
	flags.StringVar(&m.listen, "listen", "", "serve /metrics on `ADDR`, which is [HOST]:PORT")
	flags.StringVar(&m.condition.name, "condition", "", "keep the node's condition of this `TYPE`, which is True while the node fails")
	flags.BoolVar(&m.condition.cordons, "cordon", false, "with --condition, cordon the node when it fails twice in a row")
	flags.StringVar(&m.options.Like, "like", "", "also compare with the known-good node in `FILE`")
	addFabricFlag(cmd, &m.options.Fabric)
	return a.withReport(cmd, notBlank{"listen", "condition", "like"})
}

func (m *monitor) start(ctx context.Context) error {
	switch {
	case m.condition.cordons && m.condition.name == "":
		return errors.New("--cordon goes with --condition")
	case m.options.Like == "-":
		return errors.New("--like is read at each run, so it needs a file")
	case m.condition.name != "":
		if err := m.condition.connect(kube.AccountFolder); err != nil {
			return fmt.Errorf("--condition: %w", err)
		}
	}
	state, err := os.MkdirTemp("", "fabricprobe-monitor-")
	if err != nil {
		return fmt.Errorf("a folder for the last run's counters: %w", err)
	}
	defer os.RemoveAll(state)
	o, expect := &m.options, m.app.output.site.Expect
	o.Save, o.ExpectGPUs, o.ExpectPorts = filepath.Join(state, "node.json"), expect.GPUs, expect.Ports
	if m.listen != "" {
		server, err := m.serveMetrics(ctx)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		defer server.Close()
	}
	defer m.condition.stop(context.WithoutCancel(ctx))
	return m.app.runUntilStopped(ctx, m.loop)
}

// loop ends with an error only if the first run does, since that shows a mistake in the flags.
func (m *monitor) loop(ctx context.Context) error {
	for {
		report, err := node.Inspect(ctx, m.options)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // Being told to stop is how a monitor ends.
		case err == nil:
			m.options.Since = m.options.Save
			err = m.publish(ctx, report)
		case m.metrics.Load() == nil:
			return err
		default:
			m.options.Since = "" // After the clock was set back, the earlier run would be refused for good.
			err = errors.Join(err, m.condition.unjudged(ctx, err))
		}
		if err != nil && ctx.Err() == nil {
			printError(err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(m.interval)):
		}
	}
}

func (m *monitor) publish(ctx context.Context, report *probe.Report) error {
	o := &m.app.output
	report.Version = buildName()
	report.Ignore(o.ignores)
	var metrics bytes.Buffer
	err := render.Write(&metrics, report, "prometheus", false)
	m.metrics.Store(new(metrics.Bytes()))

	// A file is kept current, and a log gets only the news.
	faults := lists.Map(report.Findings, func(f probe.Finding) string { return fmt.Sprint(f.Rule, f.Severity, f.Subjects) })
	gist := fmt.Sprint(report.Verdict, faults)
	if toFile := o.path != "" && o.path != "-"; gist != m.printed || toFile {
		err = errors.Join(err, o.print(report, os.Stdout))
	}
	if gist != m.printed {
		err = errors.Join(err, writeTermination(o.terminationPath, report))
	}
	m.printed = gist
	return errors.Join(err, m.condition.judged(ctx, report, fails(report.Verdict, probe.Verdict(o.failOn))))
}

func (m *monitor) serveMetrics(ctx context.Context) (*http.Server, error) {
	const patience = 30 * time.Second
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", m.listen)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		metrics := m.metrics.Load()
		if metrics == nil {
			http.Error(w, "the node has not been judged yet", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(*metrics)
	})
	server := &http.Server{Handler: routes, ReadTimeout: patience, WriteTimeout: patience}
	go func() { _ = server.Serve(listener) }() // It ends only when it is closed.
	return server, nil
}
