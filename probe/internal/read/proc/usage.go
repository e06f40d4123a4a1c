package proc

import (
	"io/fs"
	"strconv"
	"strings"
	"time"

	"fabricprobe/affinity"
)

// tick is the unit of the times in /proc/PID/stat on every architecture.
const tick = 10 * time.Millisecond

// QueueTime sums CPUTime over the process's living threads.
func (p Process) QueueTime() (ran, waited time.Duration) {
	for _, tid := range p.Threads() {
		threadRan, threadWaited := p.Thread(tid).CPUTime()
		ran, waited = ran+threadRan, waited+threadWaited
	}
	return ran, waited
}

// NodeBytes returns how much of the process's anonymous memory is on each NUMA node. It leaves out files, which
// other processes may have read in, and what is interleaved on purpose. The kernel walks the process's page
// tables for it, which is slow for a large one, and it blocks while the process is stuck.
func (p Process) NodeBytes() map[int]int64 {
	text, _ := p.readMemory("numa_maps")
	bytes := map[int]int64{}
	for line := range strings.Lines(text) {
		_, pageKB, _ := strings.Cut(line, " kernelpagesize_kB=")
		pageSize, _ := strconv.ParseInt(strings.TrimSpace(pageKB), 10, 32)
		if !strings.Contains(line, " anon=") || strings.Contains(line, "interleave:") {
			continue
		}
		for word := range strings.FieldsSeq(line) {
			name, count, _ := strings.Cut(word, "=")
			if node, err := strconv.Atoi(strings.TrimPrefix(name, "N")); err == nil && name[0] == 'N' {
				pages, _ := strconv.ParseInt(count, 10, 40)
				bytes[node] += pages * pageSize << 10
			}
		}
	}
	return bytes
}

// CPUUse is the total CPU time of every process, at one moment.
type CPUUse map[int]time.Duration

// Runner is CPU time that a process spent on one CPU.
type Runner struct {
	affinity.Rival
	CPU int
}

// Runners returns who has run where since an earlier look, which may be nil, and this look. The kernel says only
// where each thread ran last, so a process's time is shared out among those of its threads that want to run now.
func Runners(fsys fs.FS, earlier CPUUse) (runners []Runner, now CPUUse) {
	now = CPUUse{}
	for _, pid := range PIDs(fsys) {
		process := Of(fsys, pid)
		stat, ok := process.Stat()
		if !ok {
			continue
		}
		now[pid] = stat.Ran
		ran := stat.Ran - earlier[pid]
		if earlier == nil || ran <= tick {
			continue
		}
		var cpus []int
		for _, tid := range process.Threads() {
			if thread, ok := process.Thread(tid).Stat(); ok && thread.Runnable {
				cpus = append(cpus, thread.CPU)
			}
		}
		if len(cpus) == 0 {
			cpus = []int{stat.CPU}
		}
		cgroup, _ := process.CPUCgroup()
		for _, cpu := range cpus {
			runners = append(runners, Runner{affinity.Rival{PID: pid, Name: stat.Name, Cgroup: cgroup, Ran: ran / time.Duration(len(cpus))},
				cpu})
		}
	}
	return runners, now
}
