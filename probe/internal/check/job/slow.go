package jobcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about a benchmark's rate.
var (
	Slow = check.Define(check.Rule{
		Name:  "job.slow",
		Title: "a benchmark is slower than its hardware, or than a like run",
		Checks: "Warns if a run of nccl-tests, OSU or perftest gives under three quarters of a like run, or at large sizes under 60% of " +
			"what the ports in the input carry. Of runs between different nodes, it blames a node that is in every slow run and no " +
			"fast one.",
		Why: "A rate of about one port's means that the others are idle. A pair that is slow, of nodes that are fast with others, means " +
			"the path.",
		Fix: "Run `fabricprobe traffic` beside the job to see which ports it uses, and `fabricprobe pair` to see what they can carry.",
	})
	_ = Job.Add(jobCheck{Order: 80, Rules: check.Rules{Slow, RankFailed, rdmacheck.RateLow}, Run: (*view).benchmarks})
)

const (
	slowerThanLike, slowerThanPorts = 0.75, 0.6
	// A collective fills the links from this size on, and one transfer between two ranks from the smaller.
	largeCollective, largeMessage = 64 << 20, 256 << 10
)

// run is a benchmark, and its best rate among the sizes that its like runs have too.
type run struct {
	joblog.Benchmark
	gbps float64
}

func (r run) String() string {
	where := ""
	if len(r.Hosts) > 0 {
		where = " on " + prose.List(r.Hosts)
	}
	return fmt.Sprintf("%s%s gives %s (%v)", r.Tool, where, prose.CopyRate(r.gbps), r.Place)
}

func (v *view) benchmarks() {
	if wrong, found := lists.Find(v.Benchmarks, func(b joblog.Benchmark) bool { return b.Wrong }); found {
		v.claim(propose(RankFailed, ownError, probe.Likely, joblog.Nobody,
			"the benchmark got wrong results, so data is damaged between the GPUs.").
			notef("It counts values out of bounds (%v)", wrong.Place).advise("Suspect ACS or the IOMMU, and then a GPU.").settle("",
			probeNode,
			probeGPUs))
	}
	measured := lists.Filter(v.Benchmarks, func(b joblog.Benchmark) bool { return len(b.Rows) > 0 })
	kind := func(b joblog.Benchmark) string {
		return fmt.Sprint(b.Tool, b.Test, len(b.GPUs), len(b.Hosts) == 1 || len(b.Hosts) == 0 && len(b.GPUs) > 0)
	}
	for _, like := range lists.GroupBy(measured, kind) {
		size := slices.Min(lists.Map(like, joblog.Benchmark.Largest))
		runs := lists.Map(like, func(b joblog.Benchmark) run { return run{b, b.Best(size).Gbps} })
		slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(a.gbps, b.gbps) })
		if best := runs[len(runs)-1]; runs[0].gbps < slowerThanLike*best.gbps && size >= largeMessage {
			v.claim(v.compare(runs))
		} else {
			v.againstPorts(best)
		}
	}
}

// rails returns the active fabric ports of one of a run's nodes.
func (v *view) rails(r run) []facts.Port {
	return v.nodeOf(strings.Join(r.Hosts[:min(len(r.Hosts), 1)], "")).Fabric(nil).Active()
}

func slowRun(who joblog.Who, format string, args ...any) *draft {
	return propose(Slow, slow, probe.Likely, who, format, args...).severity(probe.Warn)
}

// compare takes like runs, the slowest first.
func (v *view) compare(runs []run) *draft {
	worst, best := runs[0], runs[len(runs)-1]
	fast := lists.Filter(runs, func(r run) bool { return r.gbps >= slowerThanLike*best.gbps })
	if len(worst.Hosts) > 0 && !slices.Equal(slices.Sorted(slices.Values(worst.Hosts)), slices.Sorted(slices.Values(best.Hosts))) {
		return compareHosts(runs[:len(runs)-len(fast)], fast)
	}
	share, rails := worst.gbps/best.gbps, v.rails(worst)
	d := slowRun(joblog.Nobody, "One run gives %.0f%% of the other's bandwidth.", 100*share)
	if n := float64(len(rails)); n >= 2 && (share*n > 0.6 && share*n < 1.4 || nearOnePort(worst.gbps, rails)) {
		d.Summary = fmt.Sprintf("One run gives %.0f%% of the other's bandwidth, about one port's worth of %d, so the other NICs seem idle.",
			100*share, len(rails))
	}
	d.notef("%v", worst).notef("%v", best)
	if differing := v.differingSettings(worst, best); len(differing) > 0 {
		d.about(differing...).notef("Their launch lines differ in %s.", prose.List(differing)).advise("Take the faster run's %s.",
			prose.List(differing))
	}
	return d.advise("See which ports the slow run uses, by starting it under `fabricprobe traffic --`.").settle("", watchTraffic)
}

func nearOnePort(gbps float64, rails []facts.Port) bool {
	return len(rails) >= 2 && gbps > 0.7*rails[0].RateGbps && gbps < 1.1*rails[0].RateGbps
}

func (v *view) differingSettings(a, b run) (names []string) {
	if min(a.Launch, b.Launch) < 0 || max(a.Launch, b.Launch) >= len(v.Launches) {
		return nil
	}
	first, second := v.Launches[a.Launch].Job.Vars, v.Launches[b.Launch].Job.Vars
	for _, name := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Keys(first)), slices.Collect(maps.Keys(second))))) {
		if first[name].Value != second[name].Value {
			names = lists.AddNew(names, name)
		}
	}
	return names
}

// compareHosts blames the host that is in every slow run and no fast one, or else the path.
func compareHosts(slow, fast []run) *draft {
	in := func(host string) func(run) bool { return func(r run) bool { return slices.Contains(r.Hosts, host) } }
	worst := slow[0]
	neverFast := lists.Filter(worst.Hosts, func(host string) bool { return !slices.ContainsFunc(fast, in(host)) })
	suspects := lists.Filter(neverFast, func(host string) bool { return len(lists.Filter(slow, in(host))) == len(slow) })
	var d *draft
	switch share := 100 * worst.gbps / fast[len(fast)-1].gbps; {
	case len(suspects) == 1:
		d = slowRun(onHost(suspects[0]), "the runs with %s give %.0f%% of the bandwidth of those without it.", suspects[0],
			share).about(suspects[0])
		d.advise("Test that node's ports, and its PCIe links.")
	case len(neverFast) == 0:
		d = slowRun(joblog.Nobody, "the path between %s is slow, at %.0f%%: each is fast with another node, so neither is at fault.",
			prose.List(worst.Hosts), share)
		d.about(worst.Hosts...).advise("Look between their switches for routes that collide on one uplink, or for a bad one.")
	default:
		d = slowRun(joblog.Nobody, "the run on %s gives %.0f%% of the bandwidth of the best.", prose.List(worst.Hosts),
			share).about(worst.Hosts...)
		d.advise("Run each of those nodes with a fast one, to tell them apart.")
	}
	for _, r := range slices.Concat(slow[:min(len(slow), 2)], fast[:min(len(fast), 2)]) {
		d.notef("%v", r)
	}
	if len(worst.Hosts) < 2 {
		return d.settle(worst.Hosts[0], probeGPUs)
	}
	return d.settle(worst.Hosts[0], pairCommand(worst.Hosts[1], ""))
}

// againstPorts holds a run between nodes against the rate of the ports that the input shows.
func (v *view) againstPorts(r run) {
	rails := v.rails(r)
	if r.Device != "" {
		node := v.nodeOf("")
		rails = lists.Filter(node.Ports(node.Tree()), func(p facts.Port) bool { return p.Device.Name == r.Device && p.Active() })
	}
	if len(rails) == 0 || rails[0].RateGbps == 0 || r.Tool != joblog.Perftest && len(r.Hosts) < 2 || strings.Contains(r.Test, "Latency") {
		return
	}
	ports, large := 1, int64(largeMessage/4)
	if r.Tool == joblog.NCCLTests { // A GPU uses one NIC.
		ports, large = min(len(rails), max(len(r.GPUs)/len(r.Hosts), 1)), largeCollective
	}
	if r.Test == "alltoall" || r.Test == "sendrecv" { // Their bus bandwidth is about that of one rank's own NIC.
		rails, ports = rails[:1], 1
	}
	ceiling := float64(ports) * rails[0].RateGbps
	carried := fmt.Sprintf("It can use %s of %g Gb/s, which is %s.", prose.Count(ports, "port"), rails[0].RateGbps,
		prose.CopyRate(ceiling))
	switch {
	case r.Largest() < large:
	case r.gbps >= slowerThanPorts*ceiling:
		v.belowTheModel(r, rails, carried)
	case ports > 1 && nearOnePort(r.gbps, rails):
		v.claim(slowRun(joblog.Nobody, "the benchmark runs at the rate of one port of %d, so the other NICs seem idle.", ports).notef("%v",
			r).notef("%s", carried).
			advise("See which ports the job's settings take, and which it uses.").settle("", watchTraffic, probeSettings))
	default:
		d := slowRun(joblog.Nobody, "the benchmark gives %.0f%% of what its ports can carry.", 100*r.gbps/ceiling).notef("%v",
			r).notef("%s",
			carried)
		if len(v.Processes) > 0 && gpuDirectOf(v.Processes) != "" &&
			!slices.ContainsFunc(v.Processes, func(p *joblog.Process) bool { return p.Direct }) {
			d.notef("No channel of NCCL's uses GPUDirect RDMA.").settle("", probeGPUs)
		}
		v.claim(v.testFabric(d.advise("The test of the fabric tells a slow link from a job that stages its data through the host or TCP.")).
			settle(d.nextOn, watchTraffic))
	}
}

// topRates gives the fastest variant of each ConnectX, by the model that ibstat shows. Slower ones are sold too.
var topRates = map[string]float64{"MT4123": 200, "MT4129": 400, "MT4131": 800}

// belowTheModel is for a benchmark that is at its ceiling, where that may be lower than its owner thinks.
func (v *view) belowTheModel(r run, rails []facts.Port, carried string) {
	if top := topRates[rails[0].Device.Model]; top > rails[0].RateGbps {
		v.claim(propose(rdmacheck.RateLow, suspected, probe.Possible, joblog.Nobody,
			"the benchmark is at the ceiling of its ports, which have all trained at %g Gb/s, though this model can have %g.",
			rails[0].RateGbps,
			top).
			severity(probe.Info).about(facts.PortNames(rails)...).notef("%v", r).notef("%s", carried).
			advise("If these cards are of the faster kind, check the cables' rating and the speed of the switch ports.").settle("",
			probeNode))
	}
}
