package logs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"sort"
	"strings"

	"fabricprobe/internal/decode"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts/joblog"
)

const rasKind = "ras reply"

var (
	rasDocument = pattern.New(`\{\s*"nccl_version":`)
	// NCCL 2.28.7 to 2.28.9 leave out this comma.
	missingComma = pattern.New(`("nvml_dev": -?\d+)(\s+"status")`)
	rasVerdict   = pattern.New(`#\d+-\d+ \([0-9a-f]+\) ([A-Z]+)`)
	rasCount     = pattern.New(`(?:Rank \d+ has|\d+ ranks have) (?:launched up to operation (\d+)|not launched any)`)
	rasRank      = pattern.New(`Rank (\d+)(?: has [\w ]+?)? -- GPU \d+(?: \(NVML \d+\))? managed by process (\d+) on node (\S+)`)
)

type rasReply struct {
	Communicators []struct {
		Size    int         `json:"size"`
		Ranks   []rasMember `json:"ranks"`
		Missing []rasMember `json:"missing_ranks"`
	} `json:"communicators"`
}

type rasMember struct {
	Rank   int            `json:"rank"`
	Host   string         `json:"host"`
	PID    int            `json:"pid"`
	Counts map[string]int `json:"collective_counts"`
}

func (m rasMember) launched() (total int) {
	for _, n := range m.Counts {
		total += n
	}
	return total
}

// readRAS takes the replies of NCCL's RAS, as text or JSON.
func (t *table) readRAS() {
	if strings.Contains(t.text, "Communicators...") {
		t.Note(t.source, rasKind)
	}
	if strings.Contains(t.text, "managed by process") {
		for _, section := range rasVerdict.Sections(t.text, 1<<20) {
			t.rasSection(section)
		}
	}
	if strings.Contains(t.text, `"nccl_version"`) {
		for _, document := range rasDocument.Sections(t.text, len(t.text)) {
			t.rasJSON(document)
		}
	}
}

func (t *table) rasEvent(kind joblog.Kind, at int, who joblog.Who, text string) {
	t.Note(t.source, rasKind)
	if len(t.Events) < maxEvents {
		t.Events = append(t.Events, &joblog.Event{Kind: kind, Who: who, Place: t.placeOf(at), Library: "RAS", Text: text})
	}
}

func (t *table) rasSection(section pattern.Match) {
	text := t.text[section.Start:section.End]
	counts := rasCount.All(text)
	most := slices.Max(append(lists.Map(counts, func(m pattern.Match) int { return m.Int(1) }), 0))
	for _, rank := range rasRank.All(text) {
		who := joblog.Who{Rank: rank.Int(1), PID: rank.Int(2), Host: strings.Clone(rank.Groups[3])}
		own := sort.Search(len(counts), func(i int) bool { return counts[i].Start > rank.Start }) - 1
		switch verdict := section.Groups[1]; {
		case verdict == "INCOMPLETE" || verdict == "DEAD":
			t.rasEvent(joblog.Unanswering, section.Start+rank.Start, who, "it does not answer RAS")
		case verdict == "MISMATCH" && own >= 0 && counts[own].Int(1) < most:
			t.rasEvent(joblog.Lagging, section.Start+rank.Start, who, lagText(counts[own].Int(1), most))
		}
	}
}

func lagText(own, most int) string {
	return fmt.Sprintf("RAS shows that it has launched %s, and others %d", prose.Count(own, "operation"), most)
}

func (t *table) rasJSON(document pattern.Match) {
	text := missingComma().ReplaceAllString(t.text[document.Start:document.End], "$1,$2")
	var reply rasReply
	if err := cmp.Or(decode.CheckJSON([]byte(text)), json.NewDecoder(strings.NewReader(text)).Decode(&reply)); err != nil {
		t.Unread = append(t.Unread, fmt.Sprintf("%s: the RAS reply is damaged: %v", t.placeOf(document.Start), err))
		return
	}
	t.Note(t.source, rasKind)
	for _, comm := range reply.Communicators {
		t.Size = max(t.Size, min(comm.Size, maxProcesses))
		most := slices.Max(append(lists.Map(comm.Ranks, rasMember.launched), 0))
		for _, m := range comm.Missing {
			t.rasEvent(joblog.Unanswering, document.Start, joblog.Who{Rank: m.Rank, PID: m.PID, Host: m.Host}, "it does not answer RAS")
		}
		for _, m := range comm.Ranks {
			if m.launched() < most {
				t.rasEvent(joblog.Lagging, document.Start, joblog.Who{Rank: m.Rank, PID: m.PID, Host: m.Host}, lagText(m.launched(), most))
			}
		}
	}
}
