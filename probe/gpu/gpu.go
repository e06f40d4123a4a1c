// Package gpu measures this machine's NVIDIA GPUs: copies to and from the host, copies between
// GPUs, their arithmetic and memory, and the registration of their memory with the NICs next to them.
package gpu

import (
	"context"
	"fmt"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
)

// Options says what Test does. The zero value tests every GPU that is free.
type Options struct {
	// GPUs picks GPUs by number as in topo, PCI address or UUID.
	GPUs []string
	// Force also tests the GPUs that another process is using.
	Force bool
	// Fabric names the ports that jobs use, where the fastest are not those.
	Fabric []string
	// ExpectGPUs is the count of GPUs of a healthy node.
	ExpectGPUs *int
	// Progress, if set, is told of each step as it starts.
	Progress func(step string)
}

// Test measures the GPUs and judges the results. A call that hangs becomes a finding; an error
// means that nothing could be judged.
func Test(ctx context.Context, options Options) (*probe.Report, error) {
	agent := nic.NewAgent(nic.StallLimit(ctx))
	defer agent.Close()
	node, err := live.ReadWith(ctx, agent.Survey)
	if err != nil {
		return nil, err
	}
	return options.test(ctx, node, agent)
}

// run is one test of a node.
type run struct {
	Options
	node   *facts.Node
	fabric facts.Fabric
	report *probe.Report
}

func (o Options) test(ctx context.Context, node *facts.Node, agent *nic.Agent) (*probe.Report, error) {
	r := &run{Options: o, node: node, fabric: node.Fabric(o.Fabric), report: probe.NewReport("gpu", node.Name)}
	gpus, err := r.choose()
	if err != nil {
		return nil, err
	}
	if r.node.HasNoGPU(r.fabric.Tree()) {
		r.note("There is no GPU on the PCI bus, so nothing was tested.")
	}

	var copier gpuwork.Copier
	defer copier.Close()
	record := &gpurun.Run{Host: r.copyWithHost(ctx, &copier, gpus)}
	record.Peer = r.copyBetweenGPUs(ctx, &copier, record.Host)
	record.Multicast = r.multicast(ctx, &copier, record)
	record.Compute = r.compute(ctx, &copier, record)
	copier.Close() // A GPU in exclusive mode takes one process at a time.
	record.Registrations = r.register(ctx, agent, record)

	result, graded := suite.GPUTests(&check.Facts{Node: node, Fabric: r.fabric, GPURun: record, DirectFailures: record.Refusals()})
	expected := &check.Facts{Node: node, Fabric: r.fabric, Profile: profile.New(node, r.fabric), ExpectGPUs: o.ExpectGPUs}
	result.Append(check.Run(expected, diffcheck.Expected)).AddTo(r.report)
	r.report.GPUTests = graded
	r.report.Settle()
	return r.report, nil
}

// choose returns the GPUs that were asked for, by address.
func (r *run) choose() (chosen []*gpuinfo.GPU, _ error) {
	for i, gpu := range r.node.NVIDIA.GPUs {
		if gpu.Address != "" && len(r.GPUs) == 0 {
			chosen = append(chosen, &r.node.NVIDIA.GPUs[i])
		}
	}
	for _, name := range r.GPUs {
		gpu, err := r.node.NVIDIA.Find(r.fabric.Tree(), name)
		if err == nil {
			chosen = append(chosen, gpu)
		} else if r.node.HasNoGPU(r.fabric.Tree()) || r.node.NVIDIA.Listed && len(r.node.NVIDIA.Stuck) == 0 {
			// Otherwise the driver is at fault, and the report says so.
			return nil, fmt.Errorf("--gpu: %w", err)
		}
	}
	slices.SortFunc(chosen, func(a, b *gpuinfo.GPU) int { return pcie.Address(a.Address).Compare(pcie.Address(b.Address)) })
	return slices.Compact(chosen), nil
}

func (r *run) label(gpu pcie.Address) string { return facts.GPULabel(r.fabric.Tree(), gpu) }

func (r *run) note(format string, args ...any) {
	r.report.Notes = append(r.report.Notes, fmt.Sprintf(format, args...))
}

func (r *run) announce(format string, args ...any) {
	if r.Progress != nil {
		r.Progress(fmt.Sprintf(format, args...))
	}
}

func (r *run) target(gpu pcie.Address) gpuwork.Target {
	target := gpuwork.Target{GPU: gpu}
	if function := r.fabric.Tree().Function(gpu); function != nil {
		target.CPUs, _ = affinity.ParseList(function.CPUs) // Without them, the memory goes anywhere.
	}
	return target
}

func (r *run) whyNotTested(gpu *gpuinfo.GPU) string {
	label := r.label(pcie.Address(gpu.Address))
	if why := facts.Unusable(gpu); why != "" {
		return label + " " + why
	}
	if why := facts.InUse(gpu); why != "" && !r.Force {
		return label + " " + why + "; --force tests it all the same"
	}
	return ""
}
