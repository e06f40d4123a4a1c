package bpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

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
	for _, hooks := range usableHooks(limit) {
		tracer, err = load(options, hooks, maskBytes, limit.ringBytes)
		if err == nil {
			return tracer, nil
		}
	}
	return nil, explain(err, lifted)
}

// usableHooks lists the ways that may work here, the best first.
func usableHooks(limit limits) []callHooks {
	basic := callHooks{method: "raw tracepoints, with libraries named from /proc", entry: "on_any_entry", exit: "on_any_exit_basic"}
	if limit.noFindVMA || features.HaveProgramHelper(ebpf.TracePoint, asm.FnFindVma) != nil {
		return []callHooks{basic}
	}
	raw := callHooks{method: "raw tracepoints", entry: "on_any_entry", exit: "on_any_exit"}
	entry, exit, err := syscallTracepoints()
	if limit.noTracefs || err != nil {
		return []callHooks{raw, basic}
	}
	own := callHooks{
		method: "syscall tracepoints", entry: "on_call_entry", exit: "on_call_exit",
		tracepoints: map[string]uint64{"on_call_entry": entry, "on_call_exit": exit},
	}
	return []callHooks{own, raw, basic}
}

func load(options Options, hooks callHooks, maskBytes int, ringBytes uint32) (*Tracer, error) {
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
	collection, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, err
	}
	t := &Tracer{collection: collection, method: hooks.method, maskBytes: maskBytes}
	t.ring, err = ringbuf.NewReader(collection.Maps["events"])
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	for _, name := range programs {
		if err := t.attach(collection.Programs[name], hooks.tracepoints[name]); err != nil {
			return nil, errors.Join(fmt.Errorf("attach %s: %w", name, err), t.Close())
		}
	}
	return t, nil
}

func (t *Tracer) attach(program *ebpf.Program, tracepoint uint64) error {
	if tracepoint != 0 {
		event, err := attachTracepoint(program, tracepoint)
		if err == nil {
			t.hooks = append(t.hooks, event)
		}
		return err
	}
	hook, err := link.AttachTracing(link.TracingOptions{Program: program})
	if err == nil {
		t.hooks = append(t.hooks, hook)
	}
	return err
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
