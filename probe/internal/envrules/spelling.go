package envrules

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/read/launch"
	"fabricprobe/probe/rules"
)

// numberEndings end the names of NCCL's variables that are numbers.
var numberEndings = []string{
	"_DISABLE", "_ENABLE", "_GID_INDEX", "_TC", "_SL", "_PKEY", "_TIMEOUT", "_CNT", "_PER_CONNECTION", "_CROSS_NIC", "_GDR_READ",
	"_NCHANNELS", "_CTAS", "_NTHREADS", "_PERTHREAD", "BUFFSIZE", "CHUNKSIZE", "_MERGE_NICS", "_RELAXED_ORDERING", "_ADAPTIVE_ROUTING",
}

func (j *judge) misspelt() {
	for _, setting := range j.List {
		meant := envnames.Meant(setting.Name)
		if meant == "" {
			continue
		}
		var evidence []string
		fix := []string{prose.Advice("In the launch line, write %s for %s.", meant, setting.Name)}
		if _, alsoSet := j.Get(meant); alsoSet {
			evidence, fix = []string{meant + " is set too."}, []string{j.unset(setting.Name)}
		} else if setting.InFile() {
			fix = []string{prose.Advice("In %s, write %s for %s.", setting.Origin, meant, setting.Name)}
		} else if setting.Origin == jobenv.FromEnvironment {
			fix = append([]string{j.unset(setting.Name)}, j.set(meant, setting.Value)...)
		}
		j.add(rules.EnvMisspelt.Finding(probe.Warn, fmt.Sprintf("Nothing reads %s. The variable is called %s.", setting.Name, meant), setting.Name), evidence, fix...)
	}
}

func (j *judge) misread() {
	for _, slip := range j.Slips {
		j.add(rules.EnvMisread.Finding(probe.Warn, slip.Name+" "+slip.Problem+".", slip.Name), nil, prose.Advice("%s", slip.Advice))
	}
	for _, setting := range j.List {
		if setting.Unknown || setting.Value == "" || !envnames.Read(setting.Name) || strings.Contains(setting.Value, "\r") && setting.InFile() {
			continue
		}
		if problem, better := misreading(setting); problem != "" {
			fix := []string{j.unset(setting.Name)}
			if better != "" {
				fix = j.set(setting.Name, better)
			}
			j.add(rules.EnvMisread.Finding(probe.Warn, problem, setting.Name), nil, fix...)
		}
	}
}

// misreading says how a library would get a value wrong, and what was probably meant if that can be told.
func misreading(setting jobenv.Setting) (problem, better string) {
	name, value := setting.Name, setting.Value
	clean := value
	if setting.InFile() {
		clean, _, _ = strings.Cut(strings.ReplaceAll(value, "\t#", " #"), " #")
	}
	clean = strings.Trim(clean, " \t\r\"'\u00a0")
	switch {
	case strings.HasPrefix(name, envnames.NCCL) && slices.ContainsFunc(numberEndings, func(end string) bool { return strings.HasSuffix(name, end) }):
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
	meant, rest, _ := jobenv.ParseInt(clean)
	switch word := strings.ToLower(clean); {
	case slices.Contains([]string{"true", "yes", "y", "on"}, word):
		better = "1"
	case slices.Contains([]string{"false", "no", "n", "off"}, word), ok && rest == "" && read == meant:
		return "", ""
	case rest == "" && ok:
		better = clean
	}
	if !ok {
		return fmt.Sprintf("NCCL ignores %s=%s, which is out of range.", name, value), ""
	}
	return fmt.Sprintf("NCCL reads %s=%s as %d, since it takes only a plain number.", name, value, read), better
}

func (j *judge) notForwarded() {
	var doubts []string
	names := map[string][]string{}
	for _, setting := range j.List {
		if setting.Doubt != "" && envnames.Known(setting.Name) {
			if names[setting.Doubt] == nil {
				doubts = append(doubts, setting.Doubt)
			}
			names[setting.Doubt] = append(names[setting.Doubt], setting.Name)
		}
	}
	for _, doubt := range doubts {
		advice := prose.Advice("Before the launch: export %s", strings.Join(names[doubt], " "))
		if doubt == launch.NotPassed {
			advice = prose.Advice("Add to the mpirun line: -x %s", strings.Join(names[doubt], " -x "))
		}
		j.add(rules.EnvNotForwarded.Finding(probe.Info, prose.Count(len(names[doubt]), "setting")+" may not reach every rank.", names[doubt]...), []string{doubt}, advice)
	}
}
