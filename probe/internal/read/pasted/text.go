package pasted

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts"
)

var (
	terminalCodes = pattern.New(`\x1b\[[0-9;?]*[ -/]*[@-~]`)
	// What editors, mail and web pages put in place of line ends and spaces.
	substitutes = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u00a0", " ", "\u202f", " ", "\u200b", "", "\ufeff", "",
		"\u2018", "'", "\u2019", "'", "\u201c", `"`, "\u201d", `"`, "&lt;", "<", "&gt;", ">", "&quot;", `"`, "&#39;", "'", `\_`, "_")
	quoteMarks = pattern.New(`(?m)^(?:> ?)+`)
	prompt     = pattern.New(`[\w.-]+@([a-zA-Z0-9][\w-]*)[\w.-]*(?::[^\s$#]*| [^\s\]]*\])? ?[$#%] `)
	// banner is what clush -b and dshbak put above one host's output. Above that of several, it names none.
	banner = pattern.New(`(?m)^-{15,}\n(?:([a-zA-Z][\w-]*)[\w.-]*|\S+[\],]\S*(?: \(\d+\))?)\n-{15,}$`)
	// firstLine finds the start of a listing behind the name that pdsh or clush gives each line.
	firstLine = pattern.New(`(?m)^([\w.-]+): (?:=+NVSMI LOG|CA '|hca_id:|Infiniband device|DEV\s+PORT|` +
		`\w+ port \d+ ==>|1: lo:|\s*GPU0\s+GPU1|GPU 0: )`)
)

// Tidy undoes what happens to a tool's output on its way through terminals, mail and web pages. It keeps line numbers.
func Tidy(text string) string {
	if strings.Contains(text, "\x1b") {
		text = terminalCodes().ReplaceAllString(text, "")
	}
	// The first bytes of the substitutes are much quicker to look for than their runes.
	if slices.ContainsFunc([]byte("\r&\\\xc2\xe2\xef"), func(b byte) bool { return strings.IndexByte(text, b) >= 0 }) {
		text = substitutes.Replace(text)
	}
	if strings.HasPrefix(text, ">") || strings.Contains(text, "\n>") {
		text = quoteMarks().ReplaceAllString(text, "")
	}
	return text
}

// part is the lines of a text that come from one host, with the others' left empty.
type part struct{ host, text string }

func byHost(text string) (parts []part) {
	const head = 64 << 10
	if len(firstLine.All(text[:min(len(text), head)])) == 0 {
		return []part{{text: text}}
	}
	hosts := lists.AddNew(nil, lists.Map(firstLine.All(text), func(m pattern.Match) string { return m.Groups[1] })...)
	for _, host := range hosts[:min(len(hosts), maxSheets)] {
		var own strings.Builder
		for line := range strings.Lines(text) {
			rest, isOwn := strings.CutPrefix(line, host+": ")
			if !isOwn {
				rest = "\n"
			}
			own.WriteString(rest)
		}
		parts = append(parts, part{host, own.String()})
	}
	return parts
}

// hostAt goes by the last shell prompt or banner before an offset.
func (p part) hostAt(offset int) string {
	const reach = 16 << 10
	before := p.text[max(0, offset-reach):offset]
	if p.host != "" {
		return p.host
	}
	var marks []pattern.Match
	if strings.Contains(before, "@") {
		marks = prompt.All(before)
	}
	if strings.Contains(before, "-\n") {
		marks = append(marks, banner.All(before)...)
	}
	if len(marks) == 0 {
		return ""
	}
	return strings.Clone(slices.MaxFunc(marks, func(a, b pattern.Match) int { return a.Start - b.Start }).Groups[1])
}

// runs splits matches into listings. A key that comes a second time starts the next.
func runs(matches []pattern.Match, key func(pattern.Match) string) (all [][]pattern.Match) {
	var seen map[string]bool
	for _, m := range matches {
		if seen == nil || seen[key(m)] {
			all, seen = append(all, nil), map[string]bool{}
		}
		all[len(all)-1], seen[key(m)] = append(all[len(all)-1], m), true
	}
	return all
}

func firstGroup(m pattern.Match) string { return m.Groups[1] }

// eachRun makes a listing of each run.
func eachRun(all [][]pattern.Match, fill func(*facts.Node, pattern.Match)) []listing {
	return lists.Map(all, func(run []pattern.Match) listing {
		node := &facts.Node{}
		for _, m := range run {
			fill(node, m)
		}
		return listing{run[0].Start, node}
	})
}

// field returns the word after a label and its colon, or "".
func field(text, label string) string {
	_, rest, found := strings.Cut(text, label+":")
	if words := strings.Fields(rest[:min(len(rest), 200)]); found && len(words) > 0 {
		return words[0]
	}
	return ""
}
