// Package launch works out which NCCL and UCX variables a pasted launch line or job script gives
// its ranks. The text is parsed, and nothing in it is ever run.
package launch

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	"fabricprobe/probe/internal/facts/jobenv"
)

// maxBytes bounds the text, and the value of any variable in it.
const maxBytes = 128 << 10

// Opener reads a file of settings that the text names.
type Opener func(name string) (string, error)

// Parse reads text as if it were typed into a shell whose NCCL and UCX variables are inherited. With no Opener, no file is read.
func Parse(text string, inherited map[string]string, open Opener) (jobenv.Job, error) {
	switch {
	case len(text) > maxBytes:
		return jobenv.Job{}, fmt.Errorf("it is longer than the limit of %d KiB", maxBytes>>10)
	case strings.ContainsRune(text, 0) || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff"):
		return jobenv.Job{}, errors.New("it is UTF-16 or binary data: convert it with `iconv -f utf-16 -t utf-8`")
	}
	text = undoPasteDamage(text)
	if strings.TrimSpace(text) == "" {
		return jobenv.Job{}, errors.New("it is empty")
	}
	file, err := parse(text)
	if err != nil {
		return jobenv.Job{}, err
	}
	s := &shell{vars: map[string]variable{}, open: open}
	for name, value := range inherited {
		s.vars[name] = variable{text: value, exported: true, inherited: true}
	}
	s.readDirectives(text)
	syntax.Walk(file, s.visit)
	return s.choose(), s.err
}

// choose picks the command that starts the job: the launch with the most settings, and the later of equals.
func (s *shell) choose() jobenv.Job {
	if len(s.launches) == 0 {
		return jobenv.Job{Vars: s.environment(true), Unread: s.unread}
	}
	best, differ := s.launches[0], false
	for _, c := range s.launches[1:] {
		differ = differ || c.launcher != "" && best.launcher != "" && !maps.Equal(c.Vars, best.Vars)
		if c.priority() >= best.priority() {
			best = c
		}
	}
	if differ {
		best.Notes = append(best.Notes, fmt.Sprintf("The text has several launches that differ. The one on line %d was judged.", best.line))
	}
	return best.Job
}

// undoPasteDamage undoes what terminals, mail and word processors do to a pasted command. It keeps line numbers.
func undoPasteDamage(text string) string {
	if !utf8.ValidString(text) {
		windows1252 := []string{"\xa0", " ", "\x91", "'", "\x92", "'", "\x93", `"`, "\x94", `"`, "\x96", "-", "\x97", "--"}
		text = strings.NewReplacer(windows1252...).Replace(text)
	}
	text = strings.NewReplacer(
		"\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "", "\u00a0", " ", "\u202f", " ", "\u3000", " ", "\x1a", "", unknownMark, "",
		"‘", "'", "’", "'", "“", `"`, "”", `"`, "–", "-", "‑", "-", "−", "-", "—", "--",
	).Replace(strings.ToValidUTF8(text, "?"))
	if line := strings.TrimSpace(text); strings.Count(line, "`") == 2 && line[0] == '`' && line[len(line)-1] == '`' {
		text = strings.Trim(line, "`")
	}
	for _, fix := range []struct{ pattern, with string }{
		{"(?m)^[ \t]*```[a-z]*[ \t]*$", ""},
		// Prompts, and the marks of quoted mail and of `set -x`.
		{`(?m)^[ \t]*(?:(?:\([\w.-]+\) )?(?:\[[^\]\n]*@[^\]\n]*\]|[\w.-]+@[\w.-]+(?::[^\s$#]*)?) ?[$#%]|[$%]|[>+]+) `, ""},
		{`\A\s*# ((?:\w+=\S* )*(?:\S*/)?(?:mpirun|mpiexec|srun) +-(?:.*\\[ \t]*\n)*.*\s*)\z`, "$1"},
		{`(?m)\\[ \t]+$`, `\`},
		{`[ \t]\\[ \t]+`, " "}, // a continuation whose line break was lost
		{`<([A-Za-z][\w.-]*(?: [A-Za-z][\w.-]*)?)>`, "'" + unknownMark + "‹$1›'"},
		// A line that starts with an option goes on from the one before, whose backslash was lost.
		{`(?m)^([^#\n]*[^\\\n#(])\n([ \t]*-[a-zA-Z-])`, "$1 \\\n$2"},
	} {
		pattern := regexp.MustCompile(fix.pattern)
		// Twice, since matches on neighbouring lines overlap.
		text = pattern.ReplaceAllString(pattern.ReplaceAllString(text, fix.with), fix.with)
	}
	return text
}
