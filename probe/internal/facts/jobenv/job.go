// Package jobenv holds a job's NCCL and UCX settings, and works out what the two libraries would make of them on a node.
package jobenv

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts/envnames"
)

// The origins of settings that come from no file, and the file in which each node keeps its own.
const (
	FromLaunch      = "launch line"
	FromEnvironment = "environment"
	SystemConf      = "/etc/nccl.conf"
)

// Options says where a job's settings come from. The zero value stands for this process's environment.
type Options struct {
	// Launch is a launch line or job script, read as if typed into this environment.
	Launch string
	// PID is a running process, whose environment stands in for this one.
	PID int
	// NCCLVersion is such as "2.21.5". By default it is worked out for each node.
	NCCLVersion string
	// UCXVersion is such as "1.17". Without it, settings must work in old and in usual releases.
	UCXVersion string
	// Elsewhere says that the job runs on other machines, whose files may not be here.
	Elsewhere bool
}

// Job is what a job brings to every node.
type Job struct {
	Options Options
	// Vars win over every configuration file.
	Vars map[string]Setting
	// Lost are the launch line's own settings that its launcher keeps from every rank.
	Lost []Setting
	// Unread says of each file that may set variables why it could not be read.
	Unread   []string
	Style    Style
	Shape    Shape
	Mistakes []Mistake
	Notes    []string
}

// Shape is what a launch line says of its job, besides the settings. The zero value says nothing.
type Shape struct {
	// Started is set if a launcher or a container starts the job, and MPI if that is mpirun or its like.
	Started, MPI bool
	// Nodes and Ranks are 0 where the line does not say. Any count of nodes above 1 means several.
	Nodes, Ranks int
	// WithoutUCX is set if MPI is told to use something else.
	WithoutUCX bool
	// OwnEtc is set for a container that lacks the host's /etc/nccl.conf.
	Container, OwnEtc bool
	// ShmBytes is the size of a container's own /dev/shm.
	ShmBytes int64
	// Threads is OMP_NUM_THREADS. Cores is what each rank is bound to, and CoresAssumed says that this is Open MPI's default.
	Threads, Cores int
	CoresAssumed   bool
	Slurm          bool
}

// Setting is one variable.
type Setting struct {
	Name, Value string
	// Origin is FromLaunch, FromEnvironment, or a file's path.
	Origin string
	// Unknown is set when the value depends on a command, a condition or a variable that the launch line
	// does not set. Value then shows it roughly as written.
	Unknown bool
	Reach   Reach
}

// InFile reports whether the setting comes from a configuration file.
func (s Setting) InFile() bool {
	return s.Origin != "" && s.Origin != FromLaunch && s.Origin != FromEnvironment
}

// Reach says whether a variable gets to every rank, or why it may not.
type Reach int

// NotPassed is for a variable that Open MPI is not told to pass on. The rest are for those that no rank gets.
const (
	EveryRank Reach = iota
	NotExported
	NotPassed
	Filtered
	OutsideContainer
)

// Style is the way in which a launcher is told to pass on a variable.
type Style string

// The styles. Other launchers pass on the whole environment, or cannot be told from the launch line.
const (
	OpenMPI Style = "-x"
	Hydra   Style = "-genv"
	Docker  Style = "-e"
	// SlurmList is for an srun that passes on only what its --export names.
	SlurmList Style = "--export"
)

// Mistake is a setting written in a way that loses or changes it.
type Mistake struct {
	Kind MistakeKind
	// Name is empty if all of a file's settings are lost. Detail is the file's path, unless the kind says otherwise.
	Name, Detail string
}

// MistakeKind is what went wrong.
type MistakeKind int

// The kinds of mistake.
const (
	AfterProgram   MistakeKind = iota // Detail is the program.
	LosesToCaller                     // Detail is the option.
	ListCutShort                      // Detail is the first item lost.
	UnreadableConf                    // Detail is the error.
	BinaryConf
	NoLineFeeds
	ByteOrderMark
	NotAnAssignment
	CarriageReturn
)

// Sets reports whether the job itself, rather than a configuration file, sets a variable with the
// prefix. Where there is a launch line, only that counts.
func (j *Job) Sets(prefix string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(j.Vars)), func(s Setting) bool {
		return strings.HasPrefix(s.Name, prefix) && (j.Options.Launch == "" || s.Origin == FromLaunch)
	})
}

// ncclSigns finds NCCL's name, the launchers of PyTorch jobs, and the programs of nccl-tests.
var ncclSigns = regexp.MustCompile(`(?i)nccl|torchrun|deepspeed|(reduce|gather|scatter|alltoall|broadcast|sendrecv)_perf`)

// ShowsNCCL reports whether the job is known to use NCCL, whose settings may all be in files and scripts.
func (j *Job) ShowsNCCL() bool {
	lost := slices.ContainsFunc(j.Lost, func(s Setting) bool { return strings.HasPrefix(s.Name, envnames.NCCL) })
	return lost || j.Sets(envnames.NCCL) || ncclSigns.MatchString(j.Options.Launch)
}

// MayUseNCCL is false for a launch line that tunes only UCX, which is that of a plain MPI job.
func (j *Job) MayUseNCCL() bool {
	return j.ShowsNCCL() || j.Options.Launch == "" || !j.Sets(envnames.UCX)
}

// IsVague reports whether the launch line shows neither a launcher nor a setting, and so may be anything.
func (j *Job) IsVague() bool {
	return j.Options.Launch != "" && !j.Shape.Started && !j.Sets("") && len(j.Unread) == 0
}

// Outline returns what may stand for the launch line once its settings are known. The rest may hold secrets.
func (j *Job) Outline() string { return "... " + ncclSigns.FindString(j.Options.Launch) }
