// Package launcher is the one table of the programs that start ranks, and of the variables in which
// they tell a process where it stands in its job. Callers pass the environment in.
package launcher

import (
	"slices"

	"fabricprobe/internal/lists"
)

// Launcher is a family of launchers that share their variables. A column is empty where nothing is known.
type Launcher struct {
	Name string

	// These name its variables. The local ones count within a node. Node is the launcher's name for
	// this node, Head the host of rank 0, and Job tells this start apart from others.
	Rank, Size, LocalRank, LocalSize, Node, Head, Job string
	// MarksByLocalRank is set if a job script may export Rank for its own use, so that LocalRank is the surer sign.
	MarksByLocalRank bool

	// Commands are what a user runs in order to start ranks, and Daemons are the ranks' parents.
	Commands, Daemons []string
	// TraceOnly are further commands that count only in a binding trace, and LineOnly only in a launch line.
	TraceOnly, LineOnly []string
	// Syntax says how its commands take variables for the ranks.
	Syntax Syntax
}

// Syntax is a style of options.
type Syntax int

// The styles.
const (
	OtherSyntax Syntax = iota + 1
	MPISyntax
	SlurmSyntax
)

// The launchers that callers know more about than the table does.
var (
	OpenMPI = &Launcher{
		Name: "openmpi", Rank: "OMPI_COMM_WORLD_RANK", Size: "OMPI_COMM_WORLD_SIZE",
		LocalRank: "OMPI_COMM_WORLD_LOCAL_RANK", LocalSize: "OMPI_COMM_WORLD_LOCAL_SIZE",
		Commands: []string{"mpirun", "mpiexec", "mpirun.openmpi", "orterun", "prterun", "oshrun"}, Syntax: MPISyntax,
		Daemons: []string{"orted", "prted"}, TraceOnly: []string{"prun"},
	}
	MPICH = &Launcher{
		Name: "mpich", Rank: "PMI_RANK", Size: "PMI_SIZE", LocalRank: "MPI_LOCALRANKID", LocalSize: "MPI_LOCALNRANKS",
		Commands: []string{"mpirun", "mpiexec", "mpirun.mpich", "mpiexec.hydra"}, Syntax: MPISyntax,
		Daemons: []string{"hydra_pmi_proxy"},
	}
	Torchrun = &Launcher{
		Name: "torchrun", Rank: "RANK", Size: "WORLD_SIZE", LocalRank: "LOCAL_RANK", LocalSize: "LOCAL_WORLD_SIZE",
		Head: "MASTER_ADDR", Job: "TORCHELASTIC_RUN_ID", MarksByLocalRank: true,
		Commands: []string{"torchrun", "deepspeed"}, LineOnly: []string{"accelerate", "horovodrun"}, Syntax: OtherSyntax,
	}
	// Slurm's LocalSize is a list with an entry for each node.
	Slurm = &Launcher{
		Name: "slurm", Rank: "SLURM_PROCID", Size: "SLURM_STEP_NUM_TASKS",
		LocalRank: "SLURM_LOCALID", LocalSize: "SLURM_STEP_TASKS_PER_NODE", Node: "SLURMD_NODENAME", Job: "SLURM_JOB_ID",
		Commands: []string{"srun", "sbatch"}, Syntax: SlurmSyntax, Daemons: []string{"slurmstepd"}, TraceOnly: []string{"salloc"},
	}
)

// all has the innermost launchers first: the others pass Slurm's variables on unchanged.
var all = []*Launcher{
	OpenMPI,
	{Name: "pmix", Rank: "PMIX_RANK"},
	MPICH,
	{
		Name: "cray", Rank: "PALS_RANKID", LocalRank: "PALS_LOCAL_RANKID",
		Commands: []string{"aprun"}, Syntax: OtherSyntax, Daemons: []string{"palsd"},
	},
	{Name: "flux", Rank: "FLUX_TASK_RANK", TraceOnly: []string{"flux"}, Daemons: []string{"flux-shell"}},
	{Name: "jsm", Commands: []string{"jsrun"}, Syntax: OtherSyntax},
	Torchrun,
	Slurm,
}

// RankVariables yields the variables that number ranks, each with its launcher. Of several, the earliest counts.
func RankVariables(yield func(string, *Launcher) bool) {
	for _, l := range all {
		if l.Rank != "" && !yield(l.Rank, l) || l.MarksByLocalRank && !yield(l.LocalRank, l) {
			return
		}
	}
}

// IsCommand reports whether a traced program is one that users run in order to start ranks.
func IsCommand(program string) bool {
	return slices.ContainsFunc(all, func(l *Launcher) bool {
		return slices.Contains(l.Commands, program) || slices.Contains(l.TraceOnly, program)
	})
}

// OfDaemon returns the launcher whose daemon the program is, or nil.
func OfDaemon(program string) *Launcher {
	l, _ := lists.Find(all, func(l *Launcher) bool { return slices.Contains(l.Daemons, program) })
	return l
}

// SyntaxOf returns the style of a launch line's command, or 0 if it starts no ranks.
func SyntaxOf(command string) Syntax {
	for _, l := range all {
		if slices.Contains(l.Commands, command) || slices.Contains(l.LineOnly, command) {
			return l.Syntax
		}
	}
	return 0
}
