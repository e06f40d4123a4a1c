package render_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"fabricprobe/probe"
)

func attribute(node *html.Node, key string) string {
	for _, a := range node.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}

func textOf(node *html.Node) string {
	var text strings.Builder
	for below := range node.Descendants() {
		if below.Type == html.TextNode {
			text.WriteString(below.Data)
		}
	}
	return strings.TrimSpace(text.String())
}

// find returns the elements below root that have that name, class or ID.
func find(root *html.Node, what string) (found []*html.Node) {
	for node := range root.Descendants() {
		names := append(strings.Fields(attribute(node, "class")), node.Data, attribute(node, "id"))
		if node.Type == html.ElementNode && slices.Contains(names, what) {
			found = append(found, node)
		}
	}
	return found
}

func pageSection(t *testing.T, report *probe.Report, id string) *html.Node {
	t.Helper()
	page := write(t, report, "html")
	checkPage(t, page)
	found := find(parsePage(t, page), id)
	if len(found) != 1 {
		t.Fatalf("%d sections are named %s in:\n%s", len(found), id, page)
	}
	return found[0]
}

func each(nodes []*html.Node, describe func(*html.Node) string) (described []string) {
	for _, node := range nodes {
		described = append(described, describe(node))
	}
	return described
}

// heatMap returns each row of a matrix as "text/class | ...".
func heatMap(section *html.Node) []string {
	return each(find(find(section, "matrix")[0], "tr")[1:], func(row *html.Node) string {
		return strings.Join(each(find(row, "td"), func(c *html.Node) string {
			return strings.TrimSuffix(textOf(c)+"/"+attribute(c, "class"), "/")
		}), " | ")
	})
}

func crossLink(from, to int, status probe.LinkStatus) probe.Link {
	return probe.Link{
		Local:  probe.LinkEnd{Host: "a", Device: fmt.Sprint("mlx5_", from), Port: 1},
		Remote: probe.LinkEnd{Host: "b", Device: fmt.Sprint("mlx5_", to), Port: 1},
		Status: status,
	}
}

// railLink has a reading for each rate: the last of 1 MiB, and each one before it of a quarter of the next.
func railLink(rail int, status probe.LinkStatus, rates ...float64) probe.Link {
	link := crossLink(rail, rail, status)
	link.Rail, link.CeilingGbps = &rail, new(400.0)
	for i, gbps := range rates {
		link.Bandwidth = append(link.Bandwidth, probe.Bandwidth{
			Memory: probe.HostMemory, Direction: probe.Send, Size: 1 << 20 >> (2 * (len(rates) - 1 - i)), QPs: 1, Gbps: gbps,
		})
	}
	return link
}

// fleetReport has a bad second port on n1, and lacks n2.
func fleetReport(nodes int) *probe.Report {
	fleet := &probe.Fleet{Exclude: "n[1-2]", Drain: []string{"scontrol update nodename=n1 state=drain"}}
	for rank := range nodes {
		node := probe.FleetNode{Rank: rank, Host: fmt.Sprint("n", rank), Status: probe.StandingOK}
		for rail := range 2 {
			node.Ports = append(node.Ports, probe.FleetPort{
				Device: fmt.Sprint("mlx5_", rail), Port: 1, Rail: rail, Status: probe.StandingOK, Gbps: new(400.0),
			})
		}
		fleet.Nodes = append(fleet.Nodes, node)
	}
	bad := &fleet.Nodes[1].Ports[1]
	fleet.Nodes[1].Status, bad.Status, bad.Gbps, bad.Slot = probe.StandingBad, probe.StandingBad, new(80.0), "Slot 7"
	fleet.Nodes[2].Status, fleet.Nodes[2].Ports = probe.StandingMissing, nil
	return &probe.Report{Command: "fleet", Allocation: probe.Allocation{Fleet: fleet}}
}

func TestPageShowsNamesAsText(t *testing.T) {
	const name = `<b id="x">n1</b> & "n2"`
	report := mixedReport()
	report.Host, report.Findings[1].Subjects = name, []string{name}
	equal(t, "title", textOf(pageSection(t, report, "h1")), "fail node "+name)
	worst := pageSection(t, report, "finding-1")
	equal(t, "about", textOf(find(worst, "about")[0]), "rdma.port-down "+name)
	equal(t, "fix", textOf(find(worst, "pre")[0]), "# Plug them in.\nip link set eth1 up")
	equal(t, "reasons", each(find(pageSection(t, report, "not-checked"), "td")[:2], textOf),
		[]string{"Not root.", "(pcie.acs-redirect, pcie.ats-off for a, b)"})
}

func TestPageMarksFaultsInTheTree(t *testing.T) {
	report := sample(t, "node")
	tree := pageSection(t, report, "pcie-tree")
	lineage := func(function *html.Node) (addresses string) {
		for above := range function.Ancestors() {
			if above.Data == "li" {
				addresses = "/" + textOf(find(above, "code")[0])[5:] + addresses
			}
		}
		link := find(function, "a")[0]
		rule := textOf(find(pageSection(t, report, attribute(link, "href")[1:]), "code")[0])
		return addresses + " " + rule
	}
	equal(t, "functions", len(find(tree, "function")), len(report.Tree))
	equal(t, "failures", each(find(tree, "is-fail"), lineage), []string{
		"/10:01.0/11:00.0/12:00.0 pcie.acs-redirect", "/20:01.0/21:00.0/22:01.0/24:00.0 rdma.port-down",
	})
	equal(t, "paths", heatMap(pageSection(t, report, "paths"))[2:],
		[]string{"mlx5_0 | PIX*/warn | SYS/faint", "mlx5_1 | SYS*/warn | PIX/heat3"})
}

func TestRailHeatMapAndSweep(t *testing.T) {
	report := &probe.Report{Command: "pair", Fabric: probe.Fabric{Links: []probe.Link{
		railLink(0, probe.LinkOK, 100, 200, 400), railLink(1, probe.LinkSlow, 300, 80),
		railLink(2, probe.LinkOK, 350), railLink(3, probe.LinkUnreachable),
		crossLink(0, 1, probe.LinkOK), crossLink(1, 0, probe.LinkUnreachable),
	}}}
	equal(t, "heat map", heatMap(pageSection(t, report, "rails")), []string{
		"mlx5_0:1 | 400 Gb/s/heat3 | reaches |  | ", "mlx5_1:1 | no path/faint | 80.0 Gb/s/warn |  | ",
		"mlx5_2:1 |  |  | 350 Gb/s/heat2 | ", "mlx5_3:1 |  |  |  | unreachable/fail",
	})

	charts := find(pageSection(t, report, "bandwidth-by-size"), "svg")
	equal(t, "charts", len(charts), 2)
	// A dot is read off the axes as a person would.
	labelAt := func(axis, anchor, position string) string {
		for _, label := range find(charts[0], "text") {
			if attribute(label, "text-anchor") == anchor && attribute(label, axis) == position {
				return textOf(label)
			}
		}
		return "no label"
	}
	equal(t, "dots", each(find(charts[0], "circle"), func(dot *html.Node) string {
		return labelAt("x", "middle", attribute(dot, "cx")) + " " + labelAt("y", "end", attribute(dot, "cy"))
	}), []string{"64 KiB 100", "256 KiB 200", "1 MiB 400"})
	equal(t, "ceiling", labelAt("y", "end", attribute(find(charts[0], "ceiling")[0], "y1")), "400")
}

// doubtfulRails are all ok, but the second loses packets and the third was not judged.
func doubtfulRails() *probe.Report {
	links := []probe.Link{railLink(0, probe.LinkOK, 400), railLink(1, probe.LinkOK, 400), railLink(2, probe.LinkOK, 40)}
	links[1].Faults, links[2].Unjudged = []probe.LinkFault{{Rule: "pair.packet-loss", Severity: probe.Warn}}, "a job uses the port"
	return &probe.Report{Command: "pair", Fabric: probe.Fabric{Links: links}}
}

func TestOnlyAJudgedRailWithNoFaultIsGreen(t *testing.T) {
	equal(t, "heat map", heatMap(pageSection(t, doubtfulRails(), "rails")), []string{
		"mlx5_0:1 | 400 Gb/s/heat3 |  | ", "mlx5_1:1 |  | 400 Gb/s/warn | ", "mlx5_2:1 |  |  | 40.0 Gb/s/faint",
	})
}

func TestAllRailsAreAddedUp(t *testing.T) {
	links := []probe.Link{railLink(0, probe.LinkOK, 300), railLink(1, probe.LinkOK, 100), railLink(2, probe.LinkUnreachable)}
	links[0].Bandwidth[0].AllRails, links[1].Bandwidth[0].AllRails = true, true
	rows := find(pageSection(t, &probe.Report{Command: "pair", Fabric: probe.Fabric{Links: links}}, "readings"), "tr")
	equal(t, "sum", each(find(rows[len(rows)-1], "td"), textOf), []string{"send", "host", "1 MiB", "2", "400 Gb/s", "50%", "0 pps"})
}

func TestNodeHeatMap(t *testing.T) {
	equal(t, "small fleet", heatMap(pageSection(t, fleetReport(3), "heat-map")), []string{
		"n0 | ok | 400 Gb/s/heat3 | 400 Gb/s/heat3", "n1 | bad/fail | 400 Gb/s/heat3 | 80.0 Gb/s/fail", "n2 | missing/fail | /fail | /fail",
	})
	large := fleetReport(300)
	tiles := pageSection(t, large, "heat-map")
	equal(t, "tiles", len(find(tiles, "tile")), 300)
	equal(t, "bad tiles", each(find(tiles, "is-fail"), textOf), []string{"n1", "n2"})
	tables := find(pageSection(t, large, "fleet"), "table")
	equal(t, "nodes", each(find(tables[1], "td"), textOf), []string{"1", "n1", "bad", "mlx5_1:1", "2", "n2", "missing", ""})
	equal(t, "ports", each(find(tables[2], "td"), textOf), []string{"n1", "mlx5_1:1", "bad", "80.0 Gb/s", "Slot 7"})
	commands := each(find(pageSection(t, large, "bad-nodes"), "b"), textOf)
	equal(t, "commands", commands, []string{"--exclude='n[1-2]'", large.Fleet.Drain[0]})
}

func TestRailsAreComparedByRole(t *testing.T) {
	groups := []probe.NodeGroup{
		{Rails: []probe.Rail{{Rail: new(0), Port: "a"}, {Rail: new(1), Port: "b"}, {Rail: new(2), Port: "c"}}},
		{Rails: []probe.Rail{{Rail: new(1), Port: "a"}, {Port: "d"}, {Rail: new(2), Port: "c"}}},
	}
	report := &probe.Report{Inventory: probe.Inventory{Comparison: &probe.Comparison{Groups: groups}}}
	equal(t, "rails", heatMap(pageSection(t, report, "nodes-compared")), []string{
		"Rail 0 | a | none/fail", "Rail 1 | b | a/warn", "Rail 2 | c | c", "Further |  | d/warn",
	})
}

func TestBindingTimeline(t *testing.T) {
	report := &probe.Report{Binding: probe.Binding{Trace: &probe.TraceStats{CPUs: "0-63"}, Ranks: []probe.Rank{{
		Rank: new(1), Intended: "16-31", Settled: "0-63",
		Timeline: []probe.MaskChange{{To: "16-31"}, {Seconds: 0.5, To: "16,40-41"}, {Seconds: 2, To: "0-255"}},
	}}}}
	equal(t, "steps", each(find(pageSection(t, report, "timelines"), "tr")[1:], func(row *html.Node) string {
		return textOf(find(row, "td")[0]) + ": " + strings.Join(each(find(row, "rect"), func(span *html.Node) string {
			first, _ := strconv.Atoi(attribute(span, "x"))
			count, _ := strconv.Atoi(attribute(span, "width"))
			return fmt.Sprintf("%d-%d %s", first, first+count-1, attribute(span, "class"))
		}), ", ")
	}), []string{"0.000 s: 16-31 pass", "0.500 s: 16-16 pass, 17-31 warn, 40-41 fail", "2.000 s: 0-15 fail, 16-31 pass, 32-63 fail"})
}

func TestEachCommandsPageHasItsPart(t *testing.T) {
	for command, c := range map[string]struct{ section, phrase string }{
		"node": {"rdma-ports", "GID 3 10.0.0.1"}, "topo": {"pcie-tree", "Gen5 x16"}, "diff": {"nodes-compared", "mlx5_1:1  down"},
		"env": {"job-settings", "GID 7, empty"}, "traffic": {"traffic", "idle"}, "gpu": {"gpu-tests", "0000:23:00.0"},
		"pair": {"readings", "10.0.0.2"}, "bind": {"timelines", "libeager.so"}, "fleet": {"bad-nodes", "--exclude=n3"},
	} {
		if text := textOf(pageSection(t, sample(t, command), c.section)); !strings.Contains(text, c.phrase) {
			t.Errorf("%s lacks %q in:\n%s", command, c.phrase, text)
		}
	}
}

func TestOnlyThePageHasRoomForEverything(t *testing.T) {
	node := sample(t, "node")
	node.Node.Ports[0].Firmware = "28.39.1002"
	job := &probe.Report{Binding: probe.Binding{Trace: &probe.TraceStats{}, Ranks: make([]probe.Rank, 100)}}
	job.Ranks[0].Name, job.Ranks[99].PID = "a-program-with-a-long-name", 424242
	for phrase, report := range map[string]*probe.Report{"28.39.1002": node, job.Ranks[0].Name: job, "424242": job} {
		equal(t, phrase+" on the page", strings.Contains(write(t, report, "html"), phrase), true)
		equal(t, phrase+" in text", strings.Contains(write(t, report, "text"), phrase), false)
	}
}

func TestAPageGrowsWithItsReportAndNoFaster(t *testing.T) {
	report := &probe.Report{Command: "pair"}
	for i := range 1000 {
		report.Links = append(report.Links, crossLink(i, i, probe.LinkOK))
		report.Tree = append(report.Tree, probe.PCIFunction{Address: fmt.Sprint(i), Parent: fmt.Sprint(i - 1)})
	}
	if page := write(t, report, "html"); len(page) > 1<<20 || !strings.Contains(page, "(the first 128)") {
		t.Errorf("the page has %d bytes, or does not say what it leaves out", len(page))
	}
}
