package envcheck

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
)

// The rule about settings that do not get to the ranks.
var (
	NotForwarded = check.Define(check.Rule{
		Name:  "env.not-forwarded",
		Title: "a setting may not reach every rank",
		Checks: "Warns of variables that srun --export, mpiexec -genvlist or a container keeps from the ranks, of those that Open MPI " +
			"is not given with -x for a job on several hosts, and of an /etc/nccl.conf that the job's container cannot see. " +
			"Variables that a script never exports are a remark, and so are those that only control logging.",
		Why: "Ranks with different settings choose different NICs or algorithms, and hang. After #SBATCH --export=NONE, srun drops " +
			"even what the script itself exports.",
		Fix: "Export the variable and pass it on as the finding says, or put it in an /etc/nccl.conf that every rank sees.",
	})
	_ = Job.Add(jobCheck{Order: 30, Rules: check.Rules{NotForwarded}, Run: judge.notForwarded})
)

var mountConf = prose.Advice("Mount the file in the container: /etc/nccl.conf:/etc/nccl.conf:ro")

func (j judge) notForwarded() {
	if j.Job.IsVague() {
		j.Skip(NotForwarded, "the text shows no launcher and no NCCL or UCX setting, so it may not be the job's launch line")
	}
	type cause struct {
		reach  jobenv.Reach
		inFile bool
	}
	doubtful := lists.Filter(slices.Concat(j.List, j.Lost), func(s jobenv.Setting) bool {
		return s.Reach != jobenv.EveryRank && envnames.Known(s.Name) && (s.Reach != jobenv.NotPassed || !j.onOneNode())
	})
	for _, same := range lists.GroupBy(doubtful, func(s jobenv.Setting) cause { return cause{s.Reach, s.InFile()} }) {
		names := lists.Map(same, func(s jobenv.Setting) string { return s.Name })
		certain, why, advice := j.whyLost(same[0], names)
		severity, summary := probe.Info, prose.Count(len(names), "setting")+" may not reach every rank."
		if certain {
			summary = "The ranks lose " + prose.List(names) + "."
		}
		if certain && slices.ContainsFunc(names, changesTheJob) {
			severity = probe.Warn
		}
		j.report(NotForwarded.Finding(severity, summary, names...).WithEvidence(why).WithFix(advice), "reach", same[0].Reach)
	}
}

func changesTheJob(name string) bool {
	return !strings.Contains(name, "_DEBUG") && !strings.Contains(name, "_LOG_")
}

func (j judge) whyLost(setting jobenv.Setting, names []string) (certain bool, why, advice string) {
	switch {
	case setting.InFile():
		return true, "The job runs in a container, and cannot see the host's " + setting.Origin + ".", mountConf
	case setting.Reach == jobenv.NotPassed:
		return j.Job.Shape.Nodes > 1, "Outside Slurm, Open MPI gives the ranks on other nodes only what -x names.",
			prose.Advice("Add to the mpirun line: -x %s", strings.Join(names, " -x "))
	case setting.Reach == jobenv.OutsideContainer:
		return true, "A container starts with none of the caller's variables.",
			prose.Advice("Add to the container's options: -e %s", strings.Join(names, " -e "))
	case setting.Reach == jobenv.Filtered && j.Job.Style == jobenv.Hydra:
		return true, "mpiexec is told to pass on only what it names.", prose.Advice("Add -genvlist %s", strings.Join(names, ","))
	case setting.Reach == jobenv.Filtered:
		return true, "srun passes on only what --export names, and takes that from sbatch unless it has its own.",
			prose.Advice("Start the ranks with `srun --export=ALL`.")
	}
	return false, "A variable that is set but not exported stays in the shell.",
		prose.Advice("Before the launch: export %s", strings.Join(names, " "))
}
