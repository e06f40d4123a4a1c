package jobcheck

import (
	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	bindcheck "fabricprobe/probe/internal/check/bind"
	"fabricprobe/probe/internal/facts/joblog"
)

var _ = Job.Add(jobCheck{Order: 82, Rules: check.Rules{bindcheck.Overridden}, Run: (*view).bindings})

// bindings holds the CPUs on which a rank found itself against those that its launcher said it gave it.
func (v *view) bindings() {
	const mostRuns = 64
	given := map[int][]joblog.Binding{}
	for _, b := range v.Bindings {
		if b.Given {
			given[b.Rank] = append(given[b.Rank], b)
		}
	}
	strayed := lists.Filter(v.Bindings, func(ran joblog.Binding) bool {
		// A paste may hold several runs, so the mask is the last before the line, or else the first.
		masks := given[ran.Rank][:min(len(given[ran.Rank]), mostRuns)]
		before := lists.Filter(masks, func(mask joblog.Binding) bool { return mask.Source == ran.Source && mask.Line <= ran.Line })
		if ran.Given || len(masks) == 0 {
			return false
		}
		mask := append(masks[:1:1], before...)[len(before)]
		return mask.OwnNumbers && ran.CPUs.Len() > mask.CPUs.Len() || !mask.OwnNumbers && !ran.CPUs.SubsetOf(mask.CPUs)
	})
	if len(strayed) == 0 {
		return
	}
	who := lists.Map(strayed, func(b joblog.Binding) joblog.Who { return b.Who })
	d := absentee(probe.Likely, who, "%s ran outside the CPUs that the launcher bound it to.").severity(probe.Warn)
	d.Rule, d.tier = bindcheck.Overridden.Name, slow
	for _, ran := range strayed[:min(len(strayed), citedEvents)] {
		mask := given[ran.Rank][0]
		d.notef("Rank %d was given the CPUs %v (%v), and found itself on %v (%v)", ran.Rank, mask.CPUs, mask.Place, ran.CPUs, ran.Place)
	}
	v.claim(d.advise("A library or a cpuset changed the mask after the launch. The audit names which.").
		settle(d.Host, "sudo fabricprobe bind -- THE-LAUNCH-LINE"))
}
