package launch

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/launcher"
)

var (
	containers = []string{"docker", "podman", "nerdctl"}
	shells     = []string{"sh", "bash", "zsh", "dash"}
	// remoteShells start a command with none of the caller's variables. They and lineRunners take it as one word.
	remoteShells = []string{"ssh", "pdsh", "clush"}
	lineRunners  = slices.Concat(remoteShells, []string{"eval", "su"})
	// wrappers run the rest of their line, which may set more variables.
	wrappers = slices.Concat(shells, containers, []string{"env", "sudo", "singularity", "apptainer", "enroot", ":"})
	// listName finds the variables whose values have commas.
	listName = regexp.MustCompile(`_(HCA|IFNAME|ALGO|PROTO|SUBSYS|TLS|DEVICES)$`)
)

// command is one command of the text, read from left to right.
type command struct {
	jobenv.Job
	shell    *shell
	line     uint
	launcher string
	// program is the word that ended the MPI launcher's options.
	program string
	// passed holds the variables that the command names.
	passed map[string]bool
	// exportList is the value of Slurm's --export.
	exportList string

	// These are what settleShape goes by.
	hosts                                []string
	hydra, placed, sharesConf, sharesShm bool
}

// slurmExportVariable is how sbatch hands its --export on to srun.
const slurmExportVariable = "SLURM_EXPORT_ENV"

func (s *shell) newCommand(line uint) *command {
	c := &command{shell: s, Job: jobenv.Job{Vars: s.environment(false), Shape: s.batch}, line: line, passed: map[string]bool{}}
	for name, v := range s.vars {
		if v.exported {
			c.noteVariable(name, v.text)
		}
	}
	return c
}

func (c *command) priority() int {
	if c.launcher != "" {
		return maxBytes + len(c.Vars)
	}
	return len(c.Vars)
}

// start records a command that runs a program.
func (s *shell) start(words []string, line uint, hasOwn bool) {
	c := s.newCommand(line)
	c.scan(words)
	c.settleShape()
	c.Unread = lists.AddNew(slices.Clone(s.unread), c.Unread...)
	if c.Style == jobenv.OpenMPI && !s.underSlurm {
		for name, value := range c.Vars {
			if !c.passed[name] && value.Reach == jobenv.EveryRank {
				value.Reach = jobenv.NotPassed
				c.Vars[name] = value
			}
		}
	}
	if c.launcher != "" || hasOwn || len(c.passed) > 0 {
		s.launches = append(s.launches, c)
	}
}

func (c *command) scan(words []string) {
	// ownOptions is cleared at what must be the tool's program, whose options say nothing of the job.
	tool, ownOptions := "", false
	for i := 0; i < len(words); i++ {
		word, base := words[i], path.Base(words[i])
		switch {
		case strings.HasPrefix(word, "-"):
			if option, argument, joined := strings.Cut(word, "="); ownOptions && joined {
				c.noteShape(tool, option, argument)
			} else if ownOptions {
				c.noteShape(tool, option, strings.Join(words[i+1:min(i+2, len(words))], ""))
			}
			i += c.option(tool, word, words[i+1:])
		case slices.Contains(lineRunners, tool) && strings.ContainsAny(word, " \n"):
			c.script(word)
		case strings.Contains(word, "="):
			c.setting(word)
		case c.startsTool(base):
			tool, ownOptions = c.enterTool(base, words[i+1:]), true
		case slices.Contains(containers, tool) && (word == "run" || word == "exec"):
			c.startContainer(tool, word)
		case i > 0 && !strings.HasPrefix(words[i-1], "-"):
			ownOptions = false
			if isMPI(tool) && c.program == "" && strings.Contains(word, "/") {
				c.program = strings.ReplaceAll(word, unknownMark, "")
			}
		}
	}
}

func (c *command) startsTool(name string) bool {
	return slices.Contains(lineRunners, name) && c.launcher == "" || launcher.SyntaxOf(name) != 0 || slices.Contains(wrappers, name)
}

// enterTool returns the tool whose options follow.
func (c *command) enterTool(name string, rest []string) (tool string) {
	c.program = ""
	switch syntax := launcher.SyntaxOf(name); {
	case name == ":":
		return c.launcher
	case slices.Contains(remoteShells, name):
		clear(c.Vars)
	case name == "singularity" || name == "apptainer" || name == "enroot":
		c.enterContainer()
		c.sharesConf = slices.ContainsFunc(rest, func(word string) bool { return strings.Contains(word, jobenv.SystemConf) })
	case syntax == launcher.MPISyntax:
		c.launcher, c.Shape.MPI, c.Shape.Slurm, c.Shape.Cores = name, true, false, 0
		c.hydra = !slices.Contains(launcher.OpenMPI.Commands, name)
	case syntax != 0:
		c.launcher, c.Shape.Slurm = name, syntax == launcher.SlurmSyntax
		ownList := slices.ContainsFunc(rest, func(word string) bool { return strings.HasPrefix(word, "--export") })
		if list := c.shell.vars[slurmExportVariable].text; name == "srun" && list != "" && !ownList {
			c.slurmExport(list, true)
		}
	}
	return name
}

// startContainer drops the caller's variables, with none of which a container starts.
func (c *command) startContainer(tool, verb string) {
	c.launcher, c.Style = tool, jobenv.Docker
	c.enterContainer()
	if verb == "run" {
		c.Shape.ShmBytes = dockerShm
	} else {
		c.sharesConf = true // It was started elsewhere, with mounts that the line does not show.
	}
	clear(c.passed)
	c.dropUnnamed(jobenv.OutsideContainer)
}

// option reads one option, and returns how many of the words after it were its own.
func (c *command) option(tool, word string, rest []string) (taken int) {
	name, argument, joined := strings.Cut(strings.TrimLeft(word, "-"), "=")
	if len(name) > 1 && (name[0] == 'x' || name[0] == 'e') && isSetting(name[1:]) { // -xNAME=value
		name, argument, joined = name[:1], strings.TrimLeft(word, "-")[1:], true
	}
	if !joined && len(rest) > 0 {
		argument, rest, taken = rest[0], rest[1:], 1
	}
	switch isSlurm := launcher.SyntaxOf(tool) == launcher.SlurmSyntax; {
	case name == "export" && isSlurm:
		c.slurmExport(argument, tool == "srun")
	case name == "wrap" && isSlurm, slices.Contains(shells, tool) && strings.HasSuffix(name, "c") && len(name) <= len("euxc"):
		c.script(argument)
	case name == "u" && tool == "env":
		delete(c.Vars, argument)
	case name == "i" && tool == "env":
		clear(c.Vars)
		return 0
	case name == "env-file":
		c.envFile(argument)
	case isMPI(tool):
		return c.mpiOption(name, argument, rest, taken)
	case (name == "e" || name == "env" || name == "E" || name == "x" && !isSlurm) &&
		(namesSetting(argument) || strings.HasPrefix(argument, "OMP")):
		c.setList(argument, tool == "singularity" || tool == "apptainer")
	default:
		return 0
	}
	return taken
}

func isMPI(tool string) bool { return launcher.SyntaxOf(tool) == launcher.MPISyntax }

func namesSetting(setting string) bool {
	name, _, _ := strings.Cut(setting, "=")
	return isSetting(name)
}

func (c *command) mpiOption(name, argument string, rest []string, taken int) int {
	if c.program != "" {
		if variable, _, _ := strings.Cut(argument, "="); (name == "x" || name == "genv" || name == "env") && isSetting(variable) {
			c.Mistakes = append(c.Mistakes, jobenv.Mistake{Kind: jobenv.AfterProgram, Name: variable, Detail: c.program})
			return taken
		}
		return 0
	}
	switch name {
	case "x":
		c.Style = jobenv.OpenMPI
		c.setting(argument)
	case "genv", "env":
		if name == "genv" {
			c.Style = jobenv.Hydra
		}
		if !strings.Contains(argument, "=") && len(rest) > 0 && !strings.HasPrefix(rest[0], "-") {
			argument, taken = argument+"="+rest[0], taken+1
		}
		c.setting(argument)
	case "genvnone", "envnone":
		c.Style = jobenv.Hydra
		c.dropUnnamed(jobenv.Filtered)
		return 0
	case "genvlist", "envlist":
		for variable := range strings.SplitSeq(argument, ",") {
			c.setting(variable)
		}
		c.Style = jobenv.Hydra
		c.dropUnnamed(jobenv.Filtered)
	case "mca", "gmca", "omca", "pmixmca", "prtemca":
		c.Style = jobenv.OpenMPI
		if len(rest) == 0 {
			return taken
		}
		c.noteVariable("OMPI_MCA_"+argument, rest[0])
		if argument == "mca_base_env_list" {
			for setting := range strings.SplitSeq(rest[0], ";") {
				c.setting(setting)
			}
		}
		return taken + 1
	default:
		return 0
	}
	return taken
}

// setting takes NAME=value, or a NAME to pass on from the shell.
func (c *command) setting(word string) {
	name, text, hasValue := strings.Cut(word, "=")
	if !isSetting(name) {
		if hasValue {
			c.noteVariable(name, text)
		}
		return
	}
	c.passed[name] = true
	c.Lost = slices.DeleteFunc(c.Lost, func(lost jobenv.Setting) bool { return lost.Name == name })
	v, inShell := c.shell.vars[name]
	switch _, set := c.Vars[name]; {
	case hasValue:
		v = variable{text: text}
	case set:
		return
	case !inShell:
		v.text = unknownMark + "$" + name
	}
	c.Vars[name] = v.setting(name)
}

// setList takes one setting, or several with commas between them if the tool allows that.
func (c *command) setList(argument string, commas bool) {
	var settings []string
	for part := range strings.SplitSeq(argument, ",") {
		if last := len(settings) - 1; last >= 0 && (!commas || !strings.Contains(part, "=")) {
			c.shell.countExpanded(len(settings[last]))
			settings[last] += "," + part
		} else {
			settings = append(settings, part)
		}
		if c.shell.err != nil {
			return
		}
	}
	for _, setting := range settings {
		c.setting(setting)
	}
}

// dropUnnamed keeps a record of the text's own settings, which were surely meant for the ranks.
func (c *command) dropUnnamed(why jobenv.Reach) {
	for _, name := range slices.Sorted(maps.Keys(c.Vars)) {
		if setting := c.Vars[name]; !c.passed[name] {
			delete(c.Vars, name)
			if setting.Reach = why; setting.Origin == jobenv.FromLaunch {
				c.Lost = append(c.Lost, setting)
			}
		}
	}
}

// slurmExport splits at every comma outside quotes, as Slurm does, even inside what was meant as one value.
func (c *command) slurmExport(list string, isSrun bool) {
	var quote rune
	items := strings.FieldsFunc(list, func(r rune) bool {
		if r == quote {
			quote = 0
		} else if quote == 0 && (r == '\'' || r == '"') {
			quote = r
		}
		return r == ',' && quote == 0
	})
	all := slices.ContainsFunc(items, func(item string) bool { return strings.EqualFold(item, "ALL") })
	previous := ""
	for _, item := range items {
		// Quotes around a whole item go. Those around its value alone stay in the value.
		if last := len(item) - 1; last > 0 && item[0] == item[last] && strings.ContainsAny(item[:1], `'"`) {
			item = item[1:last]
		}
		name, value, hasValue := strings.Cut(item, "=")
		if own, set := c.Vars[name]; set && isSrun && all && hasValue && own.Reach != jobenv.NotExported && own.Value != value {
			c.Mistakes = append(c.Mistakes, jobenv.Mistake{Kind: jobenv.LosesToCaller, Name: name, Detail: "--export"})
			continue
		}
		if previous != "" && !hasValue && isListItem(item) {
			c.Mistakes = append(c.Mistakes, jobenv.Mistake{Kind: jobenv.ListCutShort, Name: previous, Detail: item})
		}
		previous = ""
		if hasValue && listName.MatchString(name) && envnames.ReadByLibrary(name) {
			previous = name
		}
		c.setting(item)
	}
	c.exportList = list
	if !all && !strings.Contains(list, unknownMark) {
		c.Style = jobenv.SlurmList
		c.dropUnnamed(jobenv.Filtered)
	}
}

// isListItem tells mlx5_1 from the name of a variable to pass on.
func isListItem(word string) bool {
	return word != strings.ToUpper(word) && word != "all" && !strings.HasSuffix(word, "_proxy") && !namesSetting(word)
}

// script reads a quoted command, such as that of `bash -c`, which runs on each rank with what the launcher passed.
func (c *command) script(text string) {
	file, err := parse(text)
	if err != nil {
		c.Notes = append(c.Notes, "The script in quotes could not be parsed, so its settings are left out.")
		return
	}
	inner := &shell{
		vars: map[string]variable{}, expanded: c.shell.expanded + maxExpanded/256, underSlurm: c.shell.underSlurm,
		batch: c.Shape, moved: c.shell.moved, depth: c.shell.depth,
	}
	if !c.Shape.Container { // whose files are its own
		inner.open = c.shell.open
	}
	for name, value := range c.Vars {
		if value.Unknown {
			value.Value += unknownMark
		}
		inner.vars[name] = variable{text: value.Value, exported: true, inherited: value.Origin == jobenv.FromEnvironment}
	}
	inner.countExpanded(0)
	if inner.err == nil {
		syntax.Walk(file, inner.visit)
	}
	c.shell.expanded, c.shell.err = inner.expanded, inner.err
	job := inner.choose()
	for name, value := range job.Vars {
		if outer, set := c.Vars[name]; set && outer.Value == value.Value && value.Reach == jobenv.EveryRank {
			job.Vars[name] = outer
		} else {
			c.passed[name] = true
		}
	}
	c.Vars, c.Mistakes, c.Style = job.Vars, append(c.Mistakes, job.Mistakes...), cmp.Or(c.Style, job.Style)
	c.Lost, c.Unread = append(c.Lost, job.Lost...), append(c.Unread, job.Unread...)
	if len(inner.launches) > 0 {
		c.launcher, c.Shape, c.placed = cmp.Or(c.launcher, inner.launches[0].launcher), job.Shape, true
	}
}
