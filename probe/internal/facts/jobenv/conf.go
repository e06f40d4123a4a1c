package jobenv

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts/envnames"
)

// SystemConf is the file in which each node keeps its own settings.
const SystemConf = "/etc/nccl.conf"

// maxConfSettings bounds the settings taken from one file.
const maxConfSettings = 1000

// One of these lines stands for a file that NCCL cannot read at all. Snapshots store them.
const (
	binaryConf   = "# the file is not plain text"
	unbrokenConf = "# the file's lines end in carriage returns"
)

// confFile is an nccl.conf, as ConfLines keeps it.
type confFile struct {
	path  string
	lines []string
}

// ConfLines returns what may be kept of an nccl.conf: the lines that try to set a variable, without
// any secret. Stray spaces, quotes and carriage returns stay, since NCCL keeps them too.
func ConfLines(text string) []string {
	if first, _, _ := strings.Cut(text, "\n"); strings.Contains(first, "\x00") {
		return []string{binaryConf}
	}
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		pieces := strings.Split(line, "\r")
		if slices.ContainsFunc(pieces[1:], func(piece string) bool { return meantName(piece) != "" }) {
			return []string{unbrokenConf}
		}
		if name := meantName(line); name != "" && len(lines) < maxConfSettings {
			before, after, _ := strings.Cut(line, name)
			value := strings.TrimPrefix(strings.TrimLeftFunc(after, isConfBlank), "=")
			lines = append(lines, before+name+strings.TrimSuffix(after, value)+envnames.Conceal(name, value))
		}
	}
	return lines
}

func isConfBlank(r rune) bool { return strings.ContainsRune(" \t\r:\ufeff\u00a0", r) }

// meantName returns the variable that a line sets or tries to set, or "".
func meantName(line string) string {
	name, _, hasValue := strings.Cut(line, "=")
	words := strings.FieldsFunc(name, isConfBlank)
	if len(words) > 0 && (words[0] == "export" || words[0] == "setenv") {
		words = words[1:]
	}
	if len(words) == 0 || !envnames.Ours(words[0]) || len(words) > 2 || hasValue && len(words) > 1 {
		return ""
	}
	return words[0]
}

// parse reads the file as NCCL does, which is not as a shell would: the name is all that stands
// before the first "=", the value is all that follows it, and the first line for a name wins.
func (f confFile) parse(version Version) (settings []Setting, slips []Slip) {
	slip := func(name, problem, advice string) {
		slips = append(slips, Slip{Name: name, Problem: fmt.Sprintf("in %s %s", f.path, problem), Advice: advice})
	}
	for _, line := range f.lines {
		if len(settings)+len(slips) >= maxConfSettings {
			break
		}
		if version.Minor >= carriageReturnsSince {
			line = strings.TrimSuffix(line, "\r")
		}
		name, value, hasValue := strings.Cut(line, "=")
		switch meant := meantName(line); {
		case line == binaryConf:
			slip("Every setting", "is ignored, since the file is UTF-16 or binary", "Save the file as plain ASCII.")
		case line == unbrokenConf:
			slip("Every setting", "is lost, since its lines end in carriage returns alone", "Convert the file to Unix line ends.")
		case meant == "":
		case strings.HasPrefix(name, "\ufeff"):
			slip(meant, "is ignored, since a byte order mark stands before it", "Save the file as plain ASCII.")
		case !hasValue || name != meant:
			slip(meant, "is ignored, since its line is not exactly NAME=value", "Write it with no `export`, and no space before the name or around the `=`.")
		case strings.Contains(value, "\r"):
			slip(name, "has a carriage return, which NCCL takes as part of the value", "Convert the file to Unix line ends.")
			fallthrough
		default:
			settings = append(settings, Setting{Name: name, Value: value, Origin: f.path})
		}
	}
	return settings, slips
}

// parseUCXConf returns the settings before the first section, the last of a name first. Sections
// hold for certain CPUs and machines only.
func parseUCXConf(path, text string) []Setting {
	var settings []Setting
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if strings.HasPrefix(strings.TrimSpace(line), "[") || len(settings) == maxConfSettings {
			break
		}
		name, value, ok := strings.Cut(line, "=")
		if name = strings.TrimSpace(name); ok && strings.HasPrefix(name, envnames.UCX) {
			value, _, _ = strings.Cut(value, " ;")
			settings = append(settings, Setting{Name: name, Value: strings.TrimSpace(value), Origin: path})
		}
	}
	slices.Reverse(settings)
	return settings
}
