// Package node inspects one machine, live or from a capture, and compares machines.
//
// A source is a path, or "-" for standard input, and is recognised by its content: a snapshot, a
// folder or tar archive that holds sys/, or the output of lspci.
package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/facts/topo"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/read/source"
)

// Options says what Inspect reads and holds it against. The zero value inspects this machine.
type Options struct {
	// From is the source to judge instead of this machine.
	From string
	// PID names a running process, whose view of devices, GIDs and limits is judged.
	PID int
	// Save is a file to write a snapshot to.
	Save string
	// Like is the source of a known-good node.
	Like string
	// Since is an earlier source of the same node, from which counter growth is judged.
	Since string
	// Fabric names the ports that jobs are meant to use: devices (mlx5_0), ports (mlx5_0:1),
	// interfaces or PCI addresses. By default they are the fastest ports and their twins.
	Fabric []string
	// ExpectGPUs and ExpectPorts are the counts of GPUs and active fabric ports of a healthy node.
	ExpectGPUs, ExpectPorts *int
}

// Inspect reads a node and judges it. A device that does not answer becomes a finding; an error
// means that nothing could be judged.
func Inspect(ctx context.Context, options Options) (*probe.Report, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	// These are read first, so that --since and --save may name one file.
	like, err := loadOptional(ctx, "--like", options.Like)
	if err != nil {
		return nil, err
	}
	earlier, err := loadOptional(ctx, "--since", options.Since)
	firstRun := options.Since == options.Save && errors.Is(err, fs.ErrNotExist)
	if err != nil && !firstRun {
		return nil, err
	}
	node, err := options.read(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkEarlier(node, earlier); err != nil {
		return nil, err
	}
	if options.Save != "" {
		if err := source.Save(options.Save, node); err != nil {
			return nil, err
		}
	}
	report := options.judge(node, like, earlier)
	if firstRun {
		report.Notes = append(report.Notes, "There was no "+options.Since+" yet, so counter growth is judged from the next run on.")
	}
	return report, nil
}

func (o Options) check() error {
	switch {
	case o.PID < 0:
		return fmt.Errorf("--pid %d is no process ID", o.PID)
	case o.PID != 0 && o.From != "":
		return errors.New("--pid looks at a running process, so it cannot go with --from")
	case o.Save == source.Stdin:
		return errors.New("--save needs a file, since standard output carries the report")
	}
	if err := source.CheckStdinOnce(o.From, o.Like, o.Since); err != nil || o.Save == "" {
		return err
	}
	return atomicfile.Check(o.Save)
}

func (o Options) read(ctx context.Context) (*facts.Node, error) {
	if o.From == "" {
		return live.Read(ctx, o.PID)
	}
	return source.Load(ctx, o.From)
}

func loadOptional(ctx context.Context, flag, name string) (*facts.Node, error) {
	if name == "" {
		return nil, nil
	}
	node, err := source.Load(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("%s %w", flag, err)
	}
	return node, nil
}

func checkEarlier(node, earlier *facts.Node) error {
	switch {
	case earlier == nil:
		return nil
	case node.Name != "" && earlier.Name != "" && node.Name != earlier.Name:
		return fmt.Errorf("--since %s is of %s, not of %s; --like compares two nodes", earlier.Label, earlier.Name, node.Name)
	case !node.Taken.IsZero() && earlier.Taken.After(node.Taken):
		return fmt.Errorf("--since %s was taken later than what it is compared with", earlier.Label)
	}
	return nil
}

func (o Options) judge(node, like, earlier *facts.Node) *probe.Report {
	report := probe.NewReport("node", node.Name)
	fabric := node.Fabric(o.Fabric)
	report.Node = describe.Node(node, fabric)
	report.Notes = describe.Notes(node, fabric)
	own := profile.New(node, fabric)
	known := check.Facts{Node: node, Fabric: fabric, Earlier: earlier, Profile: own, ExpectGPUs: o.ExpectGPUs, ExpectPorts: o.ExpectPorts}
	check.Run(&known, suite.Node, diffcheck.Expected).AddTo(report)
	// A node with no tree to draw has the reason among its unchecked rules.
	if layout, err := topo.NewLayout(node, fabric); err == nil {
		report.Topology = describe.Topology(node, layout)
		if !node.Has(facts.PartRDMA) { // with ports, the notes above and rdma.port-down say the same
			report.Notes = append(report.Notes, describe.LayoutNotes(layout, fabric)...)
		}
	}
	if like != nil {
		reference, _ := profileOf(like, o.Fabric)
		compare(report, reference, own)
	}
	report.Settle()
	return report
}
