package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// durationFlag is a positive time. A bare number is seconds, as in perftest.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "time" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	value, err := time.ParseDuration(text)
	if err != nil || value <= 0 {
		return errors.New("want a time above zero, such as 2 or 500ms")
	}
	*d = durationFlag(value)
	return nil
}

// choiceFlag is one word of a fixed list.
type choiceFlag struct {
	value   *string
	choices []string
}

// addChoiceFlag adds a flag whose default is the first choice.
func addChoiceFlag(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	*value = choices[0]
	cmd.Flags().Var(choiceFlag{value, choices}, name, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

func (c choiceFlag) Type() string   { return strings.Join(c.choices, "|") }
func (c choiceFlag) String() string { return *c.value }

func (c choiceFlag) Set(text string) error {
	if !slices.Contains(c.choices, text) {
		return fmt.Errorf("want one of %s", strings.Join(c.choices, ", "))
	}
	*c.value = text
	return nil
}
