package jobcheck

import (
	"fmt"
	"slices"

	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts/joblog"
)

// The commands that need nothing filled in.
const (
	probeNode     = "sudo fabricprobe node"
	probeGPUs     = "sudo fabricprobe gpu"
	probeSettings = "fabricprobe env"
	watchTraffic  = "fabricprobe traffic"
	// lookNow is for the next time that the job stands still.
	lookNow = "fabricprobe why"
)

// safeName is what may go into a command as a host or a device. A log's text could be anything, an option too.
var safeName = pattern.New(`^\w[\w.:-]{0,252}$`)

// pairCommand tests the way to a host, from a device if that is known.
func pairCommand(host, device string) string {
	if !safeName.In(host) {
		host = "OTHER-NODE"
	}
	if safeName.In(device) {
		return prose.Command("fabricprobe pair --ssh %s -d %s", host, device)
	}
	return prose.Command("fabricprobe pair --ssh %s", host)
}

// testFabric settles a claim about the network in which no one path stands out.
func (v *view) testFabric(d *draft) *draft {
	switch len(v.hosts) {
	case 0, 1:
		return d.settle("", pairCommand("", ""))
	case 2:
		return d.settle(v.hosts[0], pairCommand(v.hosts[1], ""))
	}
	fleet := fmt.Sprintf("srun -N %d --ntasks-per-node=1 fabricprobe fleet", len(v.hosts))
	return d.settle(v.hosts[0], pairCommand(v.hosts[1], ""), fleet)
}

// louderSettings returns those that would catch the cause next time, and that this log shows no sign of.
func (v *view) louderSettings() (lines []string) {
	if !slices.ContainsFunc(v.Processes, func(p *joblog.Process) bool { return p.Size > 0 }) {
		lines = append(lines, "export NCCL_DEBUG=INFO")
	}
	byTorch := slices.ContainsFunc(v.Events, func(e *joblog.Event) bool { return e.Library == "PyTorch" })
	if byTorch && !slices.ContainsFunc(v.Calls, func(c joblog.Call) bool { return c.Line == 0 }) {
		lines = append(lines, "export TORCH_FR_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1 TORCH_FR_DUMP_TEMP_FILE=$PWD/trace_rank_")
	}
	return lines
}

// askForMore adds the settings that a quiet log lacks to a fix.
func (v *view) askForMore(d *draft) *draft {
	if louder := v.louderSettings(); len(louder) > 0 {
		d.advise("To catch the cause next time, set this, and give `fabricprobe why` the output of every rank:").run(louder...)
	}
	return d
}

// withoutCause says why no claim was made, unless all is well, and returns what to run.
func (v *view) withoutCause() []string {
	switch {
	case v.seen != nil && v.seen.unsure != "":
		return []string{"sudo " + lookLonger}
	case v.finished && v.seen == nil && len(v.Benchmarks) == 0 && len(v.byRank) < v.Size:
		v.Skip(Stalled, fmt.Sprintf("the input shows a good end for %d of %d ranks, and nothing of the others", len(v.byRank), v.Size))
		return nil
	case v.finished:
		return nil
	case len(v.Processes)+len(v.Events)+len(v.Calls) > 0:
		v.Skip(Stalled, "the input shows no failure, and no end: the job may be running, or hanging in silence")
		return append([]string{lookNow}, v.louderSettings()...)
	case len(v.Launches) > 0:
		v.Skip(Stalled, "the input shows how the job is started, and not what became of it")
		return append([]string{probeSettings}, v.louderSettings()...)
	}
	v.Skip(Stalled, "the input holds no job's log")
	return []string{probeNode}
}
