package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/probe/rules"
)

func init() { commands = append(commands, newExplainCommand) }

func newExplainCommand(*app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "explain [RULE|AREA]",
		Short:   "Say what a rule checks, why it matters and how to fix it",
		Example: "  fabricprobe explain\n  fabricprobe explain pair.unreachable",
		Args:    cobra.MaximumNArgs(1),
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
	for _, rule := range rules.All() {
		cmd.ValidArgs = append(cmd.ValidArgs, cobra.CompletionWithDesc(rule.Name, rule.Title))
	}
	return cmd
}

func unknownRule(name string) error {
	return fmt.Errorf("there is no rule %q: `fabricprobe explain` lists them", name)
}
