package pasted

import (
	"cmp"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts"
)

// nvidia-smi's tables.
var (
	_ = add(format{name: "nvidia-smi", marks: []string{"NVIDIA-SMI "}, provides: facts.PartHost | facts.PartListing, parse: parseSMI})
	_ = add(format{name: "nvidia-smi topo -m", marks: []string{"GPU0"}, provides: facts.PartListing, parse: parseMatrix})
	_ = add(format{name: "nvidia-smi nvlink --status", marks: []string{"Link 0: "}, provides: facts.PartListing, parse: parseNVLinks})
)

var (
	smiHeading = pattern.New(`NVIDIA-SMI [\d.]+\s+Driver Version: ([\d.]+)`)
	smiGPU     = pattern.New(`\| +(\d+) +([A-Za-z][\w .-]*?) +(?:On|Off) *\| +[0-9A-Fa-f]{4,8}:`)
)

func parseSMI(text string) ([]listing, error) {
	return lists.Map(smiHeading.Sections(text, 16<<10), func(m pattern.Match) listing {
		node := &facts.Node{Host: facts.Host{Versions: map[string]string{"nvidia": m.Groups[1]}}}
		for _, gpu := range smiGPU.All(text[m.Start:m.End]) {
			node.Listing.GPUs = append(node.Listing.GPUs, facts.ListedGPU{Label: "GPU" + gpu.Groups[1], Model: gpu.Groups[2]})
		}
		return listing{m.Start, node}
	}), nil
}

var (
	// The first row starts with the cell of GPU0 against itself.
	matrixStart = pattern.New(`\bGPU0[\s|]+X\b`)
	pathClass   = pattern.New(`^(X|PIX|PXB|PHB|NODE|SYS|SOC|NV\d+)$`)
	legendRow   = pattern.New(`\b(NIC\d+): ([\w.-]+)`)
)

// parseMatrix needs no heading: a row is a name and then classes, and the rows come in the order of the columns.
func parseMatrix(text string) ([]listing, error) {
	const mostRows = 128
	return lists.Map(matrixStart.Sections(text, 128<<10), func(m pattern.Match) listing {
		own, names := text[m.Start:m.End], map[string]string{}
		for _, entry := range legendRow.All(own) {
			names[entry.Groups[1]] = cmp.Or(names[entry.Groups[1]], entry.Groups[2])
		}
		table, _, _ := strings.Cut(own, "Legend")
		words := strings.Fields(strings.ReplaceAll(table, "|", " "))
		var labels []string
		var rows [][]string
		for i := 1; i < len(words) && len(rows) < mostRows; i++ {
			length := 0
			for i+length < len(words) && pathClass.In(words[i+length]) {
				length++
			}
			if length > len(rows) && words[i+len(rows)] == "X" {
				labels, rows = append(labels, cmp.Or(names[words[i-1]], words[i-1])), append(rows, words[i:i+length])
			}
			i += length
		}
		return listing{m.Start, &facts.Node{Listing: matrixOf(labels, rows)}}
	}), nil
}

func matrixOf(labels []string, rows [][]string) (l facts.Listing) {
	for i, label := range labels {
		if strings.HasPrefix(label, "GPU") {
			l.GPUs = append(l.GPUs, facts.ListedGPU{Label: label})
		} else {
			l.NICs = append(l.NICs, label)
		}
		for j, class := range rows[i][:i] {
			l.Paths = append(l.Paths, facts.ListedPath{From: labels[j], To: label, Class: class})
		}
	}
	return l
}

var (
	nvlinkGPU = pattern.New(`GPU (\d+): ([\w -]+) \(UUID: `)
	nvlinkRow = pattern.New(`Link \d+: ([\d.]+ GB/s|<?inactive)`)
)

func parseNVLinks(text string) ([]listing, error) {
	gpus := lists.Filter(nvlinkGPU.Sections(text, 2048), func(m pattern.Match) bool { return nvlinkRow.In(text[m.Start:m.End]) })
	return eachRun(runs(gpus, firstGroup), func(node *facts.Node, m pattern.Match) {
		links := nvlinkRow.All(text[m.Start:m.End])
		up := lists.Filter(links, func(link pattern.Match) bool { return strings.HasSuffix(link.Groups[1], "GB/s") })
		gpu := facts.ListedGPU{Label: "GPU" + m.Groups[1], Model: m.Groups[2], Links: len(links), LinksUp: len(up)}
		node.Listing.GPUs = append(node.Listing.GPUs, gpu)
	}), nil
}
