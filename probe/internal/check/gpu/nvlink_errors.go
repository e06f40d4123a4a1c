package gpucheck

import (
	"fmt"
	"strings"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// The rule about errors on NVLinks that are up.
var (
	NVLinkErrors = check.Define(check.Rule{
		Name:  "gpu.nvlink-errors",
		Title: "an NVLink is damaging data or retraining",
		Checks: "Warns if a link's replays, recoveries or bad packets grow, or its CRC errors by 100 a second: between two looks a " +
			"moment apart, during `gpu`, or with --since. Warns if an NVLink 5's error rate after correction is above 1e-12. " +
			"Totals say nothing of when, so they are a remark, unless a link has recovered 10 times or replayed 1,000.",
		Why: "Replays slow every collective, and such a link often goes on to Xid 74 and takes the job with it.",
		Fix: "Drain the node and reset the GPUs. If errors come back, reseat the bridge or have the baseboard checked.",
	})
	_ = Cards.Add(gpuCheck{Order: 55, Rules: check.Rules{NVLinkErrors}, Needs: needListed, Run: (*judge).linkErrors})
)

// The first two marks are DCGM's.
const (
	crcPerSecond    = 100
	worstErrorRate  = 1e-12
	manyRecoveries  = 10
	manyReplays     = 1000
	gpuTestDuration = 5 * time.Second
)

func (j *judge) linkErrors() {
	const linksShown = 6
	for _, gpu := range j.readOn(NVLinkErrors, gpuinfo.TopicLinkErrors) {
		evidence := describeGrowth(gpu.Health.NewLinkErrors, facts.SecondLook, "within a moment")
		if test, ran := j.computeTest(gpu); ran {
			evidence = append(evidence, describeGrowth(test.After.LinkErrorsSince(gpu.Health), gpuTestDuration, "during the test")...)
		}
		before := j.earlier(gpu)
		if before != nil {
			period := max(j.Node.Taken.Sub(j.Earlier.Taken), time.Second)
			evidence = append(evidence, describeGrowth(gpu.Health.LinkErrorsSince(before.Health), period, "since the earlier snapshot")...)
		}
		name := j.name(gpu.Address)
		if gpu.Address == "" { // nvidia-smi's counters come with the GPU's number alone.
			name = fmt.Sprint("GPU", gpu.Index)
		}
		severity, summary := probe.Warn, name+" has errors on its NVLinks."
		var totals []string
		for _, link := range gpu.Health.LinkErrors {
			switch total := describeLink(link, "since the driver was loaded"); {
			case link.BitErrorRate > worstErrorRate:
				evidence = append(evidence,
					fmt.Sprintf("Link %d has a bit error rate of %.0e after correction.", link.Link, link.BitErrorRate))
			case before != nil && len(before.Health.LinkErrors) > 0: // Growth tells more.
			case link.Recoveries >= manyRecoveries || link.Replays >= manyReplays:
				evidence = append(evidence, total)
			case link.Replays+link.Recoveries+link.BadPackets > 0:
				totals = append(totals, total)
			}
		}
		fix := []string{kernelLog, "# Drain the node and reset its GPUs. If errors return, reseat the bridge or have the board checked."}
		if len(evidence) == 0 {
			severity, summary, evidence = probe.Info, name+" has had a few errors on its NVLinks.", totals
			fix = []string{"# To see whether they still grow, run `fabricprobe node --save FILE`, and later with --since FILE."}
		}
		if len(evidence) > 0 {
			j.Report(NVLinkErrors.Finding(severity, summary, subject(gpu)...).
				WithEvidence(evidence[:min(len(evidence), linksShown)]...).WithFix(fix...))
		}
	}
}

func describeGrowth(growth []gpuinfo.LinkErrors, period time.Duration, when string) (evidence []string) {
	for _, link := range growth {
		if link.Replays+link.Recoveries+link.BadPackets > 0 || float64(link.CRC) >= crcPerSecond*period.Seconds() {
			evidence = append(evidence, describeLink(link, when))
		}
	}
	return evidence
}

func describeLink(link gpuinfo.LinkErrors, when string) string {
	var counts []string
	names := []string{"replays", "recoveries", "CRC errors", "bad packets"}
	for i, count := range []uint64{link.Replays, link.Recoveries, link.CRC, link.BadPackets} {
		if count > 0 {
			counts = append(counts, fmt.Sprint(names[i], " +", count))
		}
	}
	return fmt.Sprintf("Link %d counted %s %s.", link.Link, strings.Join(counts, ", "), when)
}
