package launch

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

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
}

func (c *command) priority() int {
	if c.launcher != "" {
		return maxBytes + len(c.Vars)
	}
	return len(c.Vars)
}

// start records a command that runs a program.
func (s *shell) start(words []string, line uint, hasOwn bool) {
	c := &command{shell: s, Job: jobenv.Job{Vars: s.environment(false)}, line: line, passed: map[string]bool{}}
	c.scan(words)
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
	tool := ""
	for i := 0; i < len(words); i++ {
		word, base := words[i], path.Base(words[i])
		switch {
		case strings.HasPrefix(word, "-"):
			i += c.option(tool, word, words[i+1:])
		case slices.Contains(lineRunners, tool) && strings.ContainsAny(word, " \n"):
			c.script(word)
		case strings.Contains(word, "="):
			c.setting(word)
		case slices.Contains(lineRunners, base) && c.launcher == "":
			tool = base
			if slices.Contains(remoteShells, tool) {
				clear(c.Vars)
			}
		case launcher.SyntaxOf(base) != 0:
			tool, c.launcher, c.program = base, base, ""
		case slices.Contains(wrappers, base):
			tool, c.program = base, ""
			if base == ":" {
				tool = c.launcher
			}
		case slices.Contains(containers, tool) && (word == "run" || word == "exec"):
			c.launcher = tool
			clear(c.Vars) // A container starts with none of the caller's variables.
		case isMPI(tool) && c.program == "" && strings.Contains(word, "/") && !strings.HasPrefix(words[i-1], "-"):
			c.program = strings.ReplaceAll(word, unknownMark, "")
		}
	}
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
	case isMPI(tool):
		return c.mpiOption(name, argument, rest, taken)
	case (name == "e" || name == "env" || name == "E" || name == "x" && !isSlurm) && namesSetting(argument):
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
		c.dropUnnamed()
		return 0
	case "genvlist", "envlist":
		for variable := range strings.SplitSeq(argument, ",") {
			c.setting(variable)
		}
		c.dropUnnamed()
	case "mca", "gmca", "omca", "pmixmca", "prtemca":
		c.Style = jobenv.OpenMPI
		if len(rest) == 0 {
			return taken
		}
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
		return
	}
	c.passed[name] = true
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

func (c *command) dropUnnamed() {
	maps.DeleteFunc(c.Vars, func(name string, _ jobenv.Setting) bool { return !c.passed[name] })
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
	if !all && !strings.Contains(list, unknownMark) {
		c.dropUnnamed()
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
	inner := &shell{vars: map[string]variable{}, expanded: c.shell.expanded + maxExpanded/256, underSlurm: c.shell.underSlurm}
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
}
