package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fabricprobe/cmd/fabricprobe/internal/render"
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
			chosen := rules.All()
			if len(args) == 0 {
				return render.RuleList(os.Stdout, chosen, wantsColour(os.Stdout))
			}
			chosen = slices.DeleteFunc(chosen, func(rule rules.Rule) bool { return rule.Name != args[0] && rule.Area() != args[0] })
			if len(chosen) == 0 {
				return unknownRule(args[0])
			}
			return render.RuleTexts(os.Stdout, chosen, wantsColour(os.Stdout))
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
	var near []string
	for _, rule := range rules.All() {
		if strings.Contains(rule.Name, strings.ToLower(name)) {
			near = append(near, rule.Name)
		}
	}
	if 0 < len(near) && len(near) <= maxSuggestions {
		return fmt.Errorf("there is no rule %q: did you mean %s?", name, strings.Join(near, " or "))
	}
	return fmt.Errorf("there is no rule %q: `fabricprobe explain` lists them", name)
}
