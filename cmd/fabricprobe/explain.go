package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/cmd/fabricprobe/internal/render/terminal"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/rules"
)

const maxSuggestions = 4

func init() { commands = append(commands, newExplainCommand) }

func newExplainCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "explain [RULE|AREA]",
		Short: "Say what a rule checks, why it matters and how to fix it",
		Long: "Says what a rule checks, why that matters and how to fix it. An area, such as pcie, gives all\n" +
			"of its rules. With no argument it lists every rule.",
		Example:           "  fabricprobe explain\n  fabricprobe explain pair.unreachable",
		ValidArgsFunction: completeRule,
		Args:              cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			sections := document.RuleList(rules.All())
			if len(args) > 0 {
				chosen := lists.Filter(rules.All(), func(rule rules.Rule) bool { return rule.Name == args[0] || rule.Area() == args[0] })
				if len(chosen) == 0 {
					return unknownRule(args[0])
				}
				sections = document.RuleTexts(chosen)
			}
			_, err := fmt.Print(terminal.Sections(sections, wantsColour(os.Stdout)))
			return err
		},
	}
}

func completeRule(_ *cobra.Command, _ []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	for _, rule := range rules.All() {
		if strings.HasPrefix(rule.Name, typed) {
			names = append(names, cobra.CompletionWithDesc(rule.Name, rule.Title))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func unknownRule(name string) error {
	names := lists.Map(rules.All(), func(rule rules.Rule) string { return rule.Name })
	near := lists.Filter(names, func(known string) bool { return strings.Contains(known, strings.ToLower(name)) })
	if 0 < len(near) && len(near) <= maxSuggestions {
		return fmt.Errorf("there is no rule %q: did you mean %s?", name, strings.Join(near, " or "))
	}
	return fmt.Errorf("there is no rule %q: `fabricprobe explain` lists them", name)
}
