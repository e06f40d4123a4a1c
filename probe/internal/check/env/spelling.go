package envcheck

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
)

// The rules about how settings are written.
var (
	Misspelt = check.Define(check.Rule{
		Name:  "env.misspelt",
		Title: "a variable's name is a slip for a real one",
		Checks: "Warns on a name that no release of NCCL or UCX, no common plugin and no framework reads, and that is one slip from " +
			"a name that they do. Other unknown names are only noted.",
		Why: "The setting has no effect, and NCCL says nothing about it.",
		Fix: "Correct the name.",
	})
	_       = Job.Add(jobCheck{Order: 10, Rules: check.Rules{Misspelt}, Run: judge.misspelt})
	Misread = check.Define(check.Rule{
		Name:  "env.misread",
		Title: "a setting is written so that it is lost or changed",
		Checks: "Warns on a word where NCCL wants a number, a level that it does not know, quotes or spaces that become part of a " +
			"value, shell syntax in nccl.conf, a list cut short by srun --export, and an option after mpirun's program.",
		Why: "NCCL reads `true` as 0, ignores unknown levels, and takes nccl.conf literally, all in silence.",
		Fix: "Write the setting as the finding says.",
	})
	_ = Job.Add(jobCheck{Order: 20, Rules: check.Rules{Misread}, Run: judge.misread})
)

func (j judge) misspelt() {
	for _, setting := range j.List {
		right := envnames.CorrectSpelling(setting.Name)
		if right == "" {
			continue
		}
		finding := Misspelt.Finding(probe.Warn, "Nothing reads "+setting.Name+". The variable is called "+right+".", setting.Name)
		switch {
		case j.Has(right):
			finding = finding.WithEvidence(right + " is set too.").WithFix(j.unset(setting.Name))
		case setting.InFile():
			finding = finding.WithFix(prose.Advice("In %s, write %s for %s.", setting.Origin, right, setting.Name))
		case setting.Origin == jobenv.FromEnvironment:
			finding = finding.WithFix(j.unset(setting.Name)).WithFix(j.set(right, setting.Value)...)
		default:
			finding = finding.WithFix(prose.Advice("In the launch line, write %s for %s.", right, setting.Name))
		}
		j.report(finding, "name", j.Has(right), setting.Origin)
	}
}

const saveAsASCII, useUnixLineEnds = "Save the file as plain ASCII.", "Convert the file to Unix line ends."

// mistakeTexts say what befalls a setting, with a place for the mistake's detail.
var mistakeTexts = map[jobenv.MistakeKind]struct{ problem, advice string }{
	jobenv.AfterProgram: {"stands after the program %s, which gets it as an argument", "Move it before the program."},
	jobenv.LosesToCaller: {"in %s loses to the caller's own value, since ALL is given too",
		"Export the new value before the launch instead."},
	jobenv.ListCutShort: {"is cut short by --export, which takes %s for the name of another variable",
		"Export it before the launch, and leave it out of --export."},
	jobenv.UnreadableConf: {"names a file that cannot be read: %s", "Correct the path or the file's mode."},
	jobenv.BinaryConf:     {"in %s is ignored, since the file is UTF-16 or binary", saveAsASCII},
	jobenv.NoLineFeeds:    {"in %s is lost, since its lines end in carriage returns alone", useUnixLineEnds},
	jobenv.ByteOrderMark:  {"in %s is ignored, since a byte order mark stands before it", saveAsASCII},
	jobenv.CarriageReturn: {"in %s has a carriage return, which NCCL takes as part of the value", useUnixLineEnds},
	jobenv.NotAnAssignment: {"in %s is ignored, since its line is not exactly NAME=value",
		"Write it with no `export`, and no space before the name or around the `=`."},
}

func (j judge) misread() {
	for _, mistake := range j.Mistakes {
		name, text := cmp.Or(mistake.Name, "Every setting"), mistakeTexts[mistake.Kind]
		summary := name + " " + fmt.Sprintf(text.problem, mistake.Detail) + "."
		j.report(Misread.Finding(probe.Warn, summary, name).WithFix(prose.Advice("%s", text.advice)), "mistake", mistake)
	}
	for _, setting := range j.List {
		reported := strings.Contains(setting.Value, "\r") && setting.InFile()
		if reported || setting.Unknown || setting.Value == "" || !envnames.ReadByLibrary(setting.Name) {
			continue
		}
		switch problem, better := misreading(setting); {
		case better != "":
			j.report(Misread.Finding(probe.Warn, problem, setting.Name).WithFix(j.set(setting.Name, better)...), "value", setting)
		case problem != "":
			j.report(Misread.Finding(probe.Warn, problem, setting.Name).WithFix(j.unset(setting.Name)), "value", setting)
		}
	}
}

// numberName finds NCCL's variables that are numbers.
var numberName = regexp.MustCompile(`^NCCL(_.*)?_(DISABLE|ENABLE|GID_INDEX|TC|SL|PKEY|TIMEOUT|CNT|PER_CONNECTION|CROSS_NIC|GDR_READ|` +
	`NCHANNELS|CTAS|NTHREADS|PERTHREAD|.*BUFFSIZE|.*CHUNKSIZE|MERGE_NICS|RELAXED_ORDERING|ADAPTIVE_ROUTING)$`)

// misreading says how a library would get a value wrong, and what was probably meant if that can be told.
func misreading(setting jobenv.Setting) (problem, better string) {
	name, value := setting.Name, setting.Value
	clean := value
	if setting.InFile() {
		clean, _, _ = strings.Cut(strings.ReplaceAll(value, "\t#", " #"), " #")
	}
	clean = strings.Trim(clean, stray)
	switch {
	case numberName.MatchString(name):
		return misreadNumber(name, value, clean)
	case clean != value && !strings.HasPrefix(name, "NCCL_DEBUG_TIMESTAMP"):
		return fmt.Sprintf("The value of %s is %q, with everything between those quotes.", name, value), clean
	case name == gdrLevelVariable || name == "NCCL_P2P_LEVEL":
		if _, known := parseLevel(value); known {
			return "", ""
		}
		better = strings.Replace(strings.ToUpper(value), "NODE", "PHB", 1)
		if _, known := parseLevel(better); !known {
			better = ""
		}
		return fmt.Sprintf("NCCL ignores %s=%s. Its levels are LOC, NVL, PIX, PXB, PHB and SYS.", name, value), better
	}
	return "", ""
}

func misreadNumber(name, value, clean string) (problem, better string) {
	read, _, ok := jobenv.ParseInt(value)
	intended, rest, _ := jobenv.ParseInt(clean)
	switch word := strings.ToLower(clean); {
	case slices.Contains([]string{"true", "yes", "y", "on"}, word):
		better = "1"
	case slices.Contains([]string{"false", "no", "n", "off"}, word), ok && rest == "" && read == intended:
		return "", ""
	case rest == "" && ok:
		better = clean
	}
	if !ok {
		return fmt.Sprintf("NCCL ignores %s=%s, which is out of range.", name, value), ""
	}
	return fmt.Sprintf("NCCL reads %s=%s as %d, since it takes only a plain number.", name, value, read), better
}
