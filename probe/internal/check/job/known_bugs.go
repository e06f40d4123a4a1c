package jobcheck

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
)

// The rule about releases with a known fault.
var (
	KnownBug = check.Define(check.Rule{
		Name:   "job.known-bug",
		Title:  "the job met a known bug of its NCCL or driver",
		Checks: "Fails if the log shows both a release that is known to be bad, and that bug's symptom. A release alone raises nothing.",
		Why:    "The nodes are healthy, and no test of them will find anything.",
		Fix:    "Move to the release that the finding names, or use its workaround.",
	})
	_ = Job.Add(jobCheck{Order: 5, Rules: check.Rules{KnownBug}, Run: (*view).knownBugs})
)

// bug is a fault of the releases of NCCL in [from, fixed).
type bug struct {
	from, fixed joblog.Version
	symptom     func(*view) []*joblog.Event
	// what follows "the job met a bug of NCCL 2.x.y:".
	what, source string
	fix          []string
}

func showing(kinds ...joblog.Kind) func(*view) []*joblog.Event {
	return func(v *view) []*joblog.Event { return v.of(kinds...) }
}

var bugs = []bug{
	{
		joblog.Version{2, 13, 0}, joblog.Version{2, 14, 0}, showing(joblog.NoDMABuf),
		"where the NIC takes no dma-buf, it does not fall back to nvidia-peermem", "NVIDIA/nccl issue 778",
		advice("Upgrade NCCL, or:", "export NCCL_DMABUF_ENABLE=0"),
	},
	{
		joblog.Version{2, 18, 5}, joblog.Version{2, 20, 0}, (*view).heapDamageWithNVLS,
		"NVLS with dual-port NICs damages the heap", "NVIDIA/nccl issue 1043",
		advice("The node is healthy. Upgrade NCCL. Meanwhile this may avoid it:", "export NCCL_NVLS_ENABLE=0"),
	},
	{
		joblog.Version{2, 21, 0}, joblog.Version{2, 26, 2}, showing(joblog.GIDUnreadable),
		"in a container, its search for a GID stops at the slots of other namespaces", "NVIDIA/nccl issue 1573", nil,
	},
	{
		joblog.Version{2, 24, 0}, joblog.Version{2, 26, 5}, (*view).hostAllocationFailures,
		"it cannot allocate host memory where NUMA is hidden, as in Docker", "NCCL's troubleshooting guide",
		advice("Upgrade to 2.26.5, or:", "export NCCL_CUMEM_HOST_ENABLE=0"),
	},
	{
		joblog.Version{2, 0, 0}, joblog.Version{2, 26, 2}, (*view).failuresOnRTX5090,
		"it does not work on the RTX 5090", "NVIDIA/nccl-tests issue 291", advice("Upgrade to 2.26.2 or later."),
	},
	{
		joblog.Version{2, 24, 0}, joblog.Version{2, 29, 2}, showing(joblog.CrashInRAS),
		"a RAS query can crash the job", "NVIDIA/nccl issues 1669 and 1762", advice("Upgrade to 2.29.2, or do not query RAS."),
	},
}

func (v *view) heapDamageWithNVLS() []*joblog.Event {
	if slices.ContainsFunc(v.Processes, func(p *joblog.Process) bool { return p.Multicast }) {
		return v.of(joblog.HeapDamaged)
	}
	return nil
}

func (v *view) hostAllocationFailures() []*joblog.Event {
	return lists.Filter(v.of(joblog.CUDAFailed), func(e *joblog.Event) bool {
		return (e.Device == "alloc.h" || e.Device == "shm.cc") && (e.Detail == "invalid argument" || e.Detail == "operation not permitted")
	})
}

func (v *view) failuresOnRTX5090() []*joblog.Event {
	if slices.ContainsFunc(v.gpuModels(), func(model string) bool { return strings.Contains(model, "RTX 5090") }) {
		return v.of(joblog.CUDAFailed)
	}
	return nil
}

// gpuModels lists the GPUs of a benchmark, or else of a node.
func (v *view) gpuModels() []string {
	if len(v.Benchmarks) > 0 && len(v.Benchmarks[0].GPUs) > 0 {
		return v.Benchmarks[0].GPUs
	}
	return lists.Map(v.nodeOf("").Listing.GPUs, func(gpu facts.ListedGPU) string { return gpu.Model })
}

func (v *view) knownBugs() {
	for _, b := range bugs {
		version, affected := lists.Find(v.Versions, func(version joblog.Version) bool {
			return !version.Before(b.from) &&
				version.Before(b.fixed)
		})
		events, release := b.symptom(v), "NCCL "+version.String()
		// Only the bad releases can give a message that came with the bug and went with it.
		if unknown := len(v.Versions) == 0 && b.fix == nil; unknown {
			affected, release = true, "NCCL"
		}
		if !affected || len(events) == 0 {
			continue
		}
		d := propose(KnownBug, knownBug, probe.Likely, joblog.Nobody, "the job met a bug of %s: %s.", release, b.what)
		if d.cite(events, nil).notef("Source: %s.", b.source).run(b.fix...); b.fix == nil {
			v.gidFix(d.about(gidVariable), anyHost(events))
		}
		v.claim(d.settle(anyHost(events), "fabricprobe why -- THE-LAUNCH-LINE-WITH-THE-FIX"))
	}
	v.driver545()
}

func (v *view) driver545() {
	driver, waiting := v.nodeOf("").Host.Versions["nvidia"], v.Of(joblog.Spinning, joblog.TimedOut, joblog.Waiting)
	if strings.HasPrefix(driver, "545.") && (len(waiting) > 0 || v.emptyTable() != nil) && len(v.gpuModels()) > 1 && len(v.hosts) < 2 {
		v.claim(propose(KnownBug, hardware, probe.Possible, joblog.Nobody, "Copies between GPUs are reported to hang under the driver %s.",
			driver).
			cite(waiting, nil).notef("Source: users' reports in vllm-project/vllm issue 1801 and Lightning-AI/pytorch-lightning "+
			"issue 19425.").
			advise("Go back to the 535 series, or on to 550. Meanwhile:").run("export NCCL_P2P_DISABLE=1").settle("", probeGPUs))
	}
}
