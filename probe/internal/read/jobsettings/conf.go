package jobsettings

import (
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
)

// maxConfSettings bounds the settings taken from one file.
const maxConfSettings = 1000

// One of these lines stands for a file that NCCL cannot read at all. Snapshots store them.
const (
	binaryConf      = "# the file is not plain text"
	noLineFeedsConf = "# the file's lines end in carriage returns"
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
		if slices.ContainsFunc(pieces[1:], func(piece string) bool { return intendedName(piece) != "" }) {
			return []string{noLineFeedsConf}
		}
		if name := intendedName(line); name != "" && len(lines) < maxConfSettings {
			before, after, _ := strings.Cut(line, name)
			value := strings.TrimPrefix(strings.TrimLeftFunc(after, isConfBlank), "=")
			lines = append(lines, before+name+strings.TrimSuffix(after, value)+envnames.Redact(name, value))
		}
	}
	return lines
}

func isConfBlank(r rune) bool { return strings.ContainsRune(" \t\r:\ufeff\u00a0", r) }

// intendedName returns the variable that a line sets or tries to set, or "".
func intendedName(line string) string {
	name, _, hasValue := strings.Cut(line, "=")
	words := strings.FieldsFunc(name, isConfBlank)
	if len(words) > 0 && (words[0] == "export" || words[0] == "setenv") {
		words = words[1:]
	}
	if len(words) == 0 || !envnames.IsSetting(words[0]) || len(words) > 2 || hasValue && len(words) > 1 {
		return ""
	}
	return words[0]
}

// parse reads the file as NCCL does, which is not as a shell would: the name is all that stands
// before the first "=", the value is all that follows it, and the first line for a name wins.
func (f confFile) parse(version jobenv.Version) (settings []jobenv.Setting, mistakes []jobenv.Mistake) {
	record := func(kind jobenv.MistakeKind, name string) {
		mistakes = append(mistakes, jobenv.Mistake{Kind: kind, Name: name, Detail: f.path})
	}
	for _, line := range f.lines {
		if len(settings)+len(mistakes) >= maxConfSettings {
			break
		}
		if version.Minor >= jobenv.CarriageReturnsSince {
			line = strings.TrimSuffix(line, "\r")
		}
		name, value, hasValue := strings.Cut(line, "=")
		switch intended := intendedName(line); {
		case line == binaryConf:
			record(jobenv.BinaryConf, "")
		case line == noLineFeedsConf:
			record(jobenv.NoLineFeeds, "")
		case intended == "":
		case strings.HasPrefix(name, "\ufeff"):
			record(jobenv.ByteOrderMark, intended)
		case !hasValue || name != intended:
			record(jobenv.NotAnAssignment, intended)
		case strings.Contains(value, "\r"):
			record(jobenv.CarriageReturn, name)
			fallthrough
		default:
			settings = append(settings, jobenv.Setting{Name: name, Value: value, Origin: f.path})
		}
	}
	return settings, mistakes
}

// parseUCXConf returns the settings before the first section, the last of a name first. Sections
// hold for certain CPUs and machines only.
func parseUCXConf(path, text string) (settings []jobenv.Setting) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if strings.HasPrefix(strings.TrimSpace(line), "[") || len(settings) == maxConfSettings {
			break
		}
		name, value, ok := strings.Cut(line, "=")
		name = strings.TrimSpace(name)
		if ok && strings.HasPrefix(name, envnames.UCX) {
			value, _, _ = strings.Cut(value, " ;")
			settings = append(settings, jobenv.Setting{Name: name, Value: strings.TrimSpace(value), Origin: path})
		}
	}
	slices.Reverse(settings)
	return settings
}
