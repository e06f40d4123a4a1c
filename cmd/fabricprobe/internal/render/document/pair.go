package document

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

// readingsUnfolded is the longest table of readings that starts in view on a page.
const readingsUnfolded = 8

func (b *builder) pair(r *probe.Report) {
	if r.Command != "pair" || len(r.Links) == 0 {
		return
	}
	rails := lists.Filter(r.Links, func(link probe.Link) bool { return link.Rail != nil })
	if len(r.Links) > len(rails) || b.onPage() {
		b.reach(r.Links)
	}
	total, working := addUp(rails)
	if b.onPage() {
		b.charts(total, rails)
	}
	for _, link := range rails {
		b.rail(link, len(rails) > 1)
	}
	if working > 0 {
		b.section("Readings", fmt.Sprintf("All %d working rails at once", working)).Folded = len(total.Bandwidth) > readingsUnfolded
		b.bandwidth(total, Good)
	}
	for _, link := range rails {
		b.soak(fmt.Sprintf("Soak of rail %d: %s", *link.Rail, linkName(link)), link.Soak, orZero(soakCeiling(link)))
	}
}

// FirstFault returns the rule of a link's first fault that is more than a remark. A link whose status is ok may have one.
func FirstFault(link probe.Link) (rule string, found bool) {
	for _, fault := range link.Faults {
		if fault.Severity != probe.Info {
			return fault.Rule, true
		}
	}
	return "", false
}

// linkStatus is a plain ok only for a link that was judged and has no fault.
func linkStatus(link probe.Link) Cell {
	rule, faulty := FirstFault(link)
	switch {
	case link.Status == probe.LinkSlow:
		return toned(Warning, link.Status)
	case link.Status != probe.LinkOK:
		return toned(Bad, link.Status)
	case faulty:
		return toned(Warning, "works, with "+rule)
	case link.Unjudged != "":
		return Cell{Text: "works, speed not judged", PageTone: Faint}
	}
	return toned(Good, link.Status)
}

func linkName(link probe.Link) string {
	return fmt.Sprintf("%s %s - %s %s", link.Local.Host, link.Local.PortName(), link.Remote.Host, link.Remote.PortName())
}

// reach sets every local port against every remote one: as marks on a terminal, and as a heat map on a page.
func (b *builder) reach(links []probe.Link) {
	var locals, remotes, key []string
	between, best := map[[2]string]*probe.Link{}, 0.0
	for _, link := range links {
		local, remote := link.Local.PortName(), link.Remote.PortName()
		locals, remotes = lists.AddNew(locals, local), lists.AddNew(remotes, remote)
		between[[2]string{local, remote}], best = &link, max(best, headlineRate(link))
	}
	columns := lists.Map(remotes, titled)
	if !b.onPage() && len(remotes)*(Widest(remotes)+2)+Widest(locals)+2 > TerminalWidth {
		for i, name := range remotes { // With numbers for names, 32 columns fit.
			columns[i].Title, key = strconv.Itoa(i%10), append(key, fmt.Sprintf("%d=%s", i, name))
		}
	}
	b.section("Rails", fmt.Sprintf("Reach from %s (rows) to %s (columns)", links[0].Local.Host, links[0].Remote.Host))
	b.matrix(locals, columns, func(i, j int) Cell {
		switch link := between[[2]string{locals[i], remotes[j]}]; {
		case link == nil:
			return cell(when(!b.onPage(), " "))
		case b.onPage():
			return reachHeatCell(*link, best)
		default:
			return reachMark(*link)
		}
	})
	if b.onPage() {
		b.heatLegend(toned(Warning, "slow, or with a fault"), toned(Bad, "failed"), toned(Faint, "not judged, or not a rail"))
		b.paragraph(Faint, "A rail shows its lowest rate at the largest size.")
	} else {
		b.paragraph(Faint, strings.TrimSpace("R = a rail, + = reaches, - = unreachable, ! = failed. "+strings.Join(key, " ")))
	}
}

func reachMark(link probe.Link) Cell {
	switch {
	case link.Status == probe.LinkUnreachable:
		return cell("-")
	case link.Status == probe.LinkFailed:
		return toned(Bad, "!")
	case link.Rail != nil:
		return toned(Good, "R")
	}
	return cell("+")
}

func reachHeatCell(link probe.Link, best float64) Cell {
	c := linkStatus(link)
	c.Hint = linkName(link) + ": " + c.Text
	switch gbps := headlineRate(link); {
	case link.Rail == nil && link.Status == probe.LinkOK:
		return Cell{Text: "reaches", Hint: c.Hint}
	case link.Rail == nil && link.Status == probe.LinkUnreachable:
		c.Text, c.Tone = "no path", Faint
	case gbps > 0 && c.Tone == Good:
		c.Text, c.Tone = prose.Rate(gbps), heat(gbps, best)
	case gbps > 0 && c.Tone != Bad:
		c.Text = prose.Rate(gbps)
	}
	return c
}

func (b *builder) rail(link probe.Link, oneOfSeveral bool) {
	title, status := fmt.Sprintf("Rail %d: %s", *link.Rail, linkName(link))+when(link.Loopback, " (loopback)"), linkStatus(link)
	section := b.section("Readings", "")
	section.Heading = joined(toned(Strong, title), cell("  "), status)
	section.Folded = oneOfSeveral && status.Tone == Good || len(link.Bandwidth) > readingsUnfolded

	path := fmt.Sprintf("%s, MTU %d, %s to %s", link.Transport, link.MTU, endAddress(link.Local), endAddress(link.Remote))
	rows := []row{labelled("path     ", path)}
	if link.CeilingGbps != nil {
		rows = append(rows, labelled("ceiling  ", prose.Rate(*link.CeilingGbps)+": "+link.LimitedBy))
	}
	if link.GPUCeilingGbps != nil && (link.GPULimitedBy != link.LimitedBy || b.onPage()) {
		rows = append(rows, labelled("to GPUs  ", prose.Rate(*link.GPUCeilingGbps)+": "+link.GPULimitedBy))
	}
	if places := joinNonEmpty("; ", b.endPlace(link.Local), b.endPlace(link.Remote)); places != "" {
		rows = append(rows, labelled("ran on   ", places))
	}
	if link.Routes != nil {
		rows = append(rows, labelled("routes   ", routesTally(link.Routes)))
	}
	b.table(Labelled, rows)
	link.Bandwidth = lists.Filter(link.Bandwidth, func(reading probe.Bandwidth) bool { return !reading.AllRails || b.onPage() })
	b.bandwidth(link, cmp.Or(status.PageTone, status.Tone))
	b.latency(link.Latency)
}

func endAddress(end probe.LinkEnd) string {
	if end.PKeyIndex != nil {
		return fmt.Sprintf("%s (pkey index %d)", end.Address, *end.PKeyIndex)
	}
	return fmt.Sprintf("%s (GID %d)", cmp.Or(end.Address, "no address"), end.GIDIndex)
}

func (b *builder) endPlace(end probe.LinkEnd) string {
	place := joinNonEmpty(", ",
		when(b.onPage() && end.PCI != "", "NIC "+end.PCI),
		when(end.CPUs != "", "CPU "+end.CPUs),
		when(end.MemoryNode != nil, fmt.Sprint("NUMA node ", orZero(end.MemoryNode))),
		when(end.Registration != "" || b.onPage() && end.GPU != "", "GPU "+end.GPU+when(end.Registration != "", " by "+end.Registration)))
	return when(place != "", end.Host+" "+place)
}

// workingSettings gives the nodes that have the same variables one block.
func (b *builder) workingSettings(r *probe.Report) {
	if len(r.Settings) > 0 {
		b.section("Settings that work", "Settings that work")
	}
	for i, node := range r.Settings {
		alike := func(other probe.NodeSettings) bool { return slices.Equal(other.Variables, node.Variables) }
		if slices.ContainsFunc(r.Settings[:i], alike) {
			continue
		}
		var hosts, lines []string
		for _, other := range lists.Filter(r.Settings, alike) {
			hosts = lists.AddNew(hosts, other.Host)
		}
		for _, variable := range node.Variables {
			lines = append(lines, "export "+safetext.Shell(variable.Name)+"="+safetext.Shell(variable.Value))
		}
		named := prose.List(hosts)
		if b.onPage() {
			named = strings.Join(hosts, ", ")
		}
		b.code("On "+named+":", Plain, lines...)
	}
}
