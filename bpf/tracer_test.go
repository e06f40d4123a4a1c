package bpf

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cilium/ebpf"

	"fabricprobe/affinity"
)

// startTracer follows the test's own process, unless the options say otherwise.
func startTracer(t *testing.T, options Options, limit limits) *Tracer {
	t.Helper()
	tracer, err := start(options, limit)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		t.Skip("BPF cannot load here: ", err)
	}
	if err != nil {
		t.Fatalf("%+v", err)
	}
	t.Cleanup(func() {
		if err := errors.Join(tracer.Close(), tracer.Close()); err != nil {
			t.Error(err)
		}
	})
	if err := tracer.Follow(os.Getpid()); err != nil {
		t.Fatal(err)
	}
	return tracer
}

func drain(t *testing.T, tracer *Tracer) []affinity.Event {
	t.Helper()
	events, err := tracer.Read(make([]affinity.Event, 0, 4096))
	if err != nil {
		t.Fatal(err)
	}
	return events
}

// only returns the one event of that kind about that process.
func only(t *testing.T, events []affinity.Event, kind affinity.EventKind, pid int) affinity.Event {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(events), func(e affinity.Event) bool { return e.Kind != kind || e.PID != pid })
	if len(found) != 1 {
		t.Fatalf("want one %s of process %d in %+v", kind, pid, events)
	}
	return found[0]
}

func run(t *testing.T, cmd *exec.Cmd) int {
	t.Helper()
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cmd.Process.Pid
}

func ownMask(t *testing.T) affinity.Set {
	t.Helper()
	mask, err := affinity.OfThread(0)
	if err != nil {
		t.Fatal(err)
	}
	return mask
}

func TestEveryWayOfAttachingSeesTheSameEvents(t *testing.T) {
	for name, limit := range map[string]limits{
		"best": {}, "no ftrace": {noFtrace: true}, "no tracefs": {noFtrace: true, noTracefs: true}, "8192 CPUs": {widestMask: true},
		"Linux 5.14": {noFindVMA: true}, "Linux 5.14 without ftrace": {noFindVMA: true, noFtrace: true},
	} {
		t.Run(name, func(t *testing.T) {
			limit.ringBytes = 1 << 20
			tracer := startTracer(t, Options{}, limit)
			ways := usableHooks(limit, ebpf.CollectionOptions{})
			if ways[0].onFunction && runtime.GOARCH == "arm64" && tracer.Method() != ways[0].method { // It came with Linux 6.0 and 6.4.
				ways = ways[1:]
			}
			if want := ways[0].method; tracer.Method() != want {
				_, err := load(Options{}, ways[0], 8, 4096, ebpf.CollectionOptions{})
				t.Fatalf("fell back from %s to %s: %+v", want, tracer.Method(), err)
			}
			checkVerifierEffort(t, tracer)
			checkLifeOfAProcess(t, tracer, limit)
			checkRanks(t, tracer)
		})
	}
}

// The verifier's time grows faster than its count of instructions, and every job waits for it.
func checkVerifierEffort(t *testing.T, tracer *Tracer) {
	t.Helper()
	for name, program := range tracer.collection.Programs {
		info, err := program.Info()
		if err != nil {
			t.Fatal(err)
		}
		walked, _ := info.VerifiedInstructions()
		t.Log(name, walked)
		if walked > 20_000 {
			t.Errorf("the verifier walked %d instructions of %s", walked, name)
		}
	}
}

func checkLifeOfAProcess(t *testing.T, tracer *Tracer, limit limits) {
	t.Helper()
	// Beyond a real kernel's mask lies other memory, so only the machine's CPUs are compared.
	all := ownMask(t)
	last := affinity.Of(all.Last())
	pid := run(t, exec.Command("taskset", "-c", last.String(), "sh", "-c", "kill -USR1 $$"))
	events := drain(t, tracer)

	fork := only(t, events, affinity.Fork, pid)
	if fork.By.PID != os.Getpid() || fork.Parent != os.Getpid() || fork.Mask.Intersect(all) != all {
		t.Errorf("fork: %+v", fork)
	}
	call := only(t, events, affinity.Call, pid)
	if call.Before.Intersect(all) != all || call.Asked != last || call.Mask.Intersect(all) != last ||
		call.Errno != 0 || call.By != call.Task || call.Name != "taskset" || call.Began > call.Time {
		t.Errorf("call: %+v", call)
	}
	if basic := strings.Contains(tracer.Method(), "/proc"); basic != (call.Address != 0) || basic == (call.Library == "taskset") ||
		limit.noFindVMA && !basic {
		t.Errorf("with %s the caller is %q at %#x", tracer.Method(), call.Library, call.Address)
	}
	exit := only(t, events, affinity.Exit, pid)
	if exit.Signal != int(unix.SIGUSR1) || exit.Name != "sh" || exit.Mask.Intersect(all) != last {
		t.Errorf("exit: %+v", exit)
	}
}

func checkRanks(t *testing.T, tracer *Tracer) {
	t.Helper()
	cmd := exec.Command("true")
	// The long value holds a rank variable's text just where the kernel starts on its second piece.
	cmd.Env = []string{
		"LONG=" + strings.Repeat("x", 3*maxMaskBytes-len("LONG=")-1) + "PMIX_RANK=9", "SECRET=1", "XRANK=2", "RANK=3x",
		"LOCAL_RANK=", "PALS_RANKID=1234567890", "PMI_RANK=17",
	}
	for i := range 3000 {
		cmd.Env = append(cmd.Env, "FILLER"+strconv.Itoa(i)+"=0")
	}
	cmd.Env = append(cmd.Env, "OMPI_COMM_WORLD_RANK=0")
	pid := run(t, cmd)
	got := only(t, drain(t, tracer), affinity.Exec, pid)
	if want := map[string]int{"PMI_RANK": 17, "OMPI_COMM_WORLD_RANK": 0}; !maps.Equal(got.Ranks, want) || got.Program == "" {
		t.Errorf("program %q has ranks %v, want %v", got.Program, got.Ranks, want)
	}
}

func TestFailedAndNarrowedCalls(t *testing.T) {
	tracer := startTracer(t, Options{}, limits{ringBytes: 1 << 20})
	runtime.LockOSThread() // never unlocked, so the bound thread ends with the test
	const absent, noThread = 1023, 1<<22 + 1
	first := ownMask(t).First()
	for _, c := range []struct {
		tid, missing int
		asked        affinity.Set
		errno        unix.Errno
	}{
		{tid: unix.Gettid(), asked: affinity.Of(first, absent)},
		{asked: affinity.Of(absent), errno: unix.EINVAL},
		{tid: noThread, missing: noThread, asked: affinity.Of(first), errno: unix.ESRCH},
	} {
		err := affinity.BindThread(c.tid, c.asked)
		got := only(t, drain(t, tracer), affinity.Call, os.Getpid())
		if got.Errno != int(c.errno) || got.Asked != c.asked || got.TID != unix.Gettid() || got.Missing != c.missing ||
			c.missing == 0 && got.Mask != affinity.Of(first) {
			t.Errorf("%+v gave %v and %+v", c, err, got)
		}
	}
}

func TestTargetsAreFoundInAnotherPIDNamespace(t *testing.T) {
	tracer := startTracer(t, Options{}, limits{ringBytes: 1 << 20})
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
	cpu := affinity.Of(ownMask(t).First())
	cmd := exec.Command("sh", "-c", "taskset -pc "+cpu.String()+" 1; :")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	pid := run(t, cmd)
	if call := only(t, drain(t, tracer), affinity.Call, pid); call.Mask != cpu || call.By.Name != "taskset" || call.By.PID == pid {
		t.Errorf("%+v", call)
	}
}

func TestAUsersTraceHoldsNothingOfOtherUsers(t *testing.T) {
	const nobody = 65534
	for _, all := range []bool{false, true} {
		tracer := startTracer(t, Options{All: all, User: nobody - 1}, limits{ringBytes: 1 << 20})
		cmd := exec.Command("taskset", "-c", ownMask(t).String(), "true")
		cmd.Env = []string{"RANK=7"}
		run(t, cmd)
		if events := drain(t, tracer); len(events) > 0 {
			t.Errorf("with All=%v the user saw %+v", all, events)
		}
	}
}

func TestEveryCallIsDeliveredOrCounted(t *testing.T) {
	tracer := startTracer(t, Options{}, limits{ringBytes: uint32(os.Getpagesize())})
	runtime.LockOSThread()
	const calls = 1000
	mask := ownMask(t)
	for range calls {
		if err := affinity.BindThread(0, mask); err != nil {
			t.Fatal(err)
		}
	}
	delivered, lost := countCalls(drain(t, tracer))
	// The Go runtime may start a few threads meanwhile.
	if lost == 0 || delivered+lost < calls || delivered+lost > calls+20 {
		t.Errorf("of %d calls, %d were delivered and %d counted as lost", calls, delivered, lost)
	}
}

func countCalls(events []affinity.Event) (delivered, lost int) {
	for _, e := range events {
		lost += e.Count
		if e.Kind == affinity.Call {
			delivered++
		}
	}
	return delivered, lost
}

// Threads that hop between two CPUs preempt each other, on some kernels in the middle of a hook.
func TestCallsThatSkipAHookAreCounted(t *testing.T) {
	const threads, calls = 8, 100
	all := ownMask(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads))
	for _, limit := range []limits{{ringBytes: 1 << 20}, {ringBytes: 1 << 20, noTracefs: true}} {
		tracer := startTracer(t, Options{}, limit)
		var hopping sync.WaitGroup
		for range threads {
			hopping.Go(func() {
				runtime.LockOSThread()
				for i := range calls {
					if err := affinity.BindThread(0, affinity.Of([]int{all.First(), all.Last()}[i%2])); err != nil {
						t.Error(err)
					}
				}
			})
		}
		hopping.Wait()
		if delivered, lost := countCalls(drain(t, tracer)); delivered+lost < threads*calls {
			t.Errorf("%s: of %d calls, %d were delivered and %d counted as lost", tracer.Method(), threads*calls, delivered, lost)
		}
	}
}

// The limit counts only before Linux 5.11, but on any kernel a job must inherit it as it was.
func TestALowMemlockLimitIsNoObstacleAndStays(t *testing.T) {
	var before, after unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before); err != nil {
		t.Fatal(err)
	}
	low := unix.Rlimit{Cur: min(before.Cur, 4096), Max: before.Max}
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &low); err != nil {
		t.Fatal(err)
	}
	startTracer(t, Options{}, limits{ringBytes: 1 << 20})
	err := errors.Join(unix.Getrlimit(unix.RLIMIT_MEMLOCK, &after), unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before))
	if err != nil || after != low {
		t.Errorf("the limit was %v and is %v: %v", low, after, err)
	}
}

// A daemon that acts for a user, and keeps root as its saved ID, is not that user's.
func TestAUsersTraceHoldsNothingOfRootInDisguise(t *testing.T) {
	const user = 65533
	tracer := startTracer(t, Options{All: true, User: user}, limits{ringBytes: 1 << 20})
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
	mask := ownMask(t)
	for saved, want := range map[uintptr]int{0: 0, user: 1} {
		done := make(chan error)
		go func() {
			runtime.LockOSThread() // never unlocked, since the raw call changes this thread alone
			_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, user, user, saved)
			if errno != 0 {
				done <- errno
				return
			}
			done <- affinity.BindThread(0, mask)
		}()
		if err := <-done; err != nil {
			t.Fatal(err)
		}
		if got, _ := countCalls(drain(t, tracer)); got != want {
			t.Errorf("with the saved ID %d the user saw %d calls, want %d", saved, got, want)
		}
	}
}
