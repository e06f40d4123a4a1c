package gpu

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/gpurun"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/remote/wire"
)

// trialSize is one GPU page. Registration sends nothing, so a port that a job is using loses nothing by it.
const trialSize = 2 << 20

// register tries each GPU's memory with its near NICs.
func (r *run) register(ctx context.Context, agent *nic.Agent, record *gpurun.Run) []gpurun.RegistrationTest {
	gpus := record.Host
	ports := slices.CompactFunc(slices.Clone(r.fabric.Ports), func(a, b facts.Port) bool { return a.Device == b.Device })
	if !r.fabric.Named { // Software cannot reach a GPU, so unless asked there is nothing to find out.
		ports = slices.DeleteFunc(ports, func(port facts.Port) bool { return port.Device.Parent != "" })
	}
	noPort := r.whyNoPort()
	if len(gpus) > 0 && len(ports) == 0 && noPort == "" {
		r.note("There is no RDMA NIC, so GPUDirect RDMA was not tried.")
	}
	byGPU := make([][]gpurun.RegistrationTest, len(gpus))
	var testers sync.WaitGroup
	for i, gpu := range gpus {
		why := cmp.Or(noPort, whyLeftOut(ctx, gpu, record.Peer))
		if record.Compute[i].Skipped == "" && facts.Hung(record.Compute[i].Err) {
			why = cmp.Or(why, "a GPU is left alone once it has hung")
		}
		switch {
		case len(ports) == 0 && noPort == "":
		case why != "":
			byGPU[i] = []gpurun.RegistrationTest{{GPU: gpu.GPU, Skipped: why}}
		default:
			r.announce("registering GPU memory")
			testers.Go(func() {
				for _, port := range r.nearPorts(gpu.GPU, ports, i, len(gpus)) {
					byGPU[i] = append(byGPU[i], r.tryPort(ctx, agent, gpu.GPU, port, i))
				}
			})
		}
	}
	testers.Wait()
	return slices.Concat(byGPU...)
}

// whyNoPort says why there are NICs to try and no port to try them by, or returns "".
func (r *run) whyNoPort() string {
	switch {
	case len(r.fabric.Ports) > 0:
		return ""
	case r.fabric.Named:
		return "--fabric names no port of this node"
	case r.node.RDMAUnread != "":
		return r.node.RDMAUnread
	case len(r.fabric.Tree().NICs()) > 0:
		return "the NICs have no RDMA device; `fabricprobe node` says why"
	}
	return ""
}

// nearPorts returns those that share a switch with the GPU. Where the nearest are all further off, or
// the tree is hidden, it shares them out among the GPUs, so that each is tried and none many times.
func (r *run) nearPorts(gpu pcie.Address, ports []facts.Port, rank, gpus int) []facts.Port {
	distance := func(port facts.Port) pcie.Distance { return r.distance(gpu, pcie.Address(port.Device.PCI)) }
	least := distance(slices.MinFunc(ports, func(a, b facts.Port) int { return cmp.Compare(distance(a), distance(b)) }))
	near := lists.Filter(ports, func(port facts.Port) bool { return distance(port) <= max(least, pcie.PXB) })
	if least <= pcie.PXB {
		return near
	}
	var share []facts.Port
	for i := rank % len(near); i < len(near); i += gpus {
		share = append(share, near[i])
	}
	return share
}

func (r *run) tryPort(ctx context.Context, agent *nic.Agent, gpu pcie.Address, port facts.Port, laneID int) gpurun.RegistrationTest {
	test := gpurun.RegistrationTest{GPU: gpu, Device: port.Device.Name, Distance: r.distance(gpu, pcie.Address(port.Device.PCI))}
	if why := r.node.Access.LibraryError; why != "" {
		test.Skipped = why
		return test
	}
	lane := wire.Lane{Device: port.Device.Name, ID: laneID}
	reply, err := wire.Open.Ask(ctx, agent, wire.OpenRequest{
		Lane: lane, Layout: wire.Layout{MaxSize: trialSize, Slots: 1}, Port: port.Number, QPs: 1, Depth: 1, Receives: true, GPU: gpu,
		ReleaseGPU: facts.Exclusive(r.node.NVIDIA.GPU(gpu)),
	})
	if err == nil {
		_, err = wire.Close.Ask(ctx, agent, lane)
	}
	test.Route, test.Err = reply.Registration, err
	if err != nil {
		test.Route, test.Skipped = "", whyStopped(ctx)
	}
	return test
}
