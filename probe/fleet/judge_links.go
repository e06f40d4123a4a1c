package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/rules"
)

const (
	// linesShown bounds a finding's examples.
	linesShown = 8
	// fewestInARow is how many neighbours with a bad port on one rail point to their switch.
	fewestInARow = 4
)

func (j *judgement) port(p blame.Port) probe.FleetPort { return j.nodes[p.Node].activePort(p.Index) }

// name returns such as "n1 mlx5_0:1".
func (j *judgement) name(p blame.Port) string {
	return j.nodes[p.Node].name + " " + j.port(p).PortName()
}

func (j *judgement) portsIn(node int, state blame.State) (ports []blame.Port) {
	for index, standing := range j.verdict.Ports[node] {
		if standing.State == state {
			ports = append(ports, blame.Port{Node: node, Index: index})
		}
	}
	return ports
}

// symptom ends the sentence "the port ...".
func symptom(cause blame.Cause) string {
	if cause.GPUOnly {
		return symptom(blame.Cause{Rule: cause.Rule}) + " in GPU memory"
	}
	switch cause.Rule {
	case rules.PairSlow.Name:
		return "is slow"
	case rules.PairUnreachable.Name:
		return "carries nothing"
	case rules.PairPacketLoss.Name:
		return "loses packets"
	case rules.PairCorrupt.Name:
		return "damages data"
	case rules.PairMTUBlackhole.Name:
		return "drops full-sized packets"
	case rules.PairLinkLost.Name:
		return "stops under load"
	default:
		return "fails (" + cause.Rule + ")"
	}
}

// outcome words one failure.
func (j *judgement) outcome(r *blame.Result) string {
	switch {
	case r.Outcome != blame.Slow || r.Gbps == 0 || r.Cause.GPUOnly:
		return "the link " + symptom(r.Cause)
	case r.CeilingGbps > 0:
		return fmt.Sprintf("%s, of a ceiling of %s", prose.Rate(r.Gbps), prose.Rate(r.CeilingGbps))
	default:
		return fmt.Sprintf("%s, where %s is usual", prose.Rate(r.Gbps), prose.Rate(j.verdict.UsualGbps))
	}
}

// repeat returns the lines of a fix that run one link's test again, from its port p.
func (j *judgement) repeat(r *blame.Result, p blame.Port) []string {
	other := r.Other(p)
	return []string{
		prose.Advice("On %s, this repeats the test and says more of the cause:", j.nodes[p.Node].name),
		j.pairCommand(other.Node) + prose.Command(" -d %s --remote-device %s", j.port(p).PortName(), j.port(other).PortName()),
	}
}

// wholePairCommand tests every rail.
func (j *judgement) wholePairCommand(far int) string {
	if len(j.options.Fabric) == 0 {
		return j.pairCommand(far)
	}
	return j.pairCommand(far) + prose.Command(" --fabric %s", strings.Join(j.options.Fabric, ","))
}

func (j *judgement) pairCommand(far int) string {
	words, s := []string{"fabricprobe pair --ssh", safetext.Shell(cmp.Or(j.nodes[far].host, "HOST"))}, j.options.Settings
	for _, flag := range []struct {
		name  string
		given bool
		value any
	}{
		{"--gid-index", s.GIDIndex != nil, *cmp.Or(s.GIDIndex, new(0))}, {"--remote-gid-index", s.GIDIndex != nil, *cmp.Or(s.GIDIndex, new(0))},
		{"--pkey-index", s.PKeyIndex != nil, *cmp.Or(s.PKeyIndex, new(0))},
		{"--sl", s.SL != 0, s.SL}, {"--tclass", s.TrafficClass != 0, s.TrafficClass}, {"--qps", s.QPs != 0, s.QPs},
		{"--memory", s.Memory != "", s.Memory}, {"--min-gbps", s.MinGbps != 0, s.MinGbps},
	} {
		if flag.given {
			words = append(words, flag.name, safetext.Shell(fmt.Sprint(flag.value)))
		}
	}
	return strings.Join(words, " ")
}

func (j *judgement) guilty() {
	inARow := map[int][]*node{} // by rail
	for i, n := range j.nodes {
		ports := j.portsIn(i, blame.Guilty)
		if len(ports) > 1 && len(ports) == len(n.active) {
			j.add(j.badNode(n, ports), n)
		} else {
			for _, p := range ports {
				j.add(j.badPort(p), n)
			}
		}
		longer := map[int][]*node{}
		for _, p := range ports {
			rail := j.port(p).Rail
			longer[rail] = slices.Concat(inARow[rail], []*node{n})
			delete(inARow, rail)
		}
		j.noteRows(inARow)
		inARow = longer
	}
	j.noteRows(inARow)
}

func (j *judgement) noteRows(rows map[int][]*node) {
	for _, rail := range slices.Sorted(maps.Keys(rows)) {
		if len(rows[rail]) >= fewestInARow {
			j.notef("Rail %d is bad on %d nodes in a row (%s). If they share a switch, look there before at their cables.", rail, len(rows[rail]), listOf(rows[rail]))
		}
	}
}

func (j *judgement) badPort(p blame.Port) probe.Finding {
	port, cause, failures := j.port(p), j.verdict.Of(p).Cause, j.verdict.Of(p).Proof
	f := rules.FleetBadPort.Finding(probe.Fail, fmt.Sprintf("%s %s with every partner, and they work with others.", j.name(p), symptom(cause)), port.PortName())
	f.Host, f.Evidence = j.nodes[p.Node].name, []string{whereabouts(port)}
	for _, r := range failures[:min(len(failures), linesShown/2)] {
		f.Evidence = lists.AddNew(f.Evidence, fmt.Sprintf("With %s: %s.", j.name(r.Other(p)), j.outcome(r)))
	}
	last := failures[len(failures)-1]
	f.Evidence = append(f.Evidence, last.Evidence...)
	f.Fix = slices.Concat([]string{remedy(cause)}, j.repeat(last, p))
	return f
}

func whereabouts(port probe.FleetPort) string {
	parts := []string{"rail " + strconv.Itoa(port.Rail)}
	for _, part := range [][2]string{{"GUID", port.GUID}, {"slot", port.Slot}, {"PCI", port.PCI}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return fmt.Sprintf("%s: %s.", port.PortName(), strings.Join(parts, ", "))
}

func remedy(cause blame.Cause) string {
	if cause.GPUOnly {
		return prose.Advice("The fault is in the GPU or between it and the NIC, and not in a cable or a switch. " +
			"`fabricprobe node` as root checks ACS and the drivers, and `fabricprobe gpu` the GPU.")
	}
	switch cause.Rule {
	case rules.PairSlow.Name, rules.PairPacketLoss.Name, rules.PairLinkLost.Name:
		return prose.Advice("Look for errors or a rate limit on the port and on its switch port. Then reseat or replace the cable, and last the card.")
	case rules.PairUnreachable.Name:
		return prose.Advice("Check where the cable goes, and the port's address or partition, and the VLAN and ACLs of its switch port.")
	case rules.PairMTUBlackhole.Name:
		return prose.Advice("Raise the MTU of its switch port to that of the other nodes'.")
	case rules.PairCorrupt.Name:
		return prose.Advice("Distrust what jobs have computed on this node. Check its memory's ECC log, its PCIe errors and the NIC's firmware.")
	}
	return generalFix(cause)
}

func generalFix(cause blame.Cause) string {
	rule, known := rules.Find(cause.Rule)
	if !known {
		return prose.Advice("A newer fabricprobe found this. There, `fabricprobe explain` has the fix.")
	}
	return prose.Advice("%s", rule.Fix)
}

func (j *judgement) badNode(n *node, ports []blame.Port) probe.Finding {
	f := rules.FleetBadNode.Finding(probe.Fail, fmt.Sprintf("Each of the %d active ports of %s %s with every partner, and they work with others.",
		len(ports), n.name, symptom(j.verdict.Of(ports[0]).Cause)))
	f.Host = n.name
	var last *blame.Result
	for _, p := range ports {
		failures := j.verdict.Of(p).Proof
		last, f.Subjects = failures[len(failures)-1], append(f.Subjects, j.port(p).PortName())
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s With %s: %s.", whereabouts(j.port(p)), j.name(last.Other(p)), j.outcome(last)))
	}
	f.Evidence = append(f.Evidence, last.Evidence...)
	f.Fix = []string{
		prose.Advice("The ports share the node, so look at its driver, limits, memory and CPUs before any cable. On %s:", n.name),
		"sudo fabricprobe node", j.wholePairCommand(last.Other(ports[len(ports)-1]).Node),
	}
	return f
}

// widespread gives one finding for each cause, whatever rails it is on.
func (j *judgement) widespread() {
	var causes []blame.Cause
	byCause := map[blame.Cause][]blame.Port{}
	for i := range j.nodes {
		for _, p := range j.portsIn(i, blame.Widespread) {
			cause := j.verdict.Of(p).Cause
			causes, byCause[cause] = lists.AddNew(causes, cause), append(byCause[cause], p)
		}
	}
	for _, cause := range causes {
		j.add(j.fabricFault(cause, byCause[cause]))
	}
}

func (j *judgement) fabricFault(cause blame.Cause, ports []blame.Port) probe.Finding {
	f := rules.FleetFabric.Finding(probe.Warn, "")
	nodes, rails := map[int]bool{}, map[int]bool{}
	for _, p := range ports {
		nodes[p.Node], rails[j.port(p).Rail], f.Subjects = true, true, lists.AddNew(f.Subjects, j.port(p).PortName())
		// What every pair test only warns of is no worse for being everywhere.
		if slices.ContainsFunc(j.verdict.Of(p).Results, func(r *blame.Result) bool { return r.Cause == cause && !r.Mild }) {
			f.Severity = probe.Fail
		}
	}
	var numbers []string
	for _, rail := range slices.Sorted(maps.Keys(rails)) {
		numbers = append(numbers, strconv.Itoa(rail))
	}
	which := "rail " + numbers[0]
	if len(numbers) > 1 {
		which = "each of rails " + prose.List(numbers)
	}
	where, advice := "the fabric's, or in a setting that they share", generalFix(cause)
	switch {
	case cause.GPUOnly:
		where, advice = "in a setting that they share", remedy(cause)
	case cause == blame.SlowCause:
		advice = prose.Advice("If one pair alone is fast, the switches cannot carry all pairs at once. If not, look for a rate limit or a traffic class that all share.")
	}
	f.Summary = fmt.Sprintf("On %d of %d nodes, %s %s. The fault is %s, so no node is blamed.", len(nodes), len(j.nodes), which, symptom(cause), where)
	results := j.verdict.Of(ports[0]).Results
	example := results[slices.IndexFunc(results, func(r *blame.Result) bool { return r.Cause == cause })]
	if f.Evidence = example.Evidence; len(f.Evidence) == 0 {
		f.Evidence = []string{j.between(example) + "."}
	}
	f.Fix = append([]string{advice}, j.repeat(example, ports[0])...)
	return f
}

func (j *judgement) between(r *blame.Result) string {
	return fmt.Sprintf("Between %s and %s: %s", j.name(r.Ends[0]), j.name(r.Ends[1]), j.outcome(r))
}

func (j *judgement) paths() {
	j.path(j.verdict.Paths, false, "In every try, %s failed whose ports work with other partners. The fault lies between the switches.",
		"Look for errors on the switch links that these pairs share. If they are only slow, the uplinks may be too few to carry all pairs at once.")
	advice := "It takes two more nodes with sound ports to tell the ends of a link apart. Test again with more nodes."
	if j.cutShort != nil {
		advice = "The run was stopped before its retests. Run it again, with more time."
	}
	j.path(j.verdict.Unsettled, false, "Of %s that failed, the tests could not tell which end is at fault, so no node is blamed.", advice)
	j.path(j.verdict.Flukes, true, "Between ports that work, %s failed and did not keep failing.",
		"Other traffic can cause this. If the same port comes up in the next run, treat it as bad.")
}

func (j *judgement) path(paths []blame.Path, fleeting bool, summary, advice string) {
	paths = lists.Filter(paths, func(path blame.Path) bool { return !j.droppedOut(path.Ends[0]) && !j.droppedOut(path.Ends[1]) })
	if len(paths) == 0 {
		return
	}
	slices.SortStableFunc(paths, func(a, b blame.Path) int { return gravity(b, fleeting) - gravity(a, fleeting) })
	severity := []probe.Severity{probe.Info, probe.Warn, probe.Fail}[gravity(paths[0], fleeting)]
	f := rules.FleetBadPath.Finding(severity, fmt.Sprintf(summary, prose.Count(len(paths), "link")))
	for i, path := range paths {
		f.Subjects = lists.AddNew(f.Subjects, j.port(path.Ends[0]).PortName(), j.port(path.Ends[1]).PortName())
		if i < linesShown {
			f.Evidence = append(f.Evidence, fmt.Sprintf("%s (%d of %s).", j.between(path.Result), path.Failures, prose.Count(path.Tries, "test")))
		}
	}
	if more := len(paths) - linesShown; more > 0 {
		f.Evidence = append(f.Evidence, fmt.Sprintf("The links in --json have the other %d.", more))
	}
	f.Evidence = append(f.Evidence, paths[0].Evidence...)
	f.Fix = append([]string{prose.Advice("%s", advice)}, j.repeat(paths[0].Result, paths[0].Ends[0])...)
	j.add(f)
}

// gravity is 0 for an info, 1 for a warning and 2 for a failure. Damaged data is never a fluke.
func gravity(path blame.Path, fleeting bool) int {
	grade := 1
	if path.Outcome == blame.Broken {
		grade++
	}
	if fleeting && path.Cause.Rule != rules.PairCorrupt.Name {
		grade--
	}
	return grade
}

// pairAsides words each as the first test to find it did, with this build's own fix.
func (j *judgement) pairAsides() {
	for _, aside := range j.asides {
		rule, _ := rules.Find(aside.Rule)
		a, b := j.nodes[aside.pair.A].name, j.nodes[aside.pair.B].name
		f := rule.Finding(aside.Severity, fmt.Sprintf("In %d of %s, as with %s and %s: %s", aside.tests, prose.Count(j.tests, "pair test"), a, b, aside.Summary), aside.Subjects...)
		f.Evidence = aside.Evidence[:min(len(aside.Evidence), evidenceKept)]
		f.Fix = []string{prose.Advice("%s", rule.Fix)}
		if f.Severity != probe.Info {
			f.Fix = append(f.Fix, prose.Advice("On %s, this repeats the test and says more of the cause:", a), j.wholePairCommand(aside.pair.B))
		}
		j.add(f)
	}
}
