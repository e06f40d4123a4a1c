package pasted

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/nvsmi"
	"fabricprobe/probe/internal/read/proc"
)

// What NVIDIA's driver says of its GPUs' health, and of its own options.
var (
	_ = add(format{name: "nvidia-smi -q", provides: facts.PartNVIDIA | facts.PartHost, parse: parseQueries, order: -1, marks: []string{
		"NVSMI LOG", "Attached GPUs", "ECC Errors", "Remapped Rows", "HW Slowdown", "GPU Recovery Action", "Replay Errors: ",
		"Effective BER: ", "device handle for GPU", "Volatile Uncorr. ECC",
	}})
	_ = add(format{name: "/proc/driver/nvidia/params", marks: []string{"RegistryDwords: "}, provides: facts.PartHost, parse: parseParams})
)

var (
	queryStart = pattern.New(`=+NVSMI LOG=+|\A`)
	paramsLine = pattern.New(`(EnableStreamMemOPs: \d+|RegistryDwords\w*: "[^"\n]*")`)
)

// parseQueries takes queries for one machine's until a second of them names its GPUs in full.
func parseQueries(text string) (listings []listing, _ error) {
	starts, named := []int{0}, false
	for _, m := range queryStart.Sections(text, len(text)) {
		if names := strings.Contains(text[m.Start:m.End], "GPU UUID"); names && named {
			starts = append(starts, m.Start)
		} else {
			named = named || names
		}
	}
	ends := append(slices.Clone(starts[1:]), len(text))
	for i, start := range starts {
		own := text[start:ends[i]]
		if nvidia := nvsmi.Parse(own); nvidia.Listed {
			node := &facts.Node{NVIDIA: nvidia}
			if version := nvidia.Driver.Version; version != "" {
				node.Host.Versions = map[string]string{"nvidia": version}
			}
			listings = append(listings, listing{start + max(strings.Index(own, "NVSMI LOG"), 0), node})
		}
	}
	return listings, nil
}

func parseParams(text string) ([]listing, error) {
	name := func(m pattern.Match) string { return m.Groups[1][:strings.IndexByte(m.Groups[1], ':')] }
	return lists.Map(runs(paramsLine.All(text), name), func(run []pattern.Match) listing {
		options := proc.NVIDIAOptions(strings.Join(lists.Map(run, firstGroup), "\n"))
		return listing{run[0].Start, &facts.Node{Host: facts.Host{NVIDIAOptions: options}}}
	}), nil
}
