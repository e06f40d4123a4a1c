// Package running finds the jobs that run on a machine, and their ranks, from /proc.
package running

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/read/proc"
)

// Job is a job's part on this node. Each of its Ranks has who it is, and nothing that takes watching.
type Job struct {
	watched.Job
	// Members holds each rank's process.
	Members []*Process
	// Around holds the launchers and scripts above them, and the rest of their Slurm job.
	Around []*Process
}

// Find returns the jobs whose processes hold a GPU or an RDMA device, or else those that a launcher started.
// With a pid, it returns the jobs which that process is part of, or has started.
func Find(fsys fs.FS, pid int) (jobs []*Job, gaps []string, _ error) {
	all, hidden := list(fsys)
	members := lists.Filter(all, isMember)
	groups := lists.GroupBy(members, groupKey)
	if pid != 0 {
		target, found := lists.Find(all, func(p *Process) bool { return p.PID == pid })
		if _, err := proc.Of(fsys, pid).Environ(); !found || errors.Is(err, fs.ErrPermission) {
			return nil, nil, proc.Of(fsys, pid).Explain(cmp.Or(err, fs.ErrNotExist))
		}
		groups = groupsOf(target, groups)
	} else if holding := withMember(groups, (*Process).holds); len(holding) > 0 {
		groups = holding
	} else {
		groups = withMember(groups, func(p *Process) bool { return p.place.Size > 1 })
	}
	if hidden && len(groups) == 0 {
		gaps = []string{"other users' processes can be seen only by root"}
	}
	keys := map[string]int{}
	for _, group := range groups {
		job := newJob(group, all)
		if keys[job.Key]++; keys[job.Key] > 1 {
			job.Key += fmt.Sprint("-", group[0].PID)
		}
		jobs = append(jobs, job)
	}
	return jobs, gaps, nil
}

func withMember(groups [][]*Process, such func(*Process) bool) [][]*Process {
	return lists.Filter(groups, func(group []*Process) bool { return slices.ContainsFunc(group, such) })
}

func sameRank(a, b *Process) bool { return a.key == b.key && a.place.Rank == b.place.Rank }

var wrappers = pattern.New(`^((ba|da|z|k|c|tc)?sh|time|timeout|nsys|sudo|runuser)$`)

// throughWrappers returns the program that a shell or its like runs.
func throughWrappers(p *Process) *Process {
	for range 16 {
		children := lists.Filter(p.Children, func(child *Process) bool { return !p.own || !child.own })
		if !p.own && !wrappers.In(p.Name) || len(children) != 1 {
			break
		}
		p = children[0]
	}
	return p
}

// isMember picks one process for each rank: the first to hold a device, since workers inherit its files, or else its program.
func isMember(p *Process) bool {
	own := lists.Filter(p.Ancestors(), func(above *Process) bool { return sameRank(above, p) })
	switch {
	case p.holds():
		return !slices.ContainsFunc(own, (*Process).holds)
	case p.key == "" || p.own || proc.IsResident(p.Name):
		return false
	}
	top := slices.Concat([]*Process{p}, own)[len(own)]
	// A task of Slurm's may itself be a launcher.
	return throughWrappers(top) == p && !slices.ContainsFunc(top.Tree(),
		func(below *Process) bool { return below.holds() || below.key != "" && below.key != p.key })
}

var podID = pattern.New(`pod[0-9a-f_-]{32,36}`)

// sharedKey is the same for a job's members on every node, as far as anything shows that.
func sharedKey(p *Process) string {
	cgroup, _ := p.CPUCgroup()
	switch slurm, pod := p.Getenv(launcher.Slurm.Job), podID.First(cgroup)[0]; {
	case p.key != "":
		return p.key + " " + slurm
	case slurm != "" || pod != "":
		return cmp.Or(slurm, pod)
	}
	return fmt.Sprint(p.uid, " ", p.Name)
}

// groupKey adds to that what tells two such jobs apart on one node: their launchers.
func groupKey(p *Process) string {
	key, top := sharedKey(p), p
	if p.key != "" && launcher.StartID(p.place, p.Getenv) != "" || p.key == "" && key != fmt.Sprint(p.uid, " ", p.Name) {
		return key
	}
	for _, above := range p.Ancestors() {
		if p.key == "" && above.Program() != p.Program() {
			break
		}
		if top = above; p.key != "" && !sameRank(above, p) {
			break
		}
	}
	return fmt.Sprint(key, " ", top.PID)
}

func groupsOf(target *Process, groups [][]*Process) [][]*Process {
	below := target.Tree()
	startsSteps := slices.ContainsFunc(below, func(p *Process) bool { return p.Name == "srun" })
	for _, belongs := range []func(*Process) bool{
		func(p *Process) bool { return slices.Contains(below, p) },
		func(p *Process) bool {
			return slices.Contains(target.Ancestors(), p) && sameRank(p, target) && !wrappers.In(p.Name)
		},
		func(p *Process) bool {
			return startsSteps && p.Getenv(launcher.Slurm.Job) == cmp.Or(target.Getenv(launcher.Slurm.Job), "none")
		},
	} {
		if found := withMember(groups, belongs); len(found) > 0 {
			return found
		}
	}
	return [][]*Process{{throughWrappers(target)}}
}

func newJob(members, all []*Process) *Job {
	first := members[0]
	// The key may hold an address or a name from the job's environment.
	job := &Job{Members: members, Job: watched.Job{Key: fmt.Sprintf("%.8x", sha256.Sum256([]byte(sharedKey(first)))),
		Title: "the job of " + first.Name}}
	if cgroup, _ := first.CPUCgroup(); podID.In(cgroup) && first.Getenv("HOSTNAME") != "" {
		job.Title += " in pod " + first.Getenv("HOSTNAME")
	}
	if id, err := strconv.ParseUint(first.Getenv(launcher.Slurm.Job), 10, 64); err == nil {
		job.SlurmJob = fmt.Sprint(id)
		job.Title = fmt.Sprintf("Slurm job %d (%s)", id, first.Name)
	}
	// Workers that a program starts by itself all inherit one rank.
	ranked := first.key != "" && len(lists.GroupBy(members, func(p *Process) int { return p.place.Rank })) == len(members)
	for _, p := range members {
		rank := watched.Rank{Who: joblog.Who{PID: p.PID, Rank: joblog.NoRank}, Command: p.Name, HoldsNIC: p.HoldsNIC(),
			HoldsGPU: p.HoldsGPU()}
		if ranked {
			rank.Rank, job.Size = p.place.Rank, p.place.Size
			rank.LocalRank, job.LocalSize = launcher.LocalPlace(p.place, p.Getenv)
		}
		job.Ranks = append(job.Ranks, rank)
	}
	job.Around = lists.Filter(all, func(p *Process) bool {
		return p.uid == first.uid && (job.SlurmJob != "" && p.Getenv(launcher.Slurm.Job) == job.SlurmJob ||
			slices.Contains(first.Ancestors()[:min(launcherDepth(first), len(first.Ancestors()))], p))
	})
	return job
}

// launcherDepth counts a member's ancestors up to its launcher. Those above that write the output of other things too.
func launcherDepth(p *Process) int {
	if p.key == "" {
		return 0
	}
	depth := slices.IndexFunc(p.Ancestors(), func(above *Process) bool { return !sameRank(above, p) }) + 1
	if depth > 0 && launcher.OfDaemon(p.Ancestors()[depth-1].Name) != nil {
		depth++
	}
	return depth
}
