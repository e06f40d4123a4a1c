package jobcheck

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about a failure that nothing explains.
var (
	Stalled = check.Define(check.Rule{
		Name:  "job.stalled",
		Title: "the job stood still or died, and nobody stands out",
		Checks: "Fails if ranks time out or fail, and no other rule explains it. It is unchecked if the input does not show what became " +
			"of the job.",
		Why: "Every rank that waits says the same. The cause is then in the network or a GPU, or in output that was not given.",
		Fix: "Run the commands that the report names, and set the variables that it lists before the next run.",
	})
	_ = Job.Add(jobCheck{Order: 100, Rules: check.Rules{Stalled, RankFailed, pciecheck.ACSRedirect}, Run: (*view).stalled})
)

var onBoard = pattern.New(`SXM|HBM|NVL|H200|H20\b|H800|B[23]00|MI\d`)

// overPCIe reports whether some of the node's GPUs may reach each other over PCIe. known says that the input shows it.
func (v *view) overPCIe() (may, known bool) {
	between := lists.Filter(v.nodeOf("").Listing.Paths, facts.ListedPath.BetweenGPUs)
	if len(between) > 0 {
		return slices.ContainsFunc(between, func(p facts.ListedPath) bool { return !strings.HasPrefix(p.Class, "NV") }), true
	}
	models := v.gpuModels()
	return !slices.ContainsFunc(models, onBoard.In), len(models) > 1
}

func (v *view) stalled() {
	if v.seen != nil && v.seen.suspicion != nil {
		return
	}
	waiting := v.of(joblog.TimedOut, joblog.WatchdogStuck, joblog.Waiting)
	if len(v.Of(joblog.Spinning)) > 0 && !v.failed() {
		v.switchedGPUs()
		return
	}
	hung := len(waiting) > 0 || v.emptyTable() != nil && len(v.faults) == 0
	ranBefore := slices.ContainsFunc(v.Progress, func(p joblog.Progress) bool { return p.Completed > 2 }) ||
		len(v.Benchmarks) > 0 && v.emptyTable() == nil
	switch may, known := v.overPCIe(); {
	case hung && may && !ranBefore && (v.oneNode() || known && len(v.hosts) < 2):
		d := propose(pciecheck.ACSRedirect, suspected, probe.Possible, joblog.Nobody,
			"the job hangs on one node at its first exchange between GPUs, as it does when ACS redirects their PCIe traffic.")
		v.claim(v.suspectACS(v.citeWaiting(d,
			waiting)).advise("If this makes the job run, that is the cause:").run("export NCCL_P2P_DISABLE=1"))
	case hung:
		v.claim(v.allWait(waiting))
	case v.failed() && common(v.unexplained()).Host != "":
		v.claim(v.askForMore(blame(RankFailed, ended, probe.Possible, v.unexplained(), "the job died of an error that only %s had.").
			advise("fabricprobe does not know that message. The node's own checks may show its cause.")).
			settle(anyHost(v.unexplained()), probeSettings, probeNode))
	case v.failed():
		d := propose(Stalled, stalled, probe.Possible, joblog.Nobody, "the job died, and the input holds only the echoes of the cause.")
		d.cite(slices.Concat(v.Of(joblog.Warning), v.faults), nil)
		if closed, found := lists.Find(v.of(joblog.PeerClosed),
			func(e *joblog.Event) bool { return e.Peer != "" && e.Peer != "localhost" }); found {
			d.advise("A rank on %s went away first. Its own output says why.", closed.Peer)
		}
		if len(v.louderSettings()) > 0 {
			d.settle("", "NCCL_DEBUG=INFO fabricprobe why -- THE-LAUNCH-LINE")
		}
		v.claim(v.askForMore(d))
	case !v.finished:
		v.switchedGPUs()
	}
}

// unexplained returns the warnings of no known shape, from processes whose library then gave up.
func (v *view) unexplained() []*joblog.Event {
	return lists.Filter(v.Of(joblog.Warning), func(e *joblog.Event) bool {
		then := v.spoke[identity(e.Who)]
		return then != nil && then.Kind == joblog.LibraryFailed
	})
}

func (v *view) citeWaiting(d *draft, waiting []*joblog.Event) *draft {
	if table := v.emptyTable(); table != nil {
		d.notef("The benchmark lists %s, and gives no result (%v)", prose.Count(len(table.GPUs), "GPU"), table.Place)
	}
	firsts := lists.Map(lists.GroupBy(waiting, func(e *joblog.Event) joblog.Who { return e.Who }),
		func(same []*joblog.Event) *joblog.Event { return same[0] })
	return d.cite(firsts, nil)
}

func (v *view) allWait(waiting []*joblog.Event) *draft {
	d := propose(Stalled, stalled, probe.Possible, joblog.Nobody, "the job stood still in a collective, and no rank stands out.")
	v.citeWaiting(d, waiting)
	if v.Size > 0 && len(v.complainers()) >= v.Size {
		d.notef("All %d ranks were waiting, so suspect the network or a GPU.", v.Size)
	} else {
		d.advise("The rank at fault is usually one that reports nothing. Give `fabricprobe why` the output of all.")
	}
	if v.askForMore(d); v.oneNode() {
		return d.settle("", probeNode, probeGPUs)
	}
	return v.testFabric(d).settle(d.nextOn, probeNode)
}

// switchedGPUs names the usual suspect for someone who brings only a matrix in which GPUs share a switch.
func (v *view) switchedGPUs() {
	pairs := lists.Filter(v.nodeOf("").Listing.Paths,
		func(p facts.ListedPath) bool { return p.BetweenGPUs() && (p.Class == "PIX" || p.Class == "PXB") })
	if len(pairs) > 0 && len(v.Processes) == 0 && !v.nodeOf("").Has(facts.PartPCI) {
		names := lists.Map(pairs, func(p facts.ListedPath) string { return p.From + " and " + p.To })
		d := propose(pciecheck.ACSRedirect, stalled, probe.Possible, joblog.Nobody,
			"%s share a PCIe switch. If jobs hang on them, ACS is the usual cause, which `nvidia-smi topo -m` cannot show.", names[0])
		v.claim(d.severity(probe.Info).advise("Without fabricprobe on that node, give it the output of `sudo lspci -vvv`.").settle("",
			probeNode))
	}
}
