package logs

import (
	"cmp"
	"math/big"
	"slices"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

var (
	hydraMask   = pattern.New(`process (\d+) binding: *([01](?: ?[01])+)\b`)
	openMPIMask = pattern.New(`(?:\[([\w.-]+):\d+\] )?MCW rank (\d+) bound to [^\n]*?: ((?:\[[B./]+\])+)`)
	slurmMask   = pattern.New(`cpu[-_]bind\S* +- +(\S+), task +(\d+) +\d+ \[\d+\]: mask 0x([0-9a-f]+)`)
	// ranOn is the line of xthi and its kin: a rank, and soon after it a word for CPUs and a list.
	ranOn = pattern.New(`(?im)(?:\b(?:rank|rnk|task|mpi|process|proc|pe)[ =:#\[]*|^\[(?:\d+,)?)(\d+)\b([^\n]{0,100}?)` +
		`(?:(?:\b|_)(?:affinity|cpus?(?:[_ -]?(?:list|set|allowed\w*|ids?))?|cores?|hwts?|running on|mask)[\t =:(\[{]+(?:is |list[ =:]+)?` +
		`(\d+(?:-\d+)?(?:, ?\d+(?:-\d+)?)*)\b|\bon ([\w.-]+): +(\d[\d, -]*)$)`)
	onHost = pattern.New(`(?i)\b(?:on|node|host)[ =:]+(?:node |host )?([a-z][\w-]*\w)`)
)

func (t *table) readBindings() {
	if !t.has(" binding: ", "MCW rank", "cpu-bind", "cpu_bind") {
		return
	}
	add := func(m pattern.Match, host string, rank int, b joblog.Binding) {
		b.Who, b.Place = joblog.Who{Host: strings.Clone(shortHost(host)), Rank: rank}, t.placeOf(m.Start)
		if !b.CPUs.IsZero() {
			t.Bindings = append(t.Bindings, b)
			t.Note(t.source, "cpu binding")
		}
	}
	for _, m := range hydraMask.All(t.text) {
		add(m, "", m.Int(1), joblog.Binding{Given: true, CPUs: marked(strings.ReplaceAll(m.Groups[2], " ", ""), '1')})
	}
	for _, m := range openMPIMask.All(t.text) {
		threads := strings.NewReplacer("[", "", "]", "", "/", "").Replace(m.Groups[3])
		add(m, m.Groups[1], m.Int(2), joblog.Binding{Given: true, OwnNumbers: true, CPUs: marked(threads, 'B')})
	}
	for _, m := range slurmMask.All(t.text) {
		mask, _ := new(big.Int).SetString(m.Groups[3][:min(len(m.Groups[3]), 2048)], 16)
		bits := []byte(mask.Text(2))
		slices.Reverse(bits)
		add(m, m.Groups[1], m.Int(2), joblog.Binding{Given: true, CPUs: marked(string(bits), '1')})
	}
	for _, m := range ranOn.All(t.text) {
		cpus, err := affinity.ParseList(strings.Join(strings.Fields(strings.ReplaceAll(m.Groups[3]+m.Groups[5], ",", " ")), ","))
		if err == nil && !strings.Contains(m.Groups[2], "bound to") && !strings.Contains(m.Groups[2], "binding") &&
			!strings.HasSuffix(m.Groups[0], "mask 0") {
			add(m, cmp.Or(m.Groups[4], onHost.First(m.Groups[2])[1]), m.Int(1), joblog.Binding{CPUs: cpus})
		}
	}
}

// marked returns the positions in a mask that hold the mark.
func marked(mask string, mark byte) affinity.Set {
	const mostCPUs = 8192
	var cpus []int
	for i := range min(len(mask), mostCPUs) {
		if mask[i] == mark {
			cpus = append(cpus, i)
		}
	}
	return affinity.Of(cpus...)
}
