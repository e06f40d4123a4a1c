package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fabricprobe/internal/lists"
)

const helpColumns = 100

// commandGroups orders the list of commands by what the user wants to look at.
var commandGroups = []struct {
	title    string
	commands []string
}{
	{"A job", []string{"why", "env", "traffic", "bind"}},
	{"One node", []string{"node", "topo", "gpu", "monitor"}},
	{"Between nodes", []string{"pair", "serve", "fleet", "diff"}},
	{"Other", []string{"report", "explain", "version", "completion"}},
}

// reportFlag annotates the flags that every command with a report shares, so that help lists them apart.
const reportFlag = "report-flag"

// addHelp lays out the help of root and its commands, and makes each usage error say where to look.
func addHelp(root *cobra.Command) {
	root.SetUsageFunc(writeUsage)
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		// Completion would show the backticks that mark a flag's value.
		if cmd.Name() == cobra.ShellCompRequestCmd {
			for _, sub := range root.Commands() {
				sub.Flags().VisitAll(func(flag *pflag.Flag) { _, flag.Usage = pflag.UnquoteUsage(flag) })
			}
		}
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if _, unknown := errors.AsType[*pflag.NotExistError](err); unknown && cmd == root {
			return fmt.Errorf("%w; a command's flags go after its name: see `%s --help`", err, cmd.CommandPath())
		}
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	for _, cmd := range root.Commands() {
		check := cmd.Args
		if check == nil {
			check = cobra.ArbitraryArgs
		}
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			return cmp.Or(refuseMistakes(cmd, args), argumentError(cmd, args, check(cmd, args)))
		}
	}
}

// argumentError replaces cobra's counts of arguments with how the command is used.
func argumentError(cmd *cobra.Command, args []string, err error) error {
	switch {
	case err == nil:
		return nil
	case strings.HasPrefix(err.Error(), "unknown command") && cmd.Flags().Lookup("from") != nil:
		return fmt.Errorf("%s takes no argument, and was given %q; a snapshot or capture goes after --from: see `%s --help`",
			cmd.Name(), args[0], cmd.CommandPath())
	case strings.HasPrefix(err.Error(), "unknown command"):
		return fmt.Errorf("%s takes no argument, and was given %q; see `%s --help`", cmd.Name(), args[0], cmd.CommandPath())
	case strings.Contains(err.Error(), "arg(s)"):
		return fmt.Errorf("wrong number of arguments (%d); the usage is `%s`", len(args), cmd.UseLine())
	}
	return err
}

func writeUsage(cmd *cobra.Command) error {
	w := cmd.OutOrStderr()
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(w, "Usage:\n  %s COMMAND [flags]\n", cmd.CommandPath())
	} else {
		fmt.Fprintf(w, "Usage:\n  %s\n", cmd.UseLine())
	}
	if cmd.HasExample() {
		fmt.Fprintf(w, "\nExamples:\n%s\n", cmd.Example)
	}
	for _, section := range commandSections(cmd) {
		fmt.Fprintf(w, "\n%s:\n", section.title)
		for _, sub := range section.commands {
			fmt.Fprintf(w, "  %-12s%s\n", sub.Name(), sub.Short)
		}
	}
	for _, section := range flagSections(cmd) {
		fmt.Fprintf(w, "\n%s:\n%s", section.title, section.flags.FlagUsagesWrapped(helpColumns))
	}
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(w, "\nFor more, run `%s COMMAND --help`.\n", cmd.CommandPath())
	}
	return nil
}

type commandSection struct {
	title    string
	commands []*cobra.Command
}

// commandSections groups the commands below cmd. One that no group names comes last.
func commandSections(cmd *cobra.Command) []commandSection {
	rest := lists.Filter(cmd.Commands(), (*cobra.Command).IsAvailableCommand)
	var sections []commandSection
	for _, group := range commandGroups {
		section := commandSection{title: group.title}
		for _, name := range group.commands {
			if i := slices.IndexFunc(rest, func(sub *cobra.Command) bool { return sub.Name() == name }); i >= 0 {
				section.commands = append(section.commands, rest[i])
				rest = slices.Delete(rest, i, i+1)
			}
		}
		sections = append(sections, section)
	}
	sections = append(sections, commandSection{"Commands", rest})
	return slices.DeleteFunc(sections, func(section commandSection) bool { return len(section.commands) == 0 })
}

type flagSection struct {
	title string
	flags *pflag.FlagSet
}

// flagSections parts a command's own flags from those of its report.
func flagSections(cmd *cobra.Command) []flagSection {
	own, report := &pflag.FlagSet{}, &pflag.FlagSet{}
	add := func(flag *pflag.Flag) {
		switch {
		case flag.Name == "help":
		case flag.Annotations[reportFlag] != nil:
			report.AddFlag(flag)
		default:
			own.AddFlag(flag)
		}
	}
	cmd.LocalFlags().VisitAll(add)
	cmd.InheritedFlags().VisitAll(add)
	sections := []flagSection{{"Flags", own}, {"Report flags", report}}
	return lists.Filter(sections, func(s flagSection) bool { return s.flags.HasAvailableFlags() })
}
