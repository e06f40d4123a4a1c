package render

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

// Text shows only so many groups and mappings. JSON has them all.
const (
	groupsShown   = 20
	mappingsShown = 3
	// hostColumn keeps a long path from pushing a table past the page.
	hostColumn = 36
)

func printComparison(p *page, c *probe.Comparison) {
	if len(c.Groups) == 0 {
		return
	}
	printGroups(p, c)
	reference, shown := c.Groups[0], 0
	for _, group := range c.Groups[1:] {
		// A group with no rails and no finding has a source that does not show them.
		compared := len(group.Differs) > 0 || len(group.Rails) > 0 && len(reference.Rails) > 0
		if compared && shown < mappingsShown && !slices.EqualFunc(group.Rails, reference.Rails, sameRail) {
			printMapping(p, reference, &group)
			shown++
		}
	}
	if shown == 0 && len(reference.Rails) > 0 {
		printMapping(p, reference, nil)
	}
	printHCALists(p, c.Groups)
}

func sameRail(a, b probe.Rail) bool {
	return a.Port == b.Port && a.Down == b.Down && a.Subnet == b.Subnet && describeRank(a.Rail) == describeRank(b.Rail)
}

func printGroups(p *page, c *probe.Comparison) {
	p.heading("Nodes")
	for i, group := range c.Groups[:min(len(c.Groups), groupsShown)] {
		about := "alike; " + c.Reference + " is the reference"
		switch {
		case i == 0 && len(group.Hosts) == 1:
			about = "the reference"
		case i > 0 && len(group.Differs) == 0:
			about = "could not be compared in full"
		case i > 0:
			about = "odd in " + strings.ReplaceAll(strings.Join(group.Differs, ", "), "diff.", "")
		}
		p.wrap(fmt.Sprintf("  %5d  ", len(group.Hosts)), shortList(group.Hosts)+": "+p.dim(about))
	}
	if more := len(c.Groups) - groupsShown; more > 0 {
		p.linef("  and %s, which --json lists", prose.Count(more, "smaller group"))
	}
}

// printMapping puts a group's rails beside the reference's in the same role.
func printMapping(p *page, reference probe.NodeGroup, other *probe.NodeGroup) {
	header := []string{">Rail", "GPU", firstHost(reference), ""}
	var rows [][]string
	for i, rail := range reference.Rails {
		rows = append(rows, []string{strconv.Itoa(i), describeRank(rail.GPU), describeRail(p, rail), ""})
		if other != nil {
			rows[i][3] = p.bad("none")
		}
	}
	if other != nil {
		header[3] = firstHost(*other)
		for _, rail := range other.Rails {
			if rail.Rail != nil && *rail.Rail >= 0 && *rail.Rail < len(reference.Rails) {
				rows[*rail.Rail][3] = describeRail(p, rail)
			} else {
				rows = append(rows, []string{"", describeRank(rail.GPU), p.bad("none"), describeRail(p, rail)})
			}
		}
	}
	p.heading("Rails, matched by role")
	p.table(header, rows)
}

func firstHost(group probe.NodeGroup) string {
	if len(group.Hosts) == 0 {
		return ""
	}
	if host := []rune(group.Hosts[0]); len(host) > hostColumn {
		return "..." + string(host[len(host)-hostColumn+len("..."):])
	}
	return strings.TrimPrefix(group.Hosts[0], ">") // the table's mark for right alignment
}

func describeRank(rank *int) string {
	if rank == nil {
		return ""
	}
	return strconv.Itoa(*rank)
}

func describeRail(p *page, rail probe.Rail) string {
	parts := []string{rail.Port}
	if rail.Down {
		parts = append(parts, p.bad("down"))
	} else if rail.RateGbps > 0 {
		parts = append(parts, fmt.Sprintf("%g Gb/s", rail.RateGbps))
	}
	return strings.TrimSpace(strings.Join(append(parts, rail.Subnet), "  "))
}

func printHCALists(p *page, groups []probe.NodeGroup) {
	var lists []string
	hosts := map[string][]string{}
	for _, group := range groups {
		if group.NCCLIBHCA != "" && hosts[group.NCCLIBHCA] == nil {
			lists = append(lists, group.NCCLIBHCA)
		}
		hosts[group.NCCLIBHCA] = append(hosts[group.NCCLIBHCA], group.Hosts...)
	}
	if len(lists) == 0 {
		return
	}
	p.heading("For each node's /etc/nccl.conf")
	for _, list := range lists[:min(len(lists), groupsShown)] {
		p.wrapUnder("  # ", "  # ", shortList(hosts[list]))
		p.linef("  NCCL_IB_HCA=%s", list) // A wrapped line could not be pasted.
	}
}
