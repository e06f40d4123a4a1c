package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/cmd/fabricprobe/internal/render/terminal"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe/rules"
	"fabricprobe/probe/why"
)

const maxSuggestions = 4

func init() { commands = append(commands, newExplainCommand) }

func newExplainCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "explain [RULE|AREA|STATUS|XID|LINE]",
		Short: "Say what a rule checks, why it matters and how to fix it",
		Long: "Says what a rule checks, why that matters and how to fix it. An area, such as pcie, gives all\n" +
			"of its rules. It also takes a completion status by number or name, a vendor code, an Xid, or one\n" +
			"line of a log. With no argument it lists every rule.",
		Example: "  fabricprobe explain\n  fabricprobe explain pair.unreachable\n  fabricprobe explain 12\n" +
			"  fabricprobe explain xid 79",
		ValidArgsFunction: completeRule,
		RunE: func(cmd *cobra.Command, args []string) error {
			sections := document.RuleList(rules.All())
			if len(args) > 0 {
				var err error
				if sections, err = explain(cmd.Context(), strings.Join(args, " ")); err != nil {
					return err
				}
			}
			_, err := fmt.Print(terminal.Sections(sections, wantsColour(os.Stdout)))
			return err
		},
	}
}

func explain(ctx context.Context, text string) (sections []document.Section, _ error) {
	names := []string{text}
	for _, meaning := range why.Look(ctx, text) {
		fix := lists.Map(meaning.Fix, safetext.Terminal)
		sections = append(sections, document.Explanation(safetext.Terminal(meaning.Title), safetext.Terminal(meaning.Text), fix)...)
		names = append(names, meaning.Rule)
	}
	chosen := lists.Filter(rules.All(), func(rule rules.Rule) bool { return slices.Contains(names, rule.Name) || rule.Area() == text })
	if len(chosen)+len(sections) == 0 {
		return nil, unknownRule(text)
	}
	return append(sections, document.RuleTexts(chosen)...), nil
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
