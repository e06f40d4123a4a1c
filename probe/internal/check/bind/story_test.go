package bindcheck

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts/history"
)

func TestMain(m *testing.M) { checktest.Main(m, "bind") }

const (
	allCPUs = "0-255"
	ms      = time.Millisecond
)

func set(list string) affinity.Set {
	parsed, err := affinity.ParseList(list)
	if err != nil {
		panic(err)
	}
	return parsed
}

// bigNode has two sockets of 64 cores, each socket two NUMA nodes. CPUs n and n+128 share a core.
func bigNode() affinity.Topology {
	t := affinity.Topology{Online: set(allCPUs)}
	for core := range 128 {
		t.Cores = append(t.Cores, affinity.Of(core, core+128))
	}
	span := func(first, n int) affinity.Set { return t.WholeCores(set(fmt.Sprintf("%d-%d", first, first+n-1))) }
	for id := range 4 {
		t.Nodes = append(t.Nodes, affinity.Node{ID: id, CPUs: span(32*id, 32)})
	}
	t.Packages = []affinity.Package{{ID: 0, CPUs: span(0, 64)}, {ID: 1, CPUs: span(64, 64)}}
	return t
}

// story writes a simulated trace: the events that the kernel would give for what a test tells it.
type story struct {
	header history.Header
	events []affinity.Event
	now    time.Duration
	lastID int
	// cutShort leaves out the end of the trace.
	cutShort bool
	// host is the audit's own process, or in a watch a shell that was there before it.
	host *thread
}

type thread struct {
	*story
	affinity.Task
	parent       int
	mask, cpuset affinity.Set
	born         time.Duration
	ranks        map[string]int
}

func newStory(mode history.Mode) *story {
	s := &story{header: history.Header{Mode: mode, Host: "n1", Start: time.Hour, Topology: bigNode()}, now: time.Hour, lastID: 100}
	s.host = &thread{story: s, Task: affinity.Task{PID: 100, TID: 100, Name: "fabricprobe"}, mask: set(allCPUs), cpuset: set(allCPUs)}
	if mode == history.Watch {
		s.host.emit(affinity.Event{Kind: affinity.Found, Began: s.now})
	} else {
		s.host.emit(affinity.Event{Kind: affinity.Host})
	}
	return s
}

func (s *story) add(e affinity.Event) {
	s.now += 10 * time.Microsecond
	e.Time = s.now
	s.events = append(s.events, e)
}

func (s *story) wait(d time.Duration) { s.now += d }

func (t *thread) emit(e affinity.Event) *thread {
	e.Task, e.Parent, e.Mask = t.Task, t.parent, t.mask
	t.add(e)
	return t
}

func (t *thread) clone(newProcess bool) *thread {
	t.lastID++
	child := *t
	child.TID, child.born = t.lastID, t.now
	if newProcess {
		child.PID, child.parent = child.TID, t.PID
	}
	return child.emit(affinity.Event{Kind: affinity.Fork, By: t.Task})
}

func (t *thread) fork() *thread      { return t.clone(true) }
func (t *thread) newThread() *thread { return t.clone(false) }

func (t *thread) exec(name string) *thread {
	t.Name = name
	return t.emit(affinity.Event{Kind: affinity.Exec, Program: name, Ranks: t.ranks})
}

func (t *thread) with(variable string, number int) *thread {
	t.ranks = map[string]int{variable: number}
	return t
}

// callOn has t's library ask for a mask for target.
func (t *thread) callOn(target *thread, library, list string) *thread {
	e := affinity.Event{Kind: affinity.Call, Began: t.now + 1, By: t.Task, Before: target.mask, Asked: set(list), Library: library}
	if granted := e.Asked.Intersect(target.cpuset); granted.IsZero() {
		e.Errno = int(unix.EINVAL)
	} else {
		target.mask = granted
	}
	return target.emit(e)
}

func (t *thread) call(library, list string) *thread { return t.callOn(t, library, list) }

func (t *thread) sweep() *thread {
	before := t.mask
	for cpu := range 256 {
		t.call("libhwloc.so.15", fmt.Sprint(cpu))
	}
	return t.call("libhwloc.so.15", before.String())
}

// drift changes the mask with no event.
func (t *thread) drift(list string) *thread {
	t.mask = set(list)
	return t
}

func (t *thread) sample() *thread {
	return t.emit(affinity.Event{Kind: affinity.Sample, Began: t.now + 1})
}

func (t *thread) open(name, near string) *thread {
	return t.emit(affinity.Event{Kind: affinity.Open, Device: &affinity.Device{Name: name, Near: set(near)}})
}

func (t *thread) exit() { t.emit(affinity.Event{Kind: affinity.Exit, Ran: ms}) }

// exitBusy ends a thread that wanted a CPU all its life, and had one half the time.
func (t *thread) exitBusy() {
	t.emit(affinity.Event{Kind: affinity.Exit, Ran: (t.now - t.born) / 2, Waited: (t.now - t.born) / 2})
}

func (s *story) launcher() *thread { return s.host.fork().exec("hydra_pmi_proxy") }

// launch starts a rank for each list. An empty list makes no call.
func (t *thread) launch(lists ...string) []*thread {
	var ranks []*thread
	for number, list := range lists {
		rank := t.fork()
		if list != "" {
			rank.call("libhwloc.so.15", list)
		}
		ranks = append(ranks, rank.with("PMI_RANK", number).exec("app"))
	}
	t.wait(10 * ms)
	return ranks
}

func (s *story) launch(lists ...string) []*thread { return s.launcher().launch(lists...) }

// outcome is what the checks say of a story's jobs, and of its whole trace.
type outcome struct {
	*check.Result
	Ranks []probe.Rank
}

func (s *story) judge() outcome {
	all := outcome{Result: &check.Result{}}
	h := history.New(s.header, func(h *history.History, job *history.Job) {
		result, view := Job.Judge(check.Selection{}, &check.Facts{Trace: h, TracedJob: job})
		all.Result, all.Ranks = all.Append(result), append(all.Ranks, view.Ranks()...)
	})
	for i := range s.events {
		h.Apply(&s.events[i])
	}
	if !s.cutShort {
		h.Apply(&affinity.Event{Kind: affinity.End, Time: s.now + time.Second})
	}
	h.Finish()
	all.Append(check.Run(&check.Facts{Trace: h}, Gaps))
	return all
}

// want judges the story. It takes checktest.Want's entries with "; " between them, and without the rules' prefix.
func (s *story) want(t *testing.T, entries string) outcome {
	t.Helper()
	var want []string
	for entry := range strings.SplitSeq(entries, "; ") {
		if entry != "" {
			want = append(want, strings.Replace(entry, " ", " bind.", 1))
		}
	}
	got := s.judge()
	checktest.Want(t, got.Result, want...)
	return got
}

const (
	callsUnseen = "unchecked call-failed; unchecked narrowed; unchecked overridden; unchecked outside-change"
	ranksUnseen = "unchecked overridden; unchecked unbound; unchecked overlap"
)

type storyCase struct {
	name, want string
	tell       func(*story)
}

func checkStories(t *testing.T, mode history.Mode, cases []storyCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newStory(mode)
			c.tell(s)
			s.want(t, c.want)
		})
	}
}

// improvise takes three bytes for each event: what happens, to which thread, and a detail.
func (s *story) improvise(script []byte) {
	threads := []*thread{s.host}
	for ; len(script) >= 3; script = script[3:] {
		t, detail := threads[int(script[1])%len(threads)], int(script[2])
		other, list := threads[detail%len(threads)], []string{"0", "1", "0-1", "128", allCPUs, "999", ""}[detail%7]
		kinds := []affinity.EventKind{
			affinity.Found, affinity.Host, affinity.Move, affinity.Online, affinity.Lost, affinity.Fork, affinity.Exec,
		}
		actions := []func(){
			func() { threads = append(threads, t.fork()) },
			func() { threads = append(threads, t.newThread()) },
			func() { t.exec([]string{"app", "bash", "taskset", "mpiexec", "slurmstepd"}[detail%5]) },
			func() { t.with([]string{"RANK", "SLURM_PROCID"}[detail%2], detail%3) },
			func() { other.callOn(t, []string{"app", "libfoo.so", "libhwloc.so"}[detail%3], list) },
			func() { t.drift(list).sample() },
			func() { t.open("nvidia0", list) },
			func() {
				t.emit(affinity.Event{Kind: kinds[detail%len(kinds)], By: other.Task, FormerTID: other.TID, Ranks: t.ranks})
			},
			func() { s.wait(time.Duration(detail) * 10 * ms) },
			t.exit, t.exitBusy,
		}
		actions[int(script[0])%len(actions)]()
	}
}
