// Package launch works out which NCCL and UCX variables a pasted launch line or job script gives
// its ranks. The text is parsed, and nothing in it is ever run or opened.
package launch

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"
)

// MaxBytes bounds the text, and the value of any variable in it.
const MaxBytes = 128 << 10

// Value is what a variable is set to.
type Value struct {
	Text string
	// Unknown is set when the value depends on a command, a condition or a variable that the text
	// does not set. Text then shows it roughly as written.
	Unknown bool
	// Inherited is set when the value came from the environment rather than from the text.
	Inherited bool
	// Doubt says why the variable may not reach every rank.
	Doubt string
}

// The doubts.
const (
	NotExported = "A variable that is set but not exported stays in the shell."
	NotPassed   = "Outside Slurm, Open MPI gives the ranks on other nodes only what -x names."
)

// Style is the way in which a launcher is told to pass on a variable.
type Style string

// The styles. Other launchers pass on the whole environment, or cannot be told from the text.
const (
	OpenMPI Style = "-x"
	Hydra   Style = "-genv"
)

// Job is what the ranks of a launch get.
type Job struct {
	Vars  map[string]Value
	Style Style
	// Slips are settings in the text that have no effect, or not the one meant.
	Slips []Slip
	Notes []string
}

// Slip is a mistake in how a variable is passed.
type Slip struct{ Name, Problem, Advice string }

// Parse reads text as if it were typed into a shell whose NCCL and UCX variables are inherited.
func Parse(text string, inherited map[string]string) (Job, error) {
	switch {
	case len(text) > MaxBytes:
		return Job{}, fmt.Errorf("it is longer than the limit of %d KiB", MaxBytes>>10)
	case strings.ContainsRune(text, 0) || strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff"):
		return Job{}, errors.New("it is UTF-16 or binary data: convert it with `iconv -f utf-16 -t utf-8`")
	}
	if text = tidy(text); strings.TrimSpace(text) == "" {
		return Job{}, errors.New("it is empty")
	}
	s := newShell(inherited)
	s.readDirectives(text)
	if err := s.run(text); err != nil {
		return Job{}, err
	}
	return s.choose(), nil
}

// choose picks the command that starts the job: the launch with the most settings, and the later of equals.
func (s *shell) choose() Job {
	if len(s.launches) == 0 {
		return Job{Vars: s.environment(true)}
	}
	best, differ := s.launches[0], false
	for _, c := range s.launches[1:] {
		if c.launcher != "" && best.launcher != "" {
			differ = differ || !maps.Equal(c.Vars, best.Vars)
		}
		if c.weight() >= best.weight() {
			best = c
		}
	}
	if differ {
		best.Notes = append(best.Notes, fmt.Sprintf("The text has several launches that differ. The one on line %d was judged.", best.line))
	}
	return best.Job
}

// tidy undoes what terminals, mail and word processors do to a pasted command. It keeps line numbers.
func tidy(text string) string {
	if !utf8.ValidString(text) {
		text = strings.NewReplacer("\xa0", " ", "\x91", "'", "\x92", "'", "\x93", `"`, "\x94", `"`, "\x96", "-", "\x97", "--").Replace(text)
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
