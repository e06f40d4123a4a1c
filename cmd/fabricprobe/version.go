package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
)

// The Makefile sets these.
var (
	version = "devel"
	commit  = ""
)

func init() { commands = append(commands, newVersionCommand) }

func newVersionCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version and commit of this build",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "fabricprobe %s, %s, %s/%s\n", buildName(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

func buildName() string {
	if commit == "" {
		return version
	}
	return version + " (" + commit + ")"
}
