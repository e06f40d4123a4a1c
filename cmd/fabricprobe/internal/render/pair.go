package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/linkfault"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

func init() { sections = append(sections, printPair) }

func printPair(p *page, r *probe.Report) {
	if r.Command != "pair" || len(r.Links) == 0 {
		return
	}
	rails := slices.DeleteFunc(slices.Clone(r.Links), func(link probe.Link) bool { return link.Rail == nil })
	if len(r.Links) > len(rails) {
		printReachMatrix(p, r.Links)
	}
	for _, link := range rails {
		printRail(p, link)
	}
	printAllRails(p, rails)
}

// linkStatus is a plain ok only for a link that was judged and has no fault.
func (p *page) linkStatus(link probe.Link) string {
	rule, faulty := linkfault.First(link)
	switch {
	case link.Status == probe.LinkSlow:
		return p.warn(string(link.Status))
	case link.Status != probe.LinkOK:
		return p.bad(string(link.Status))
	case faulty:
		return p.warn("works, with " + rule)
	case link.Unjudged != "":
		return "works, speed not judged"
	default:
		return p.good(string(link.Status))
	}
}

// printReachMatrix numbers the columns, so that 32 of them fit.
func printReachMatrix(p *page, links []probe.Link) {
	var rows, columns []string
	for _, link := range links {
		rows, columns = lists.AddNew(rows, link.Local.PortName()), lists.AddNew(columns, link.Remote.PortName())
	}
	p.heading(fmt.Sprintf("Reach from %s (rows) to %s (columns)", links[0].Local.Host, links[0].Remote.Host))
	header, key := []string{""}, []string{}
	named := len(columns)*(width(slices.MaxFunc(columns, byWidth))+2)+width(slices.MaxFunc(rows, byWidth))+2 <= pageWidth
	for i, name := range columns {
		if !named {
			name, key = strconv.Itoa(i%10), append(key, fmt.Sprintf("%d=%s", i, name))
		}
		header = append(header, name)
	}
	cells := make([][]string, len(rows))
	for i, name := range rows {
		cells[i] = append([]string{name}, slices.Repeat([]string{" "}, len(columns))...)
	}
	for _, link := range links {
		cells[slices.Index(rows, link.Local.PortName())][1+slices.Index(columns, link.Remote.PortName())] = reachMark(p, link)
	}
	p.table(header, cells)
	p.wrap("  ", p.dim(strings.TrimSpace("R = a rail, + = reaches, - = unreachable, ! = failed. "+strings.Join(key, " "))))
}

func byWidth(a, b string) int { return width(a) - width(b) }

func reachMark(p *page, link probe.Link) string {
	switch {
	case link.Status == probe.LinkUnreachable:
		return "-"
	case link.Status == probe.LinkFailed:
		return p.bad("!")
	case link.Rail != nil:
		return p.good("R")
	default:
		return "+"
	}
}

func printRail(p *page, link probe.Link) {
	title := fmt.Sprintf("Rail %d: %s %s - %s %s", *link.Rail, link.Local.Host, link.Local.PortName(), link.Remote.Host, link.Remote.PortName())
	if link.Loopback {
		title += " (loopback)"
	}
	p.linef("")
	p.wrap("", p.bold(title)+"  "+p.linkStatus(link))
	p.wrap("  path     ", fmt.Sprintf("%s, MTU %d, %s to %s", link.Transport, link.MTU, describeAddress(link.Local), describeAddress(link.Remote)))
	if link.CeilingGbps != nil {
		p.wrap("  ceiling  ", prose.Rate(*link.CeilingGbps)+": "+link.LimitedBy)
	}
	if link.GPUCeilingGbps != nil && link.GPULimitedBy != link.LimitedBy {
		p.wrap("  to GPUs  ", prose.Rate(*link.GPUCeilingGbps)+": "+link.GPULimitedBy)
	}
	if places := slices.DeleteFunc([]string{describePlace(link.Local), describePlace(link.Remote)}, func(s string) bool { return s == "" }); len(places) > 0 {
		p.wrap("  ran on   ", strings.Join(places, "; "))
	}
	alone := slices.DeleteFunc(slices.Clone(link.Bandwidth), func(b probe.Bandwidth) bool { return b.AllRails })
	printBandwidth(p, alone, func(memory probe.Memory) *float64 { return ceilingOf(link, memory) })
	printLatency(p, link.Latency)
}

func ceilingOf(link probe.Link, memory probe.Memory) *float64 {
	if memory == probe.GPUMemory {
		return link.GPUCeilingGbps
	}
	return link.CeilingGbps
}

func describeAddress(end probe.LinkEnd) string {
	if end.PKeyIndex != nil {
		return fmt.Sprintf("%s (pkey index %d)", end.Address, *end.PKeyIndex)
	}
	return fmt.Sprintf("%s (GID %d)", cmp.Or(end.Address, "no address"), end.GIDIndex)
}

func describePlace(end probe.LinkEnd) string {
	var parts []string
	if end.CPUs != "" {
		parts = append(parts, "CPU "+end.CPUs)
	}
	if end.MemoryNode != nil {
		parts = append(parts, fmt.Sprintf("NUMA node %d", *end.MemoryNode))
	}
	if end.Registration != "" {
		parts = append(parts, fmt.Sprintf("GPU %s by %s", end.GPU, end.Registration))
	}
	if len(parts) == 0 {
		return ""
	}
	return end.Host + " " + strings.Join(parts, ", ")
}

// printAllRails adds up what the rails carried when all ran at once.
func printAllRails(p *page, rails []probe.Link) {
	var totals []probe.Bandwidth
	ceilings, unknown := map[probe.Memory]float64{}, map[probe.Memory]bool{}
	var shares []string
	for _, link := range rails {
		var memories []probe.Memory
		for _, b := range link.Bandwidth {
			if !b.AllRails {
				continue
			}
			i := slices.IndexFunc(totals, func(t probe.Bandwidth) bool { return sameSeries(t, b) && t.Size == b.Size })
			if i < 0 {
				i, totals = len(totals), append(totals, probe.Bandwidth{Memory: b.Memory, Direction: b.Direction, Size: b.Size, Verified: true})
			}
			totals[i].Gbps, totals[i].Mpps, totals[i].QPs = totals[i].Gbps+b.Gbps, totals[i].Mpps+b.Mpps, totals[i].QPs+b.QPs
			totals[i].Verified, memories = totals[i].Verified && b.Verified, lists.AddNew(memories, b.Memory)
		}
		for _, memory := range memories {
			if ceiling := ceilingOf(link, memory); ceiling != nil {
				ceilings[memory] += *ceiling
			} else {
				unknown[memory] = true
			}
			shares = lists.AddNew(shares, strconv.Itoa(*link.Rail))
		}
	}
	if len(totals) == 0 {
		return
	}
	p.heading(fmt.Sprintf("All %d working rails at once", len(shares)))
	printBandwidth(p, totals, func(memory probe.Memory) *float64 {
		if unknown[memory] {
			return nil
		}
		return new(ceilings[memory])
	})
}

func printSettings(p *page, nodes []probe.NodeSettings) {
	if len(nodes) == 0 {
		return
	}
	p.heading("Settings that work")
	for i, node := range nodes {
		alike := func(other probe.NodeSettings) bool { return slices.Equal(other.Variables, node.Variables) }
		if slices.ContainsFunc(nodes[:i], alike) {
			continue
		}
		var hosts []string
		for _, other := range nodes {
			if alike(other) {
				hosts = lists.AddNew(hosts, other.Host)
			}
		}
		p.wrapUnder("  # ", "  # ", "On "+prose.List(hosts)+":")
		for _, variable := range node.Variables {
			p.linef("  export %s=%s", safetext.Shell(variable.Name), safetext.Shell(variable.Value))
		}
	}
}
