package bpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/bits"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/cilium/ebpf/btf"

	"fabricprobe/affinity"
)

const (
	// burst is the number of calls that the ring holds unread.
	burst        = 100_000
	maxRingBytes = 128 << 20
	maxMaskBytes = affinity.MaxCPUs / 8

	firstPIDNamespace = 0xeffffffc
)

// limits hold the tracer below what the kernel offers. The zero value holds back nothing.
type limits struct {
	noFtrace   bool
	noTracefs  bool
	noFindVMA  bool
	ringBytes  uint32
	widestMask bool
}

// callHooks is one way to catch sched_setaffinity.
type callHooks struct {
	method      string
	entry, exit string
	// tracepoints holds the IDs that the two programs attach to, if they are of that type.
	tracepoints map[string]uint64
	// onFunction is set for hooks on the kernel's function, and not on a tracepoint.
	onFunction bool
}

func start(options Options, limit limits) (*Tracer, error) {
	if err := checkRequirements(); err != nil {
		return nil, err
	}
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, fmt.Errorf("count the possible CPUs: %w", err)
	}
	maskBytes := min((cpus+63)/64*8, maxMaskBytes)
	if limit.widestMask {
		maskBytes = maxMaskBytes
	}
	lifted, restore := liftMemlock()
	defer restore()
	var tracer *Tracer
	loading := ebpf.CollectionOptions{Cache: btf.NewCache()} // The kernel's types take a third of the time to read.
	for _, hooks := range usableHooks(limit, loading) {
		tracer, err = load(options, hooks, maskBytes, limit.ringBytes, loading)
		if err == nil {
			return tracer, nil
		}
	}
	return nil, explain(err, lifted)
}

// usableHooks lists the ways that may work here, the best first.
func usableHooks(limit limits, loading ebpf.CollectionOptions) (ways []callHooks) {
	const fromProc = ", with libraries named from /proc"
	canName := !limit.noFindVMA && features.HaveProgramHelper(ebpf.TracePoint, asm.FnFindVma) == nil
	if !limit.noFtrace && allowsFentry(loading) {
		function := callHooks{method: "fentry and fexit", entry: "on_function_entry", exit: "on_function_exit", onFunction: true}
		if !canName {
			function.method, function.exit = function.method+fromProc, "on_function_exit_basic"
		}
		ways = append(ways, function)
	}
	if canName {
		if entry, exit, err := syscallTracepoints(); !limit.noTracefs && err == nil {
			ways = append(ways, callHooks{
				method: "syscall tracepoints", entry: "on_call_entry", exit: "on_call_exit",
				tracepoints: map[string]uint64{"on_call_entry": entry, "on_call_exit": exit},
			})
		}
		ways = append(ways, callHooks{method: "raw tracepoints", entry: "on_any_entry", exit: "on_any_exit"})
	}
	return append(ways, callHooks{method: "raw tracepoints" + fromProc, entry: "on_any_entry", exit: "on_any_exit_basic"})
}

// allowsFentry tries an empty program, since to load the real ones in vain would double the time that a job waits.
func allowsFentry(loading ebpf.CollectionOptions) bool {
	if enabled, _ := os.ReadFile("/proc/sys/kernel/ftrace_enabled"); strings.TrimSpace(string(enabled)) != "1" {
		return false
	}
	empty := &ebpf.ProgramSpec{
		Type: ebpf.Tracing, AttachType: ebpf.AttachTraceFEntry, License: "GPL",
		AttachTo:     "__" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1) + "_sys_sched_setaffinity",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	}
	loaded, err := ebpf.NewCollectionWithOptions(&ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{"empty": empty}}, loading)
	if err == nil {
		loaded.Close()
	}
	return err == nil
}

func load(options Options, hooks callHooks, maskBytes int, ringBytes uint32, loading ebpf.CollectionOptions) (*Tracer, error) {
	spec, err := loadTrace()
	if err != nil {
		return nil, err
	}
	// Exits come before entries, so that nothing is begun that would not be finished.
	programs := []string{"on_exit", hooks.exit, hooks.entry, "on_exec", "on_move", "on_fork"}
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return !slices.Contains(programs, name) })
	sizeMaps(spec, options, maskBytes, ringBytes)
	if err := configure(spec, options, maskBytes); err != nil {
		return nil, err
	}
	collection, err := ebpf.NewCollectionWithOptions(spec, loading)
	if err != nil {
		return nil, err
	}
	t := &Tracer{collection: collection, method: hooks.method, maskBytes: maskBytes}
	t.ring, err = ringbuf.NewReader(collection.Maps["events"])
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	for _, name := range programs {
		hook, err := attach(collection.Programs[name], hooks.tracepoints[name])
		if err != nil {
			return nil, errors.Join(fmt.Errorf("attach %s: %w", name, err), t.Close())
		}
		t.hooks = append(t.hooks, hook)
	}
	if hooks.onFunction {
		if err := arm(collection); err != nil {
			return nil, errors.Join(err, t.Close())
		}
	}
	return t, nil
}

// arm first makes a call that changes nothing. A hook on a function that the compiler has inlined attaches, and never runs.
func arm(collection *ebpf.Collection) error {
	const noThread = -1
	_ = unix.SchedSetaffinity(noThread, &unix.CPUSet{})
	var reached uint32
	if err := collection.Variables["reached"].Get(&reached); err != nil || reached == 0 {
		return cmp.Or(err, errors.New("the hook on sched_setaffinity does not run"))
	}
	return collection.Variables["armed"].Set(uint32(1))
}

func attach(program *ebpf.Program, tracepoint uint64) (io.Closer, error) {
	if tracepoint != 0 {
		return attachTracepoint(program, tracepoint)
	}
	return link.AttachTracing(link.TracingOptions{Program: program})
}

func sizeMaps(spec *ebpf.CollectionSpec, options Options, maskBytes int, ringBytes uint32) {
	const ringHeader = 8
	needed := burst * (ringHeader + int(unsafe.Sizeof(traceRecord{})) + 3*maskBytes)
	spec.Maps["events"].MaxEntries = cmp.Or(ringBytes, min(uint32(1)<<bits.Len(uint(needed)), maxRingBytes))
	for _, name := range []string{"calls", "blank_call"} {
		spec.Maps[name].ValueSize -= uint32(maxMaskBytes - maskBytes)
	}
	if options.All {
		spec.Maps["members"].MaxEntries = 1
	}
}

func configure(spec *ebpf.CollectionSpec, options Options, maskBytes int) error {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return fmt.Errorf("find this process's pid namespace: %w", err)
	}
	errs := []error{
		spec.Variables["mask_bytes"].Set(uint32(maskBytes)),
		spec.Variables["watch_all"].Set(options.All),
		spec.Variables["watch_cgroup"].Set(options.Cgroup),
		spec.Variables["rank_variables"].Set(rankPatterns()),
	}
	if namespace.Ino != firstPIDNamespace {
		errs = append(errs, spec.Variables["pid_namespace"].Set(uint32(namespace.Ino)))
	}
	if options.User != 0 {
		errs = append(errs, spec.Variables["only_user"].Set(options.User))
	}
	return errors.Join(errs...)
}

func rankPatterns() []traceVariable {
	var patterns []traceVariable
	for _, name := range affinity.RankVariables() {
		pattern := traceVariable{Length: uint64(len(name) + 1)}
		var text, used [8 * len(pattern.Text)]byte
		copy(text[:], name+"=")
		copy(used[:], strings.Repeat("\xff", len(name)+1))
		for i := range pattern.Text {
			pattern.Text[i] = binary.LittleEndian.Uint64(text[8*i:])
			pattern.Used[i] = binary.LittleEndian.Uint64(used[8*i:])
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

func checkRequirements() error {
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	has := func(capability int) bool { return capabilities[capability/32].Effective&(1<<(capability%32)) != 0 }
	if !has(unix.CAP_SYS_ADMIN) && (!has(unix.CAP_BPF) || !has(unix.CAP_PERFMON)) {
		return fmt.Errorf("%w, since it needs root, or CAP_BPF with CAP_PERFMON", os.ErrPermission)
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		return fmt.Errorf("the kernel was built without BTF (CONFIG_DEBUG_INFO_BTF): %w", errors.ErrUnsupported)
	}
	return nil
}

// memlockChange keeps one Start from taking another's lifted limit for the one to restore.
var memlockChange sync.Mutex

// liftMemlock makes room for the maps, which count against that limit before Linux 5.11. It has
// to be restored, since a job inherits it.
func liftMemlock() (wholly bool, restore func()) {
	var before unix.Rlimit
	memlockChange.Lock()
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before) != nil {
		return false, memlockChange.Unlock
	}
	set := func(soft, hard uint64) bool {
		return unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: soft, Max: hard}) == nil
	}
	wholly = set(unix.RLIM_INFINITY, unix.RLIM_INFINITY)
	if !wholly {
		set(before.Max, before.Max)
	}
	return wholly, func() {
		set(before.Cur, before.Max)
		memlockChange.Unlock()
	}
}

// explain replaces the library's words for EPERM, which blame the memlock limit whatever the cause.
func explain(err error, memlockLifted bool) error {
	if !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("the kernel did not take the programs, which need the BPF features of Linux 5.10: %w", err)
	}
	causes := "under lockdown, seccomp or a user namespace"
	if !memlockLifted {
		causes += ", and before Linux 5.11 for a low memlock limit (ulimit -l)"
	}
	return fmt.Errorf("the kernel refused it, as it does %s: %w", causes, unix.EPERM)
}
