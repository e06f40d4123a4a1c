package fleet

import (
	"errors"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/rules"
)

// A report holds so many links, and beyond that only those that failed.
const maxLinks, maxLinksWithFailures = 40_000, 50_000

// record is everything that rank 0 has learnt. The report is made from it alone.
type record struct {
	options Options
	place   launcher.Place
	like    *profile.Node
	// standard is what the node that the others are held against has.
	standard stock
	// address is where the ranks were to call, and waited is for how long.
	address string
	waited  time.Duration

	nodes                    []*node
	extraRanks, wrongSecrets int
	// compared holds the comparison of the nodes, and odd those of its findings that single nodes out.
	compared probe.Report
	odd      []check.Finding

	tournament *blame.Tournament
	tests      int
	links      []probe.Link
	linksLeft  int
	// asides are the pair tests' findings that blame no rail.
	asides []*aside
	skips  skips
	// cutShort is why the run ended early.
	cutShort error
}

// aside is the first of the pair tests' findings of one rule and severity.
type aside struct {
	probe.Finding
	pair  blame.Pair
	tests int
}

func (r *record) compare() {
	var profiles []*profile.Node
	byName := map[string]*node{}
	for _, n := range r.nodes {
		if n.profile != nil {
			profiles, byName[n.name] = append(profiles, n.profile), n
		}
	}
	if len(profiles) == 0 {
		return
	}
	comparison := profile.Compare(r.like, profiles)
	result, differences := diffcheck.Judge(comparison)
	result.AddTo(&r.compared)
	r.odd, r.compared.Comparison = result.Findings, describe.Comparison(comparison, differences)
	if r.like == nil {
		r.standard = byName[r.compared.Comparison.Reference].stock
	}
	groups := r.compared.Comparison.Groups
	for _, group := range groups {
		for _, name := range group.Hosts {
			if n := byName[name]; n != nil {
				n.takeRails(group.Rails, len(groups[0].Rails))
			}
		}
	}
}

func (r *record) startTournament() {
	rails := make([][]int, len(r.nodes))
	for i, n := range r.nodes {
		for _, port := range n.active {
			if n.absence == nil {
				rails[i] = append(rails[i], n.ports[port].Rail)
			}
		}
	}
	r.tournament = blame.New(rails, r.options.AllPairs)
}

func measured(rule string) bool { return strings.HasPrefix(rule, "pair.") }

// enter takes in one pair test. One that lost an end says nothing of the ports, since a dying peer breaks its links.
func (r *record) enter(pair blame.Pair, reply testReply, err error) {
	a, b := r.nodes[pair.A], r.nodes[pair.B]
	if err == nil && slices.ContainsFunc(reply.Findings, func(f probe.Finding) bool { return f.Rule == rules.PairPeerLost.Name }) {
		err = errors.New("its partner stopped answering")
	}
	if a.absence != nil || b.absence != nil {
		err = errors.New("its partner was lost")
	}
	if err != nil {
		a.obstacle, b.obstacle = err.Error(), err.Error()
		return
	}
	r.tests++
	r.callRoll(pair.A, reply, func(link probe.Link) probe.LinkEnd { return link.Local })
	r.callRoll(pair.B, reply, func(link probe.Link) probe.LinkEnd { return link.Remote })
	var results []blame.Result
	for _, link := range reply.Rails {
		ends := [2]blame.Port{{Node: pair.A, Index: a.activeIndex(link.Local)}, {Node: pair.B, Index: b.activeIndex(link.Remote)}}
		if ends[0].Index < 0 || ends[1].Index < 0 {
			continue
		}
		// A port whose own partner is down or absent is tried with one of another rail, which need not work.
		if a.activePort(ends[0].Index).Rail != b.activePort(ends[1].Index).Rail && reply.borrows(link) {
			continue
		}
		link.Local.Host, link.Remote.Host = a.name, b.name
		result := resultOf(r.withoutAccepted(link))
		result.Ends = ends
		results = append(results, result)
		r.keep(link, result.Outcome.Failed())
	}
	r.tournament.Record(pair, results)
	r.setAside(pair, reply, results)
}

// withoutAccepted drops the faults that the user has accepted, so that they count against neither port.
func (r *record) withoutAccepted(link probe.Link) probe.Link {
	link.Faults = lists.Filter(link.Faults, func(fault probe.LinkFault) bool {
		return !r.accepts(probe.Finding{Rule: fault.Rule, Subjects: []string{link.Local.PortName(), link.Remote.PortName()}})
	})
	return link
}

func (r *record) accepts(f probe.Finding) bool {
	alone := probe.Report{Findings: []probe.Finding{f}}
	alone.Ignore(r.options.Ignore)
	return len(alone.Ignored) > 0
}

func (r *record) keep(link probe.Link, failed bool) {
	if len(r.links) < maxLinks || failed && len(r.links) < maxLinksWithFailures {
		r.links = append(r.links, link)
	} else {
		r.linksLeft++
	}
}

func (r *record) setAside(pair blame.Pair, reply testReply, results []blame.Result) {
	counted := map[*aside]bool{}
	for _, f := range reply.Findings {
		blamesRail := slices.ContainsFunc(results, func(result blame.Result) bool { return result.Cause.Rule == f.Rule })
		// A port that lacks a partner is a difference between the nodes, which their comparison reports.
		lacksPartner := unpaired(f) || f.Rule == rules.PairUnreachable.Name && len(results) < len(reply.Rails)
		if _, known := rules.Find(f.Rule); !known || !measured(f.Rule) || blamesRail || lacksPartner {
			continue
		}
		at := slices.IndexFunc(r.asides, func(known *aside) bool { return known.Rule == f.Rule && known.Severity == f.Severity })
		if at < 0 {
			at, r.asides = len(r.asides), append(r.asides, &aside{Finding: f, pair: pair})
		}
		if !counted[r.asides[at]] {
			counted[r.asides[at]] = true
			r.asides[at].tests++
		}
	}
	for _, u := range reply.Unchecked {
		// A rail's speed matters only if no other test judges it.
		if !slices.ContainsFunc(reply.Rails, func(link probe.Link) bool { return link.Unjudged == u.Reason }) {
			ends := []*node{r.nodes[pair.A], r.nodes[pair.B]}
			r.skips.add(u, lists.Filter(ends, func(n *node) bool { return u.Host == "" || u.Host == n.name })...)
		}
	}
}
