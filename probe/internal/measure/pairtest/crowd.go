package pairtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/remote/wire"
)

// A pattern runs for long enough that queues fill and congestion control settles, and on a slow link for fewestWrites.
const crowdTime, quickCrowdTime, longestCrowdTime = 2 * time.Second, 300 * time.Millisecond, 6 * time.Second

// crowdNode is one node of a pattern, read once for all its flows.
type crowdNode struct {
	*session
	usage map[string]rdma.Usage
	err   error
}

// RunFlows runs all of a fleet's flows at once, and leaves each its record. ends has each node's.
func RunFlows(ctx context.Context, options Options, run *fleetrun.Run, ends []wire.End) {
	const readAtOnce = 64
	progressf := (&session{options: options}).progressf
	options.Progress, options.Plan.Direction = nil, probe.Send
	if options.Plan.GPU != "" {
		options.Plan.Memory = probe.GPUMemory
	}
	options.Plan.Memory = cmp.Or(options.Plan.Memory, probe.HostMemory)
	progressf("%s: connecting %d flows", run.Pattern, len(run.Flows))
	nodes := map[int]*crowdNode{}
	var reading errgroup.Group
	reading.SetLimit(readAtOnce)
	for _, f := range run.Flows {
		for _, node := range []int{f.From.Node, f.To.Node} {
			if nodes[node] == nil {
				n := &crowdNode{session: &session{options: options, peers: [2]wire.End{ends[node], ends[node]}}}
				n.Plan = options.Plan
				nodes[node] = n
				reading.Go(func() error { n.err = n.read(ctx); return nil })
			}
		}
	}
	_ = reading.Wait() // Each node keeps its own error.
	flows := map[*connection]*fleetrun.Flow{}
	var connections []*connection
	for _, f := range run.Flows {
		if c := flowConnection(run, f, nodes[f.From.Node], nodes[f.To.Node]); c != nil {
			connections, flows[c] = append(connections, c), f
		}
	}
	connections = connectAll(ctx, connections, flows)
	if run.Soak > 0 {
		soakOpened(ctx, connections, run.Soak, progressf)
	} else {
		progressf("%s: all nodes at once", run.Pattern)
		runAll(ctx, connections)
	}
	for _, c := range connections {
		c.noteStop()
	}
}

func (n *crowdNode) read(ctx context.Context) (err error) {
	if err := n.readEnds(ctx, n.peers[:1]); err != nil {
		return err
	}
	err = cmp.Or(n.choosePorts(local, "--fabric", 0), n.choosePorts(remote, "--fabric", 0))
	if err == nil && n.options.JobOn != nil {
		err = n.applyJob(ctx)
	}
	err, n.usage = cmp.Or(err, n.checkFlags(local, "--gid-index")), map[string]rdma.Usage{}
	for _, p := range n.Ends[local].Ports {
		if err == nil && !n.Force {
			n.usage[p.Name()], err = wire.Usage.Ask(ctx, n.peers[local], wire.PortRequest{Device: p.Device.Name, Port: p.Number})
		}
	}
	return err
}

// flowConnection returns nil, and says why in the flow, if that cannot or must not run.
func flowConnection(run *fleetrun.Run, f *fleetrun.Flow, from, to *crowdNode) *connection {
	if err := cmp.Or(from.err, to.err); err != nil {
		f.Untried = err.Error()
		return nil
	}
	s := &session{options: from.options, peers: [2]wire.End{from.peers[local], to.peers[local]}}
	s.Run = pairrun.Run{Plan: from.Plan, Ends: [2]*pairrun.End{from.Ends[local], to.Ends[local]}, Matched: true}
	var ports [2]port
	for at, name := range []string{run.Port(f.From).PortName(), run.Port(f.To).PortName()} {
		ports[at], _ = lists.Find(s.Ends[at].Ports, func(p port) bool { return p.Name() == name })
	}
	if slices.Contains(ports[:], port{}) || ports[local].LinkLayer != ports[remote].LinkLayer {
		f.Untried = "a port is not among those to test, or of another link layer"
		return nil
	}
	t := &trial{Path: newPath(ports[local], ports[remote], s.addressing(ports[:]...)), IsRail: true}
	t.Usage = [2]rdma.Usage{from.usage[ports[local].Name()], to.usage[ports[remote].Name()]}
	if s.Memory == probe.GPUMemory {
		s.chooseGPUs(t)
	}
	switch {
	case t.Busy(local) || t.Busy(remote):
		f.Untried = "a job is using the port"
	case t.Obstacle.Kind != 0:
		f.Untried = "the ports share no kind of address, or no partition"
	case !s.canTest(t, s.Memory):
		f.Untried = cmp.Or(t.GPUSkipped[local], t.GPUSkipped[remote], "there is no GPU to test with")
	default:
		s.Trials, f.Run = []*trial{t}, &s.Run
		return s.loadConnection(t, load{memory: s.Memory, sends: [2]bool{local: true}, sizes: []int{cmp.Or(s.Size, defaultSize)}})
	}
	return nil
}

// connectAll returns the connections that work, warmed up. Each is tuned while no other flow has its ports.
func connectAll(ctx context.Context, all []*connection, flows map[*connection]*fleetrun.Flow) (working []*connection) {
	shareCPUs(all...)
	for _, wave := range lists.GroupBy(all, func(c *connection) int { return flows[c].Wave }) {
		inStep(wave, func(c *connection) error {
			if c.vets, c.partial = true, true; c.Soak > 0 && flows[c].Fan == 1 {
				c.step, c.timeout = pairrun.StepSoak, soakTimeout
			}
			if err := c.openToFit(ctx); err != nil {
				return err
			}
			err := c.tune(ctx, c.spec.MaxSize)
			c.tuned[local].Pace *= time.Duration(flows[c].Fan)
			return err
		})
	}
	for _, c := range all {
		if c.vets = false; c.err != nil {
			flows[c].Untried = fmt.Sprint("a flow could not be set up: ", c.err)
			c.finish(ctx, c.err)
		} else {
			c.trial.Reached, c.trial.Carries, working = true, true, append(working, c)
		}
	}
	inStep(working, func(c *connection) error {
		c.askStateBefore(ctx, c.trial)
		return nil
	})
	return working
}

func runAll(ctx context.Context, connections []*connection) {
	duration := crowdTime
	for _, c := range connections {
		if duration = max(duration, min(fewestWrites*c.pace(), longestCrowdTime)); c.Quick {
			duration = quickCrowdTime
		}
	}
	inStep(connections, func(c *connection) error {
		readings, err := c.run(ctx, c.timedRun(c.spec.MaxSize, duration))
		c.trial.Readings = lists.Map(readings, func(r *timedReading) *pairrun.Reading { return &r.Reading })
		return err
	})
	errs := map[*connection]error{}
	for _, c := range connections {
		errs[c], c.err = c.err, nil
	}
	inStep(connections, func(c *connection) error {
		c.askStateAfter(ctx, c.trial)
		c.finish(ctx, errs[c])
		c.trial.Carries = !c.stopped() // A flow whose node was lost says nothing of the fabric.
		return nil
	})
}
