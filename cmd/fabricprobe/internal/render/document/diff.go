package document

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// A terminal shows only so many groups, and so many of their rails beside the reference's.
const (
	groupsShown   = 20
	mappingsShown = 3
	// hostWidth keeps a long path from pushing a table past the margin.
	hostWidth = 36
)

const comparedTopic, railsByRole = "Nodes compared", "Rails, matched by role"

// comparison leaves that of a fleet to the fleet's own part.
func (b *builder) comparison(r *probe.Report) {
	if r.Fleet == nil {
		b.comparedNodes(orZero(r.Comparison))
	}
}

func (b *builder) comparedNodes(c probe.Comparison) {
	if len(c.Groups) == 0 {
		return
	}
	b.nodeGroups(c)
	if b.onPage() {
		b.railsOfAllGroups(c.Groups)
	} else {
		b.railsOfOddGroups(c.Groups[0], c.Groups[1:])
	}
	withList := lists.Filter(c.Groups, func(group probe.NodeGroup) bool { return group.NCCLIBHCA != "" })
	byList, _ := limited(b, lists.GroupBy(withList, func(group probe.NodeGroup) string { return group.NCCLIBHCA }), groupsShown)
	if len(byList) > 0 {
		b.section(comparedTopic, "For each node's /etc/nccl.conf")
	}
	for _, groups := range byList {
		hosts := lists.Map(groups, func(group probe.NodeGroup) []string { return group.Hosts })
		b.code(b.medium.List(slices.Concat(hosts...)), Plain, "NCCL_IB_HCA="+groups[0].NCCLIBHCA)
	}
}

func (b *builder) nodeGroups(c probe.Comparison) {
	groups, more := limited(b, c.Groups, groupsShown)
	var rows []row
	for i, group := range groups {
		about := toned(Faint, "alike; "+c.Reference+" is the reference")
		switch {
		case i == 0 && len(group.Hosts) == 1:
			about.Text = "the reference"
		case i > 0 && len(group.Differs) == 0:
			about.Text = "could not be compared in full"
		case i > 0:
			about.Text, about.PageTone = "odd in "+strings.ReplaceAll(strings.Join(group.Differs, ", "), "diff.", ""), Warning
		}
		rows = append(rows, row{
			right("Group", i+1).pageOnly(), right("Nodes", fmt.Sprintf("%5d  ", len(group.Hosts))),
			left("Hosts", joined(cell(b.medium.List(group.Hosts)+": "), about)),
		})
	}
	b.tableSection(comparedTopic, "Nodes", Labelled, rows)
	b.sayMore(more, "smaller group")
}

func (b *builder) railsOfOddGroups(reference probe.NodeGroup, others []probe.NodeGroup) {
	sameRail := func(x, y probe.Rail) bool {
		return x.Port == y.Port && x.Down == y.Down && x.Subnet == y.Subnet && known(x.Rail, strconv.Itoa) == known(y.Rail, strconv.Itoa)
	}
	odd, _ := limited(b, lists.Filter(others, func(group probe.NodeGroup) bool {
		// A group with no rails and no finding has a source that does not show them.
		compared := len(group.Differs) > 0 || len(group.Rails) > 0 && len(reference.Rails) > 0
		return compared && !slices.EqualFunc(group.Rails, reference.Rails, sameRail)
	}), mappingsShown)
	for _, group := range odd {
		b.railsSideBySide(reference, &group)
	}
	if len(odd) == 0 && len(reference.Rails) > 0 {
		b.railsSideBySide(reference, nil)
	}
}

var noRail = toned(Bad, "none")

// railsSideBySide puts another group's rails, if there is one, beside the reference's in the same role.
func (b *builder) railsSideBySide(reference probe.NodeGroup, other *probe.NodeGroup) {
	var rows []row
	add := func(number string, gpu *int, ours, theirs Cell) {
		rows = append(rows, row{
			right("Rail", number), left("GPU", known(gpu, strconv.Itoa)),
			left(b.firstHost(reference), ours), left(known(other, b.firstHost), theirs),
		})
	}
	for i, rail := range reference.Rails {
		add(strconv.Itoa(i), rail.GPU, railCell(rail), when(other != nil, noRail))
	}
	for _, rail := range orZero(other).Rails {
		if rail.Rail != nil && *rail.Rail >= 0 && *rail.Rail < len(reference.Rails) {
			rows[*rail.Rail][3].cell = railCell(rail)
		} else {
			add("", rail.GPU, noRail, railCell(rail))
		}
	}
	b.tableSection(comparedTopic, railsByRole, Grid, rows)
}

func (b *builder) firstHost(group probe.NodeGroup) string {
	if len(group.Hosts) == 0 {
		return ""
	}
	if host := []rune(group.Hosts[0]); len(host) > hostWidth && !b.onPage() {
		return "..." + string(host[len(host)-hostWidth+len("..."):])
	}
	return group.Hosts[0]
}

func railCell(rail probe.Rail) Cell {
	if rail.Down {
		c := joined(cell(when(rail.Port != "", rail.Port+"  ")), toned(Bad, "down"), cell(when(rail.Subnet != "", "  "+rail.Subnet)))
		c.PageTone = Bad
		return c
	}
	return cell(joinNonEmpty("  ", rail.Port, when(rail.RateGbps > 0, linkRate(rail.RateGbps)), rail.Subnet))
}

// railsOfAllGroups has a column for each group, and a last row for the ports whose role the reference lacks.
func (b *builder) railsOfAllGroups(groups []probe.NodeGroup) {
	reference := groups[0].Rails
	var names, further []string
	var columns []Column
	for i := range reference {
		names = append(names, fmt.Sprint("Rail ", i))
	}
	for i, group := range groups {
		columns = append(columns, titled(fmt.Sprintf("Group %d: %s", i+1, b.firstHost(group))))
		ports := lists.Map(group.Rails, func(rail probe.Rail) string { return when(rail.Rail == nil, rail.Port) })
		further = append(further, joinNonEmpty(", ", ports...))
	}
	if strings.Join(further, "") != "" {
		names = append(names, "Further")
	}
	if len(names) == 0 {
		return
	}
	b.section(comparedTopic, railsByRole)
	b.matrix(names, columns, func(role, group int) Cell {
		if role == len(reference) {
			return when(further[group] != "", toned(Warning, further[group]))
		}
		i := slices.IndexFunc(groups[group].Rails, func(rail probe.Rail) bool { return rail.Rail != nil && *rail.Rail == role })
		if i < 0 {
			return noRail
		}
		rail, usual := groups[group].Rails[i], reference[role]
		c := railCell(rail)
		c.Tone = when(rail.Port != usual.Port || rail.RateGbps != usual.RateGbps || rail.Subnet != usual.Subnet, Warning)
		return c
	})
	b.legend(toned(Warning, "another name, rate or subnet"), toned(Bad, "down or missing"))
}
