// Package gpu measures this machine's NVIDIA GPUs: copies to and from the host, copies between
// GPUs, and the registration of their memory with the NICs next to them.
package gpu

import (
	"context"
	"fmt"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/gpurules"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/rules"
)

// Options says what Test does. The zero value tests every GPU that is free.
type Options struct {
	// GPUs picks GPUs by number as in topo, PCI address or UUID.
	GPUs []string
	// Force also tests the GPUs that another process is using.
	Force bool
	// Fabric names the ports that jobs use, where the fastest are not those.
	Fabric []string
	// Progress, if set, is told of each step as it starts.
	Progress func(step string)
}

// Test measures the GPUs and judges the results. A call that hangs becomes a finding; an error
// means that nothing could be judged.
func Test(ctx context.Context, options Options) (*probe.Report, error) {
	agent := nic.NewAgent(nic.Patience(ctx))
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
	gpurules.JudgeDriver(r.report, node, r.fabric)
	gpus, err := r.choose()
	if err != nil {
		return nil, err
	}
	if r.hasNoGPU() {
		r.note("There is no GPU on the PCI bus, so nothing was tested.")
	} else if len(gpus) == 0 {
		r.explainNoGPU()
	}

	var copier gpuwork.Copier
	defer copier.Close()
	hostTests := r.copyWithHost(ctx, &copier, gpus)
	gpurules.JudgeHostCopies(r.report, node, hostTests)
	peerTests := r.copyBetweenGPUs(ctx, &copier, hostTests)
	gpurules.JudgePeerCopies(r.report, node, peerTests)
	copier.Close() // A GPU in exclusive mode takes one process at a time.
	gpurules.JudgeRegistrations(r.report, node, r.register(ctx, agent, hostTests, peerTests))

	r.report.Settle()
	return r.report, nil
}

// choose returns the GPUs that were asked for, by address.
func (r *run) choose() ([]*gpuinfo.GPU, error) {
	var chosen []*gpuinfo.GPU
	for i, gpu := range r.node.NVIDIA.GPUs {
		if gpu.Address != "" && len(r.GPUs) == 0 {
			chosen = append(chosen, &r.node.NVIDIA.GPUs[i])
		}
	}
	for _, name := range r.GPUs {
		gpu, err := r.node.NVIDIA.Find(r.fabric.Tree(), name)
		if err == nil {
			chosen = append(chosen, gpu)
		} else if r.hasNoGPU() || r.node.NVIDIA.Listed && len(r.node.NVIDIA.Stuck) == 0 { // Otherwise the driver is at fault, and the report says so.
			return nil, fmt.Errorf("--gpu: %w", err)
		}
	}
	slices.SortFunc(chosen, func(a, b *gpuinfo.GPU) int { return pcie.Address(a.Address).Compare(pcie.Address(b.Address)) })
	return slices.Compact(chosen), nil
}

// hasNoGPU reports whether the machine is known to have none. A sandbox may show an empty bus.
func (r *run) hasNoGPU() bool {
	return len(r.node.PCI.Functions) > 0 && len(r.fabric.Tree().GPUs()) == 0 && len(r.node.NVIDIA.GPUs) == 0
}

// explainNoGPU keeps a run that tested none of a machine's GPUs from passing.
func (r *run) explainNoGPU() {
	reason := "the driver shows this process no GPU"
	if !r.node.NVIDIA.Listed {
		reason = gpurules.WhyUnlisted(r.node)
	}
	onBus := r.fabric.Tree().GPUs()
	if len(onBus) > 0 && len(facts.NVIDIAOnBus(r.fabric.Tree())) == 0 {
		reason = "only NVIDIA GPUs that this kernel drives can be tested"
	}
	var addresses []string
	for _, gpu := range onBus {
		addresses = append(addresses, string(gpu.Address))
	}
	for _, rule := range []rules.Rule{rules.GPUCopySlow, rules.GPUCopyFailed, rules.GPUDirect} {
		r.report.Unchecked = append(r.report.Unchecked, rule.Unchecked(reason, addresses...))
	}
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

func (r *run) whyLeftAlone(gpu *gpuinfo.GPU) string {
	label := r.label(pcie.Address(gpu.Address))
	if why := facts.Unusable(gpu); why != "" {
		return label + " " + why
	}
	if why := facts.InUse(gpu); why != "" && !r.Force {
		return label + " " + why + "; --force tests it all the same"
	}
	return ""
}
