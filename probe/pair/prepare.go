package pair

import (
	"context"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/measure/pairtest"
	"fabricprobe/probe/internal/read/jobsettings"
)

// prepared is a test that is ready to run. With FromEnv, it keeps the job's settings on each end.
type prepared struct {
	pairtest.Options
	job [2]*jobenv.Settings
}

func prepare(ctx context.Context, o Options) (*prepared, error) {
	p := &prepared{Options: pairtest.Options{Plan: o.plan(), StallLimit: nic.StallLimit(ctx), Progress: o.Progress}}
	if !o.FromEnv {
		return p, nil
	}
	job, err := jobsettings.Read(ctx, jobenv.Options{Launch: o.Launch, PID: o.PID, NCCLVersion: o.NCCLVersion})
	p.JobOn = func(ctx context.Context, at int, end *pairrun.End) (*pairrun.Job, error) {
		node, fabric := end.Node, end.Node.FabricOrDefault(o.Fabric)
		if at == pairrun.Local && o.PID != 0 {
			seen, err := live.Read(ctx, o.PID)
			if err != nil {
				return nil, err
			}
			node, fabric = seen, seen.Fabric(o.Fabric)
		}
		p.job[at] = job.On(ctx, node, fabric)
		return ncclChoices(p.job[at]), nil
	}
	return p, err
}

func ncclChoices(settings *jobenv.Settings) *pairrun.Job {
	link := settings.Link()
	job := &pairrun.Job{
		Ports: lists.Map(settings.NCCLPorts, jobenv.Choice.Name), GIDIndex: map[string]int{},
		TrafficClass: link.TrafficClass, SL: link.SL, PKeyIndex: link.PKeyIndex, QPs: link.QPs, CrossNIC: link.CrossNIC,
	}
	for _, port := range settings.Ports {
		job.GIDIndex[port.Name()] = settings.NCCLChoice(port).GIDIndex
	}
	return job
}
