// Package share lets the copies of the audit that a launcher starts on one node share one tracer.
// The first to arrive leads: it traces every copy's job, and alone reports.
package share

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/measure/observe"
)

// firstSpecialStep starts the step IDs that Slurm gives to batch scripts and interactive shells.
const firstSpecialStep = 0xfffffff0

// Step is one launch's ranks on this node.
type Step struct {
	key string
	// Copies is how many ranks there are, or 0 if the launcher does not say.
	Copies int
}

// FromEnvironment returns the step that this process is a rank of, if it is one.
func FromEnvironment(getenv func(string) string) (Step, bool) {
	// These come first, since they may run inside a Slurm step.
	for _, names := range [][2]string{
		{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"}, {"PMI_RANK", "MPI_LOCALNRANKS"}, {"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
	} {
		if copies, err := strconv.Atoi(getenv(names[1])); err == nil && copies > 0 && getenv(names[0]) != "" {
			return Step{key: fmt.Sprint("launcher-", launcherPID()), Copies: copies}, true
		}
	}
	step, err := strconv.ParseUint(getenv("SLURM_STEP_ID"), 10, 32)
	if err != nil || step >= firstSpecialStep || getenv("SLURM_PROCID") == "" || getenv("SLURM_PTY_PORT") != "" {
		return Step{}, false
	}
	node, _ := strconv.Atoi(getenv("SLURM_NODEID"))
	return Step{
		// The node is named too, for clusters that run several slurmds on one machine.
		key:    fmt.Sprintf("slurm-%.20s.%d-%d", getenv("SLURM_JOB_ID"), step, node),
		Copies: tasksOnNode(getenv("SLURM_STEP_TASKS_PER_NODE"), node),
	}, true
}

// tasksOnNode reads Slurm's lists, in which "2(x3),1" means 2, 2, 2, 1.
func tasksOnNode(list string, node int) int {
	for item := range strings.SplitSeq(list, ",") {
		tasks, nodes := 0, 1
		_, _ = fmt.Sscanf(item, "%d(x%d)", &tasks, &nodes) // most items have no second number
		if node < nodes {
			return max(tasks, 0)
		}
		node -= nodes
	}
	return 0
}

// launcherPID looks through the shells of any wrapper scripts.
func launcherPID() int {
	pid := os.Getppid()
	for slices.Contains([]string{"sh", "dash", "bash", "zsh"}, observe.Program(pid)) {
		shell, ok := observe.Describe(affinity.Host, pid, pid)
		if !ok {
			break
		}
		pid = shell.Parent
	}
	return pid
}
