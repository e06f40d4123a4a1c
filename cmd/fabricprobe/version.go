package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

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
			_, err := fmt.Fprint(cmd.OutOrStdout(), versionLine())
			return err
		},
	}
}

func versionLine() string {
	return fmt.Sprintf("fabricprobe %s, %s, %s/%s\n", buildName(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func buildName() string {
	if name := cmp.Or(commit, recordedCommit()); name != "" {
		return version + " (" + name + ")"
	}
	return version
}

// recordedCommit is what a plain `go build` in a checkout leaves in the binary.
func recordedCommit() (name string) {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			name = fmt.Sprintf("%.12s%s", setting.Value, name)
		case setting.Key == "vcs.modified" && setting.Value == "true":
			name += "-dirty"
		}
	}
	return name
}
