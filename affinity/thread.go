package affinity

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// OfThread returns the online CPUs that a thread may run on. A tid of 0 means
// the calling thread.
func OfThread(tid int) (Set, error) {
	mask := unix.NewCPUSet(MaxCPUs)
	if err := unix.SchedGetaffinityDynamic(tid, mask); err != nil {
		return Set{}, fmt.Errorf("read the CPU mask of thread %d: %w", tid, err)
	}
	var cpus []int
	for cpu, count := 0, mask.Count(); len(cpus) < count; cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return Of(cpus...), nil
}

// BindThread confines a thread to cpus. The kernel silently drops those outside
// the thread's cpuset, and fails only if none is left. A tid of 0 means the
// calling thread, whose goroutine should have called runtime.LockOSThread.
func BindThread(tid int, cpus Set) error {
	mask := unix.NewCPUSet(MaxCPUs)
	for cpu := range cpus.All() {
		mask.Set(cpu)
	}
	if err := unix.SchedSetaffinityDynamic(tid, mask); err != nil {
		return fmt.Errorf("bind thread %d to CPUs %q: %w", tid, cpus, err)
	}
	return nil
}
