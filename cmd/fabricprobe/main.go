// Fabricprobe finds out why a multi-node GPU job hangs or runs slowly, and prints the fix.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"fabricprobe/internal/safetext"
)

// Exit statuses. A wrapped job's own non-zero status wins over them.
const (
	exitOK        = 0
	exitVerdict   = 1
	exitCannotRun = 2
)

// app is the state that one run of the program shares with its command.
type app struct {
	output  outputFlags
	timeout durationFlag
	// status is the exit status, unless the command returns an error.
	status int
}

// commands holds a constructor for each command. Each command's file adds its own.
var commands []func(*app) *cobra.Command

func main() {
	var a app
	if err := a.rootCommand().Execute(); err != nil {
		printError(err)
		os.Exit(exitCannotRun)
	}
	os.Exit(a.status)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "fabricprobe",
		Short: "Find out why a multi-node GPU job hangs or runs slowly",
		Long: "fabricprobe names the faulty part, shows the evidence and prints the fix. It changes nothing.\n" +
			"Start with `fabricprobe why LOG`, which says what to run next.\n\n" +
			"Exit status: 0, or 1 if the verdict is fail (see --fail-on), or 2 if the command could not run.",
		Example: `  fabricprobe why slurm-4242.out        # why did this job die?
  sudo fabricprobe node                 # is this node fit for a GPU job?
  fabricprobe pair --ssh n2             # does every rail to n2 work, at full speed?
  sudo fabricprobe bind -- mpiexec ...  # do the ranks stay on their CPUs?`,
		Version:       buildName(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().Var(&a.timeout, "timeout", "end the command after this long, such as 30 or 2m, and report what it has")
	for _, newCommand := range commands {
		root.AddCommand(newCommand(a))
	}
	root.SetVersionTemplate(versionLine())
	addHelp(root)
	return root
}

// printError keeps every error to one line, cobra's suggestions included.
func printError(err error) {
	fmt.Fprintln(os.Stderr, "fabricprobe:", safetext.Terminal(strings.Join(strings.Fields(err.Error()), " ")))
}
