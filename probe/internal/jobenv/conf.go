package jobenv

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/probe/internal/envnames"
)

// SystemConf is the file in which each node keeps its own settings.
const SystemConf = "/etc/nccl.conf"

// maxConfSettings bounds the settings taken from one file.
const maxConfSettings = 1000

// confFile is an nccl.conf.
type confFile struct {
	path  string
	lines []string
}

// parse reads the file as NCCL does, which is not as a shell would: the name is all that stands
// before the first "=", the value is all that follows it, and the first line for a name wins.
func (f confFile) parse(version Version) (settings []Setting, slips []Slip) {
	slip := func(name, problem, advice string) {
		slips = append(slips, Slip{Name: name, Problem: fmt.Sprintf("in %s %s", f.path, problem), Advice: advice})
	}
	if len(f.lines) > 0 && strings.Contains(f.lines[0], "\x00") {
		slip("Every setting", "is ignored, since the file is UTF-16 or binary", "Save the file as plain ASCII.")
		return nil, slips
	}
	if len(f.lines) == 1 && strings.Contains(f.lines[0], "\r"+envnames.NCCL) {
		slip("Every setting", "is lost, since its lines end in carriage returns alone", "Convert the file to Unix line ends.")
		return nil, slips
	}
	for _, line := range f.lines {
		if len(settings)+len(slips) >= maxConfSettings {
			break
		}
		if version.Minor >= carriageReturnsSince {
			line = strings.TrimSuffix(line, "\r")
		}
		name, value, hasValue := strings.Cut(line, "=")
		words := strings.FieldsFunc(name, func(r rune) bool { return strings.ContainsRune(" \t\r:\ufeff\u00a0", r) })
		meant := slices.IndexFunc(words, envnames.Ours)
		switch {
		case meant < 0 || meant > 1 || meant == 1 && words[0] != "export" && words[0] != "setenv" || !hasValue && len(words) > meant+2:
		case strings.HasPrefix(name, "\ufeff"):
			slip(words[meant], "is ignored, since a byte order mark stands before it", "Save the file as plain ASCII.")
		case !hasValue || name != words[meant]:
			slip(words[meant], "is ignored, since its line is not exactly NAME=value", "Write it with no `export`, and no space before the name or around the `=`.")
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
