package bindcheck

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts/history"
)

func TestTheLostBindingReport(t *testing.T) {
	s := newStory(history.Command)
	rank := s.launch("0-15", "16-31")[0].sweep()
	rank.newThread().exit()
	s.now = s.header.Start + 410*ms
	rank.call("libhsa-runtime64.so.1", allCPUs).sweep()

	report := s.want(t, "fail overridden rank 0")
	finding, timeline := report.Findings[0], report.Ranks[0].Timeline
	last := timeline[len(timeline)-1]
	got := fmt.Sprintf("%.2f s: %s", last.Seconds, last.Text)
	if got != "0.41 s: libhsa-runtime64.so.1 set the main thread from 0-15 to 0-255" {
		t.Error(got)
	}
	if !strings.Contains(finding.Evidence[1], "already ended") || finding.Fix[1] != "export HSA_OVERRIDE_CPU_AFFINITY_DEBUG=0" {
		t.Errorf("%+v", finding)
	}
	if r := report.Ranks; r[0].Intended != "0-15" || r[0].Settled != allCPUs || r[1].Settled != "16-31" || r[1].Timeline != nil {
		t.Errorf("%+v", r)
	}
}

// A sweep passes through the mask that a rank on one CPU began with, and must not take the blame.
func TestASweepAfterAnEscapeHidesNothing(t *testing.T) {
	for _, escape := range []string{allCPUs, "3", "200"} {
		s := newStory(history.Command)
		s.launch("100")[0].sweep().call("libfoo.so", escape).sweep().sweep().exit()
		if report := s.want(t, "fail overridden rank 0"); report.Findings[0].Summary != "libfoo.so undid the binding of rank 0." {
			t.Errorf("to %s: %+v", escape, report.Findings)
		}
	}
}

func TestCalls(t *testing.T) {
	confined := func(s *story) *story {
		s.host.mask, s.host.cpuset = set("4-11"), set("4-11")
		return s
	}
	checkStories(t, history.Command, []storyCase{
		{"errors inside a sweep", "", func(s *story) { confined(s).launch("4", "5")[0].sweep() }},
		{"a sweep does not mend the launcher's failure", "fail call-failed rank 1", func(s *story) {
			confined(s).launch("4", "20")[1].sweep()
		}},
		{"nor does OpenMP", "fail call-failed rank 0", func(s *story) { confined(s).launch("20")[0].call("libgomp.so.1", "4") }},
		{"but a wrapper does", "", func(s *story) { confined(s).launch("20")[0].exec("taskset").call("taskset", "5").exec("app") }},
		{"a sweep does not mend the program's failure", "fail call-failed rank 0", func(s *story) {
			confined(s).launch("4")[0].call("app", "99").sweep()
		}},
		{"a retry does", "", func(s *story) { confined(s).launch("4-5")[0].call("app", "99").call("app", "4") }},
		{"PSM tries CPU 0", "", func(s *story) { confined(s).launch("4")[0].call("libpsm2.so.2", "0") }},
		{"the launcher tries CPU 0", "fail call-failed rank 0", func(s *story) { confined(s).launch("0") }},
		{"a probe with no mask", "", func(s *story) {
			rank := s.launch("4")[0]
			rank.emit(affinity.Event{Kind: affinity.Call, Began: s.now, By: rank.Task, Before: rank.mask, Errno: int(unix.EFAULT)})
		}},
		{"narrowed, then swept", "warn narrowed rank 1", func(s *story) { confined(s).launch("4-7", "8-15")[1].sweep() }},
		{"narrowed to what it had", "warn narrowed rank 0", func(s *story) { confined(s).launch("0-15") }},
		{"numactl asks for a whole NUMA node", "info narrowed rank 0; info unbound rank 0", func(s *story) {
			confined(s).launch("4-11")[0].exec("numactl").call("libnuma.so.1", "0-31,128-159").exec("app")
		}},
		{"a launcher does", "warn narrowed rank 0", func(s *story) { confined(s).launch("0-31,128-159") }},
		{"the end of a sweep is lost", callsUnseen, func(s *story) {
			confined(s).launch("4")[0].call("libhwloc.so.15", "11").call("libhwloc.so.15", "12").drift("4").exit()
			s.add(affinity.Event{Kind: affinity.Lost, Count: 1})
		}},
		{"a program runs taskset on itself through a shell", "", func(s *story) {
			app := s.host.fork().exec("python3")
			app.fork().exec("sh").fork().exec("taskset").callOn(app, "taskset", "0-3")
		}},
		{"asking for every CPU", "info unbound rank 0", func(s *story) { confined(s).launch("0-1023") }},
		{"a short excursion", "", func(s *story) {
			rank := s.launch("8")[0].call("libpsm2.so.2", "0")
			s.wait(300 * ms)
			rank.call("libpsm2.so.2", "8")
		}},
		{"a long excursion", "info overridden rank 0", func(s *story) {
			rank := s.launch("8")[0].call("libfoo.so", "0")
			s.wait(2 * time.Second)
			rank.call("libfoo.so", "8")
		}},
		{"NCCL narrows and restores an unbound process", "", func(s *story) {
			app := s.host.fork().exec("app").call("libnccl.so.2", "0-31")
			app.newThread()
			app.call("libnccl.so.2", allCPUs)
		}},
		{"killed in mid-sweep", "", func(s *story) {
			s.launch("8")[0].call("libhwloc.so.15", "0").call("libhwloc.so.15", "1").emit(affinity.Event{Kind: affinity.Exit, Signal: 9})
		}},
		{"an excursion open at exit", "fail overridden rank 0", func(s *story) { s.launch("8")[0].call("libfoo.so", "0").exit() }},
		{"an idle helper escapes", "info overridden rank 0", func(s *story) {
			rank := s.launch("0-15")[0]
			rank.callOn(rank.newThread(), "libucs.so.0", allCPUs)
		}},
		{"a busy thread escapes", "fail overridden rank 0", func(s *story) {
			rank := s.launch("0-15")[0]
			worker := rank.callOn(rank.newThread(), "libfoo.so", "16")
			s.wait(time.Second)
			worker.exitBusy()
		}},
		{"a busy thread inherits an excursion", "fail overridden rank 0", func(s *story) {
			rank := s.launch("0-15")[0].call("libfoo.so", "99")
			worker := rank.newThread()
			rank.call("libfoo.so", "0-15")
			s.wait(time.Second)
			worker.exitBusy()
		}},
		{"OpenMP workers leave the main thread's place", "", func(s *story) {
			rank := s.launch("0-3")[0].call("libgomp.so.1", "0")
			worker := rank.callOn(rank.newThread(), "libgomp.so.1", "3")
			s.wait(time.Second)
			worker.exitBusy()
			rank.exitBusy()
		}},
		{"a worker resets its parent's pin", "", func(s *story) {
			s.host.fork().exec("python3").call("libgomp.so.1", "0").fork().call("python3", allCPUs)
		}},
		{"exec by another thread", "fail overridden rank 0", func(s *story) {
			rank := s.launch("0-15")[0]
			other := rank.newThread().call("libfoo.so", allCPUs)
			rank.exit()
			other.TID = rank.TID
			other.exec("next").exit()
		}},
	})
}

func TestPlacement(t *testing.T) {
	const node0, node2 = "0-31,128-159", "64-95,192-223"
	pile := func(s *story, parent *thread, n int) {
		var workers []*thread
		for range n {
			workers = append(workers, parent.newThread())
		}
		s.wait(time.Second)
		for _, worker := range workers {
			worker.exitBusy()
		}
	}
	checkStories(t, history.Command, []storyCase{
		{"partly bound", "warn unbound rank 1", func(s *story) { s.launch("0-15", "") }},
		{"unbound launches on different CPUs", "info unbound rank 0; info unbound rank 0", func(s *story) {
			s.host.drift("0-3")
			s.launch("")
			s.host.drift("4-7")
			s.launch("")
		}},
		{"partial overlap", "warn overlap rank 0,rank 1", func(s *story) { s.launch("0-16", "16-31", "32") }},
		{"one rank is given everything", "warn overlap rank 0,rank 1", func(s *story) { s.launch(allCPUs, "1") }},
		{"ranks share a NUMA node", "info overlap rank 0,rank 1", func(s *story) { s.launch(node0, node0, node2) }},
		{"or one thread of each of its cores", "info overlap rank 0,rank 1", func(s *story) { s.launch("0-31", "0-31", "64-95") }},
		{"or half of its cores", "warn overlap rank 0,rank 1", func(s *story) { s.launch("0-15", "0-15", "64-95") }},
		{"launches one after another", "", func(s *story) { s.launch("0")[0].exit(); s.launch("0") }},
		{"launches side by side", "warn overlap rank 0", func(s *story) { s.launch("0"); s.launch("0") }},
		{"SMT siblings", "warn shared-core rank 0,rank 1", func(s *story) { s.launch("0-15", "128-143") }},
		{"SMT siblings on a full node", "info shared-core rank 0,rank 1", func(s *story) { s.launch("0-127", "128-255") }},
		{"as many threads as CPUs", "", func(s *story) { pile(s, s.launch("0-15")[0], 17) }},
		{"twice as many", "warn oversubscribed rank 0", func(s *story) { pile(s, s.launch("0-15")[0], 32) }},
		{"one after another on one CPU", "", func(s *story) {
			rank := s.launch("0")[0]
			for range 4 {
				pile(s, rank, 1)
			}
		}},
		{"an unbound job on a crowded node", "", func(s *story) { pile(s, s.host.fork().exec("app"), 600) }},
		{"an unbound job in a crowded cpuset", "info oversubscribed process 101", func(s *story) {
			pile(s, s.host.drift("0-3").fork().exec("app"), 16)
		}},
		{"one of its GPUs is near", "", func(s *story) { s.launch("0")[0].open("nvidia0", node0).open("nvidia4", node2) }},
		{"swapped GPUs", "warn far-device rank 0,rank 1", func(s *story) {
			ranks := s.launch(node0, node2)
			ranks[0].open("nvidia4", node2)
			ranks[1].open("nvidia0", node0)
		}},
		{"the only NIC's CPUs are taken", "info far-device rank 1", func(s *story) {
			for _, rank := range s.launch(node0, node2) {
				rank.open("mlx5_0", node0)
			}
		}},
		{"a device on the same socket", "info far-device rank 0", func(s *story) { s.launch("40")[0].open("mlx5_0", node0) }},
		{"a device of unknown place", "", func(s *story) { s.launch("0")[0].open("mlx5_0", "") }},
		{"expected lists repeat", "fail unexpected rank 2", func(s *story) {
			s.header.Expect = []affinity.Set{set("0"), set("1")}
			s.launch("0", "1", "2")
		}},
		{"ranks bind themselves as expected", "", func(s *story) {
			s.header.Expect = []affinity.Set{set("0"), set("1")}
			for number, rank := range s.launch("", "") {
				rank.call("app", fmt.Sprint(number))
			}
		}},
	})
}

func TestChangesWithNoCall(t *testing.T) {
	offline := func(s *story) { s.add(affinity.Event{Kind: affinity.Online, Mask: set("0-7,9-255")}) }
	checkStories(t, history.Command, []storyCase{
		{"seen at exit", "warn outside-change rank 0", func(s *story) { s.launch("0-15")[0].drift("0-3").exit() }},
		{"seen at the next call", "warn outside-change rank 0", func(s *story) { s.launch("0-15")[0].drift("32-47").sweep() }},
		{"undone again", "warn outside-change rank 0", func(s *story) { s.launch("0-15")[0].drift("0-3").sample().drift("0-15").exit() }},
		{"hotplug", "warn outside-change rank 0", func(s *story) { rank := s.launch("8-9")[0]; offline(s); rank.exit() }},
		{"hotplug under an unbound job", "info outside-change rank 0", func(s *story) { rank := s.launch("")[0]; offline(s); rank.exit() }},
		{"a sample lands inside a call", "", func(s *story) {
			rank := s.launch("0-15")[0]
			began := s.now
			rank.drift("3").sample()
			rank.emit(affinity.Event{Kind: affinity.Call, Began: began, By: rank.Task, Before: set("0-15"), Asked: set("3")}).exit()
		}},
		{"a sample is older than a call", "", func(s *story) {
			rank := s.launch("0-15")[0]
			began := s.now
			rank.call("app", "3")
			s.add(affinity.Event{Kind: affinity.Sample, Began: began, Task: rank.Task, Mask: set("0-15")})
		}},
		{"a thread ends inside its creator's call", "", func(s *story) {
			rank := s.launch("0-15")[0]
			worker, began := rank.newThread(), s.now
			worker.drift("3").exit()
			s.add(affinity.Event{Kind: affinity.Call, Began: began, Task: worker.Task, By: rank.Task, Before: set("0-15"), Asked: set("3")})
		}},
		{"a job enters its cgroup", "", func(s *story) {
			shell := s.host.fork().exec("sh")
			shell.drift("0-3").emit(affinity.Event{Kind: affinity.Move, By: shell.Task, Cgroup: "/job"}).exec("app").exit()
		}},
		{"lost events", callsUnseen, func(s *story) {
			rank := s.launch("0-15")[0]
			s.add(affinity.Event{Kind: affinity.Lost, Count: 3})
			rank.drift("3").exit()
		}},
		{"a wrapper's call is lost", callsUnseen, func(s *story) {
			s.launch("0-15", "")[1].exec("taskset").drift("16-31").exec("app")
			s.add(affinity.Event{Kind: affinity.Lost, Count: 1})
		}},
		{"the tracer dies", callsUnseen, func(s *story) {
			rank := s.launch("0-15")[0]
			s.add(affinity.Event{Kind: affinity.Blind})
			rank.drift("3").sample()
		}},
		{"an escape seen by polling", "fail overridden rank 0; " + callsUnseen, func(s *story) {
			s.header.NoCalls = "BPF could not load"
			s.launch("0-15")[0].drift(allCPUs).sample()
		}},
	})
}

func TestNestedLaunchers(t *testing.T) {
	for name, parent := range map[string]string{"torchrun under srun": "torchrun", "a shell loop under srun": "bash"} {
		s := newStory(history.Command)
		outer := s.host.fork().exec("slurmstepd").fork().call("slurmstepd", "0-63").with("SLURM_PROCID", 0).exec(parent)
		outer.fork().with("RANK", 0).exec("python3")
		outer.fork().with("RANK", 1).exec("python3")
		if report := s.want(t, "info unbound rank 0,rank 1"); report.Ranks[0].Name != "python3" {
			t.Errorf("%s: %+v", name, report.Ranks)
		}
	}
}

// Slurm gives a task one thread of a core, and the rest of a shared node to other jobs.
func TestOtherJobsCoresAreNotUnused(t *testing.T) {
	for cpuset, severity := range map[string]string{"0,128": "info", "0-1,128-129": "warn"} {
		want := severity + " shared-core rank 0,rank 1"
		copies, watch := newStory(history.Copies), newStory(history.Watch)
		copies.header.Cpuset = set(cpuset)
		stepd := watch.host.fork().exec("slurmstepd")
		for number, list := range []string{"0", "128"} {
			copies.host.drift(list).fork().with("SLURM_PROCID", number).exec("app")
			stepd.fork().drift(cpuset).emit(affinity.Event{Kind: affinity.Move, By: stepd.Task, Cgroup: "/job"}).
				call("task_affinity.so", list).with("SLURM_PROCID", number).exec("app")
		}
		for _, s := range []*story{copies, watch} {
			t.Run(fmt.Sprint(s.header.Mode, " in cpuset ", cpuset), func(t *testing.T) { s.want(t, want) })
		}
	}
}

func TestAJobThatADaemonRunsIsNotSeen(t *testing.T) {
	checkStories(t, history.Command, []storyCase{
		{"docker run", ranksUnseen, func(s *story) { s.host.fork().exec("docker").exit() }},
		{"from a script", ranksUnseen, func(s *story) {
			ssh := s.host.fork().exec("bash").fork().exec("ssh")
			s.wait(time.Second)
			ssh.exit()
		}},
		{"a program that also runs ssh", "", func(s *story) { s.host.fork().exec("python3").fork().exec("ssh").exit() }},
	})
}

func TestWhatATraceMissedIsUnchecked(t *testing.T) {
	checkStories(t, history.Command, []storyCase{
		{"no process", ranksUnseen, func(*story) {}},
		{"a launcher with no rank", ranksUnseen, func(s *story) { s.host.fork().exec("srun").exit() }},
		{"a copy did not join", ranksUnseen, func(s *story) { s.header.Copies = 2; s.launch("0") }},
		{"no cores", "unchecked shared-core", func(s *story) { s.header.Topology.Cores = nil; s.launch("0", "1") }},
		{"no end", callsUnseen, func(s *story) { s.cutShort = true; s.launch("0") }},
	})
}

func TestFindingsMergeByCauseAndGoByRank(t *testing.T) {
	s := newStory(history.Command)
	ranks := s.launch("0", "1", "2", "3", "4", "5", "6", "7", "8", "9")
	for _, rank := range ranks[:8] {
		rank.call("libfoo.so", fmt.Sprint(rank.TID-80))
	}
	ranks[8].call("app", "999")
	ranks[9].call("libbar.so", "99")
	got := s.want(t, "fail overridden *; fail call-failed rank 8; fail overridden rank 9")
	checktest.Says(t, got.Result, "libfoo.so undid the binding of 8 ranks.", "3 more like these.")
}

func TestWatchJudgesEachJobApart(t *testing.T) {
	checkStories(t, history.Watch, []storyCase{
		{"two jobs, one faulty", "warn overlap rank 0,rank 1", func(s *story) {
			for _, lists := range [][]string{{"0", "1"}, {"5", "5"}} {
				launcher := s.launcher()
				for _, rank := range launcher.launch(lists...) {
					rank.exit()
				}
				launcher.exit()
			}
		}},
		{"a job that outlives the watch", "fail overridden rank 0", func(s *story) { s.launch("0")[0].call("libfoo.so", allCPUs) }},
		{"a job with no ranks, under a new shell", "fail overridden process 102", func(s *story) {
			s.host.fork().exec("bash").fork().exec("taskset").call("taskset", "0").exec("app").call("libfoo.so", "1").exit()
		}},
	})
}

// However a rank wanders, only where it ends counts.
func TestOnlyTheSettledMaskCounts(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for round := range 200 {
		s := newStory(history.Command)
		rank := s.launch("0-15", "16-31")[0]
		for range random.IntN(60) {
			first := random.IntN(40)
			rank.call("libfoo.so", fmt.Sprintf("%d-%d", first, first+random.IntN(3)))
			if random.IntN(9) == 0 {
				rank.sample().newThread().call("libfoo.so", "0-15").exit()
			}
		}
		final, want := "0-15", ""
		if round%2 == 1 {
			final, want = "64-79", "fail overridden rank 0"
		}
		rank.call("libfoo.so", final).exit()
		if report := s.want(t, want); report.Ranks[0].Settled != final {
			t.Fatalf("round %d: settled on %s, want %s", round, report.Ranks[0].Settled, final)
		}
	}
}

func TestALibrarysNameCannotBreakOutOfAFix(t *testing.T) {
	s := newStory(history.Command)
	s.launch("0")[0].call("lib.so\nrm -rf ~\n", allCPUs)
	for _, line := range s.judge().Findings[0].Fix {
		if strings.Contains(line, "\n") || !strings.HasPrefix(line, "# ") {
			t.Errorf("%q would run", line)
		}
	}
}

// judgeImprovised puts well-formed events in any order, as a damaged or lossy trace may.
func judgeImprovised(t *testing.T, mode byte, script []byte) {
	t.Helper()
	s := newStory([]history.Mode{history.Command, history.Copies, history.Attach, history.Watch}[mode%4])
	s.header.Topology.Cores = s.header.Topology.Cores[:2]
	s.improvise(script)
	report := s.judge()
	if diff := cmp.Diff(report, s.judge(), cmpopts.IgnoreFields(check.Finding{}, "Detail")); diff != "" {
		t.Errorf("two replays of %q differ:\n%s", script, diff)
	}
	for _, f := range report.Findings {
		if f.Summary == "" || len(f.Subjects) == 0 || f.Severity != probe.Info && len(f.Fix) == 0 {
			t.Errorf("%+v", f)
		}
	}
}

func TestEventsInAnyOrder(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for round := range 120 {
		script := make([]byte, 3*(10+round%150))
		_, _ = random.Read(script)
		judgeImprovised(t, byte(round), script)
	}
}

func FuzzEvents(f *testing.F) {
	f.Add(byte(0), []byte("any bytes make a story of some kind, and more bytes a longer one"))
	f.Fuzz(func(t *testing.T, mode byte, script []byte) { judgeImprovised(t, mode, script) })
}
