package fleetrun

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/pairrun"
)

const (
	// A report holds so many links, and beyond that only those that failed.
	maxLinks, maxLinksWithFailures = 40_000, 50_000
	// Reasons may differ from node to node, so a report has at most maxSkips of them, each with at most maxSubjects.
	maxSkips, maxSubjects = 256, 64
	// EvidenceKept bounds the lines that are kept of a pair test's evidence about one thing.
	EvidenceKept = 3

	// These rules of the pair test say how to count one, and so which rounds follow.
	pairSlow, pairPacketLoss      = "pair.slow", "pair.packet-loss"
	pairBadRoute                  = "pair.bad-route"
	pairUnreachable, pairPeerLost = "pair.unreachable", "pair.peer-lost"
)

// IsPairRule reports whether the rule is about what a pair test measured, and not about its nodes.
func IsPairRule(rule string) bool { return strings.HasPrefix(rule, "pair.") }

// PairTest is what one pair test measured. Its findings have no fixes.
type PairTest struct {
	Rails     []probe.Link      `json:"rails"`
	Findings  []probe.Finding   `json:"findings"`
	Unchecked []probe.Unchecked `json:"unchecked"`
}

// PairFinding is the first of the pair tests' findings of one rule and severity, and counts the tests that had one.
type PairFinding struct {
	probe.Finding
	Pair  blame.Pair
	Tests int
}

// StartSeries plans tests between the nodes that are there.
func (r *Run) StartSeries() {
	r.Series = blame.New(lists.Map(r.Nodes, func(n *Node) []int {
		if n.Absence != Present {
			return nil
		}
		return lists.Map(n.Active, func(port *Port) int { return port.Rail })
	}), r.AllPairs)
	r.Series.UseSwitches(r.switchesOfNodes())
}

// AddTest takes in one pair test. One that lost an end says nothing of the ports, since a dying peer breaks its links.
func (r *Run) AddTest(pair blame.Pair, test PairTest, err error) {
	a, b := r.Nodes[pair.A], r.Nodes[pair.B]
	fail := func(why string) { a.Untested, b.Untested = why, why }
	switch {
	case a.Absence != Present || b.Absence != Present:
		fail("its partner was lost")
	case err != nil:
		fail(err.Error())
	case slices.ContainsFunc(test.Findings, func(f probe.Finding) bool { return f.Rule == pairPeerLost }):
		fail("its partner stopped answering")
	default:
		r.Tests++
		r.noteDropouts(pair.A, test, func(link probe.Link) probe.LinkEnd { return link.Local })
		r.noteDropouts(pair.B, test, func(link probe.Link) probe.LinkEnd { return link.Remote })
		r.addFindings(pair, test, r.addLinks(pair, test))
		for _, u := range test.uncheckedBesideRails() {
			r.Skips.Add(u, lists.Filter(Names(a, b), func(name string) bool { return u.Host == "" || u.Host == name })...)
		}
	}
}

// noteDropouts finds the ports of a node that an earlier test could use and this one could not. end picks its end of a link.
func (r *Run) noteDropouts(node int, test PairTest, end func(probe.Link) probe.LinkEnd) {
	for i, port := range r.Nodes[node].Active {
		switch {
		case slices.ContainsFunc(test.Rails, func(link probe.Link) bool { return port.is(end(link)) }),
			slices.ContainsFunc(test.Findings, func(f probe.Finding) bool {
				return test.unpaired(f) && f.Host == r.Nodes[node].Name && slices.Contains(f.Subjects, port.PortName())
			}):
			port.wasTested = true
		case port.wasTested && port.DroppedOutIn == 0:
			port.DroppedOutIn = r.Series.Rounds()
			r.Series.StopRetesting(blame.Port{Node: node, Index: i})
		}
	}
}

func (p *Port) is(end probe.LinkEnd) bool { return p.Device == end.Device && p.Port == end.Port }

// unpaired reports whether a finding is about sound ports for which the other node had none, and which are thus on no rail.
func (t PairTest) unpaired(f probe.Finding) bool {
	named := func(end probe.LinkEnd) bool { return end.Host == f.Host && slices.Contains(f.Subjects, end.PortName()) }
	return f.Rule == pairUnreachable && !slices.ContainsFunc(t.Rails, func(l probe.Link) bool { return named(l.Local) || named(l.Remote) })
}

// worksElsewhere reports whether the link is unreachable, though one of its ports works in another link.
func (t PairTest) worksElsewhere(link probe.Link) bool {
	return link.Status == probe.LinkUnreachable && slices.ContainsFunc(t.Rails, func(other probe.Link) bool {
		return other.Status != probe.LinkUnreachable &&
			(other.Local.PortName() == link.Local.PortName() || other.Remote.PortName() == link.Remote.PortName())
	})
}

// uncheckedBesideRails leaves out the entry that goes with each unjudged rail, whose speed matters only if no other test judges it.
func (t PairTest) uncheckedBesideRails() []probe.Unchecked {
	rest := slices.Clone(t.Unchecked)
	for _, link := range t.Rails {
		i := slices.IndexFunc(rest, func(u probe.Unchecked) bool {
			return u.Rule == pairSlow && slices.Equal(u.Subjects, slices.Compact([]string{link.Local.PortName(), link.Remote.PortName()}))
		})
		if link.Unjudged != "" && i >= 0 {
			rest = slices.Delete(rest, i, i+1)
		}
	}
	return rest
}

func (r *Run) addLinks(pair blame.Pair, test PairTest) (results []blame.Result) {
	find := func(node int, end probe.LinkEnd) blame.Port {
		return blame.Port{Node: node, Index: slices.IndexFunc(r.Nodes[node].Active, func(port *Port) bool { return port.is(end) })}
	}
	for _, link := range test.Rails {
		a, b := find(pair.A, link.Local), find(pair.B, link.Remote)
		// A port whose own partner is down or absent is tried with one of another rail, which need not work.
		if a.Index < 0 || b.Index < 0 || r.Port(a).Rail != r.Port(b).Rail && test.worksElsewhere(link) {
			continue
		}
		link.Local.Host, link.Remote.Host = r.Nodes[pair.A].Name, r.Nodes[pair.B].Name
		result := r.resultOf(link)
		result.Ends = [2]blame.Port{a, b}
		results = append(results, result)
		if len(r.Links) < maxLinks || result.Outcome.Failed() && len(r.Links) < maxLinksWithFailures {
			r.Links = append(r.Links, link)
		} else {
			r.LinksLeftOut++
		}
	}
	r.Series.Record(pair, results)
	return results
}

// Rate returns a link's slower direction, alone or beside the other rails, at its largest size and in the first kind of memory.
func Rate(link probe.Link, allRails bool) (gbps float64) {
	size := 0
	for _, b := range link.Bandwidth {
		first := link.Bandwidth[0]
		alike := b.AllRails == allRails && b.Memory == first.Memory && b.Op == first.Op
		if alike && (b.Size > size || b.Size == size && b.Gbps < gbps || gbps == 0) {
			size, gbps = b.Size, b.Gbps
		}
	}
	return gbps
}

// JudgesSpeed is false where the user has asked for tests that give no fair rate, so that a link which works passes.
func (s Settings) JudgesSpeed() bool {
	return (len(s.Tests) == 0 || slices.Contains(s.Tests, "bw")) && (s.Size == 0 || s.Size >= pairrun.JudgedSize || s.MinGbps > 0)
}

// resultOf reduces a link to what blame needs, but for its ends. A fault that the user has accepted counts against neither.
func (r *Run) resultOf(link probe.Link) (result blame.Result) {
	result.Gbps = Rate(link, false)
	if len(link.Bandwidth) > 0 && link.Bandwidth[0].Memory == probe.GPUMemory {
		link.CeilingGbps = link.GPUCeilingGbps
	}
	result.CeilingGbps = *cmp.Or(link.CeilingGbps, new(0.0))
	fault, failed := lists.Find(link.Faults, func(f probe.LinkFault) bool {
		return !r.Accepts(f.Rule, link.Local.PortName(), link.Remote.PortName())
	})
	switch {
	case failed:
		result.Outcome = blame.Broken
		result.Cause = blame.Cause{Rule: fault.Rule, GPUOnly: fault.GPUOnly, OnTheWay: fault.Rule == pairBadRoute}
		if fault.Rule == pairSlow || fault.Rule == pairPacketLoss || fault.Rule == pairBadRoute && fault.Severity != probe.Fail {
			result.Outcome = blame.Slow
		}
		result.OnlyWarned = fault.Severity != probe.Fail
		result.Evidence = append([]string{fault.Summary}, fault.Evidence[:min(len(fault.Evidence), EvidenceKept)]...)
	case !r.Settings.JudgesSpeed():
		result.Gbps = 0
	case link.Unjudged != "" || result.Gbps == 0:
		result.Outcome, result.Gbps, result.Evidence = blame.Unjudged, 0, []string{cmp.Or(link.Unjudged, "the test gave no reading")}
	}
	return result
}

func (r *Run) addFindings(pair blame.Pair, test PairTest, results []blame.Result) {
	var found []*PairFinding
	for _, f := range test.Findings {
		blamesRail := slices.ContainsFunc(results, func(result blame.Result) bool { return result.Cause.Rule == f.Rule })
		// A port that lacks a partner is a difference between the nodes, which their comparison reports.
		lacksPartner := test.unpaired(f) || f.Rule == pairUnreachable && len(results) < len(test.Rails)
		if IsPairRule(f.Rule) && !blamesRail && !lacksPartner {
			first, _ := lists.Find(r.PairFindings, func(p *PairFinding) bool { return p.Rule == f.Rule && p.Severity == f.Severity })
			first = cmp.Or(first, &PairFinding{Finding: f, Pair: pair})
			r.PairFindings, found = lists.AddNew(r.PairFindings, first), lists.AddNew(found, first)
		}
	}
	for _, f := range found {
		f.Tests++
	}
}

// Skip is what several nodes left unchecked for one reason.
type Skip struct {
	probe.Unchecked
	Nodes map[string]bool
}

// Skips is a bounded list of them.
type Skips []*Skip

// Add joins an entry to those of its rule and reason. A peer's reason is free text, so only the very same one joins.
func (s *Skips) Add(u probe.Unchecked, nodes ...string) {
	same := func(known *Skip) bool { return known.Rule == u.Rule && known.Reason == u.Reason }
	if len(*s) >= maxSkips && !slices.ContainsFunc(*s, same) {
		u.Reason = "for other reasons, too many to list"
	}
	skip, known := lists.Find(*s, same)
	if !known {
		skip = &Skip{probe.Unchecked{Rule: u.Rule, Reason: u.Reason}, map[string]bool{}}
		*s = append(*s, skip)
	}
	for _, name := range nodes {
		skip.Nodes[name] = true
	}
	skip.Subjects = lists.AddNew(skip.Subjects, u.Subjects...)
	skip.Subjects = skip.Subjects[:min(len(skip.Subjects), maxSubjects)]
}
