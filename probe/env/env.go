// Package env holds a job's NCCL and UCX settings against the hardware that it would run on.
package env

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	bindcheck "fabricprobe/probe/internal/check/bind"
	envcheck "fabricprobe/probe/internal/check/env"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	nodecheck "fabricprobe/probe/internal/check/node"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/read/jobsettings"
	"fabricprobe/probe/internal/read/source"
)

// Options says which settings Check holds against which nodes. The zero value holds this process's
// environment against this machine.
type Options struct {
	// From holds a source for each of the job's nodes, in any form that package node reads.
	From []string
	// Launch is a launch line or a job script. It is parsed, and never run.
	Launch string
	// PID names a running process, whose environment, limits and view of the node are judged.
	PID int
	// NCCLVersion is such as "2.21.5". By default the report says which was assumed.
	NCCLVersion string
	// UCXVersion is such as "1.17". By default a setting must work in both 1.13 and 1.20.
	UCXVersion string
	// Fabric names the ports that jobs are meant to use. A node with none of them gets the default choice.
	Fabric []string
}

// jobLimits selects those of a node's rules that are about the job rather than the hardware.
var jobLimits = check.Selection{Only: check.Rules{rdmacheck.Memlock, rdmacheck.NoAccess, rdmacheck.Provider, nodecheck.Unresponsive}}

// deadRails finds the fabric ports that no setting can bring into the job, and those that could not be read.
func deadRails(node *facts.Node, fabric facts.Fabric) *check.Result {
	result := check.Selection{Only: check.Rules{rdmacheck.PortDown}}.Run(&check.Facts{Node: node, Fabric: fabric}, rdmacheck.Ports)
	result.Findings = lists.Filter(result.Findings, func(f check.Finding) bool {
		return slices.Contains(facts.PortNames(fabric.Ports), f.Subjects[0])
	})
	return result
}

// Check works out which ports and GIDs NCCL and UCX would take on each node, and judges the settings.
func Check(ctx context.Context, options Options) (*probe.Report, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	job, err := jobsettings.Read(ctx, jobenv.Options{
		Launch: options.Launch, PID: options.PID, NCCLVersion: options.NCCLVersion, UCXVersion: options.UCXVersion,
		Elsewhere: len(options.From) > 0,
	})
	if err != nil {
		return nil, err
	}
	nodes, err := options.read(ctx)
	if err != nil {
		return nil, err
	}
	report := probe.NewReport("env", "")
	if len(nodes) == 1 {
		report.Host = nodes[0].Name
	}
	var settings []*jobenv.Settings
	var notes []string
	for _, node := range nodes {
		fabric := node.FabricOrDefault(options.Fabric)
		if fabric.FellBack {
			notes = append(notes, node.Title()+" has none of the ports named as the fabric.")
		}
		settings, notes = append(settings, job.On(ctx, node, fabric)), append(notes, describe.Notes(node, fabric)...)
		if len(options.From) == 0 || node.Job() != nil {
			jobLimits.Run(&check.Facts{Node: node, Fabric: fabric}, suite.Node).AddTo(report)
		}
		own := &check.Facts{Node: node, Fabric: fabric, Env: settings[len(settings)-1]}
		check.Selection{Only: check.Rules{rdmacheck.QoS, gpucheck.IBGDA}}.Run(own, rdmacheck.ForJob, gpucheck.Cards).AddTo(report)
		if settings[0].Job.Shape.Nodes != 1 || len(nodes) > 1 {
			deadRails(node, fabric).AddTo(report)
		}
	}
	check.Run(&check.Facts{Node: nodes[0], Env: settings[0]}, bindcheck.Launch).AddTo(report)
	envcheck.Judge(check.Selection{}, settings).AddTo(report)
	report.Env, report.Notes = describe.Env(settings), lists.AddNew(describe.EnvNotes(settings), notes...)
	report.Settle()
	return report, nil
}

func (o Options) check() error {
	switch {
	case o.PID < 0:
		return fmt.Errorf("--pid %d is no process ID", o.PID)
	case slices.Contains(o.From, ""):
		return errors.New(`--from cannot be ""`)
	}
	return source.CheckStdinOnce(o.From...)
}

func (o Options) read(ctx context.Context) ([]*facts.Node, error) {
	if len(o.From) == 0 {
		node, err := live.ReadWithoutNVML(ctx, o.PID)
		if err != nil {
			return nil, err
		}
		for i := range node.Processes {
			if process := &node.Processes[i]; process.Role == facts.RoleUser && o.Launch == "" {
				process.ShmBytes = source.ShmBytes("/")
			}
		}
		return []*facts.Node{node}, nil
	}
	nodes := make([]*facts.Node, len(o.From))
	for i, name := range o.From {
		node, err := source.Load(ctx, name)
		if err != nil {
			return nil, err
		}
		nodes[i] = node
	}
	return nodes, nil
}
