package jobwatch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/read/running"
)

const (
	// fileWait is how long a file of /proc or /sys may take. That of a stuck process or device may take for ever.
	fileWait = 500 * time.Millisecond
	// The first part of a window shows which threads are worth sampling.
	firstPart = 10
)

// watcher is the inside of the worker. It keeps the jobs that it last found.
type watcher struct {
	mutex sync.Mutex
	jobs  []*running.Job
}

// tracked is a rank while it is being watched.
type tracked struct {
	*watched.Rank
	member      *running.Process
	first, last reading
	profilers   map[int]*profiler
}

func (w *watcher) look(ctx context.Context, request LookRequest) (*watched.Node, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	files := guardfs.New(ctx, os.DirFS("/"), fileWait)
	jobs, gaps, err := running.Find(files, request.PID)
	node := &watched.Node{Gaps: gaps}
	if w.jobs = jobs; err != nil || len(jobs) == 0 {
		return node, err
	}
	var ranks []*tracked
	for _, job := range jobs {
		for i, member := range job.Members {
			ranks = append(ranks, &tracked{Rank: &job.Ranks[i], member: member, profilers: map[int]*profiler{}})
		}
	}
	each := func(do func(*tracked)) {
		var all sync.WaitGroup
		for _, r := range ranks {
			all.Go(func() { do(r) })
		}
		all.Wait()
	}

	_, cpuUse := proc.Runners(files, nil)
	before, start := readNetwork(files), time.Now()
	each(func(r *tracked) { r.first = read(r.member) })
	time.Sleep(request.Window / firstPart)
	var refused atomic.Pointer[error]
	each(func(r *tracked) {
		if err := r.startProfilers(request.Window); err != nil {
			refused.Store(&err)
		}
	})
	time.Sleep(max(time.Until(start.Add(request.Window)), request.Window/2))
	each((*tracked).finish)
	after := readNetwork(files)
	runners, _ := proc.Runners(files, cpuUse)

	node.For, node.Ports, node.Gaps = time.Since(start), after.portsSince(before), slices.Concat(node.Gaps, after.gaps)
	if err := refused.Load(); err != nil {
		node.Gaps = append(node.Gaps, fmt.Sprintf("the kernel's profiler, which tells computing from spinning, could not be used (%v)",
			*err))
	}
	for _, r := range ranks {
		after.addQPs(r.Rank, before, r.last.threads, node.Ports)
		after.addSockets(r.Rank, before, r.member.Files)
		if r.HoldsNIC && r.ListedQPs == 0 {
			node.Gaps = lists.AddNew(node.Gaps, "no connected QP is listed for some ranks, as with DevX, so the ports' counters stand in")
		}
	}
	for _, job := range jobs {
		if finished := finishJob(job, ranks, runners, after); len(finished.Ranks) > 0 {
			node.Jobs = append(node.Jobs, finished)
		}
	}
	return node, nil
}

func (r *tracked) startProfilers(window time.Duration) (refused error) {
	busy := read(r.member).busySince(r.first)
	for _, tid := range lists.AddNew([]int{r.PID}, busy[:min(len(busy), sampledThreads)]...) {
		if p, err := startProfiler(tid, window); err == nil {
			r.profilers[tid] = p
		} else if !errors.Is(err, unix.ESRCH) {
			refused = err
		}
	}
	return refused
}

func (r *tracked) finish() {
	r.last = read(r.member)
	busy := r.last.busySince(r.first)
	var addresses []uint64
	for tid, p := range r.profilers {
		if own := p.stop(); slices.Contains(busy, tid) {
			addresses = append(addresses, own...)
		}
	}
	if _, alive := r.last.threads[r.PID]; alive {
		compare(r.Rank, r.first, r.last)
	}
	if len(addresses) > 0 {
		sortSamples(&r.Profile, addresses, r.member.Code())
	}
}

// finishJob leaves out a rank that has ended meanwhile. If some have, the job is not standing still.
func finishJob(job *running.Job, ranks []*tracked, runners []proc.Runner, now network) watched.Job {
	own := map[int]bool{}
	for _, member := range slices.Concat(job.Members, job.Around) {
		for _, p := range member.Tree() {
			own[p.PID] = true
		}
	}
	finished := job.Job
	finished.Ranks, finished.NCCL, finished.RAS = nil, loadedNCCL(job.Members[0]), rasListener(job, now.sockets) != ""
	for _, r := range ranks {
		if _, alive := r.last.threads[r.PID]; !slices.Contains(job.Members, r.member) {
			continue
		} else if !alive {
			finished.Ended++
			continue
		}
		r.Rivals = rivals(r.PID, runners, own)
		finished.Ranks = append(finished.Ranks, *r.Rank)
	}
	return finished
}
