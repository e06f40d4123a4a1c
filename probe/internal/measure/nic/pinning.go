package nic

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/remote/wire"
)

// threadCPUs are the CPUs that a lane's threads take, the best first. With none, threads are not pinned.
type threadCPUs struct {
	cpus []int
	near affinity.Set // empty if unknown
	// oversubscribed is set when there are more loops than CPUs.
	oversubscribed bool
}

var topology = sync.OnceValue(func() affinity.Topology {
	t, _ := affinity.ReadTopology(machine) // Without it, SMT siblings are taken for cores.
	return t
})

func findThreadCPUs(place rdma.Place, share wire.Share) threadCPUs {
	allowed, err := affinity.OfThread(os.Getpid())
	if share.Of == 0 || err != nil {
		return threadCPUs{}
	}
	near, _ := affinity.ParseList(place.LocalCPUs)
	return threadCPUs{cpus: chooseCPUs(allowed, near, topology(), share), near: near, oversubscribed: allowed.Len() < share.Of}
}

// chooseCPUs deals out the allowed CPUs that are near, one for each core before any sibling, and the
// highest first since the lowest take the most interrupts. Far ones serve only where two loops would
// otherwise share a CPU.
func chooseCPUs(allowed, near affinity.Set, t affinity.Topology, share wire.Share) (dealt []int) {
	cpus := coresFirst(allowed.Intersect(near), t)
	if len(cpus) < share.Of {
		far := coresFirst(allowed.Minus(near), t)
		if len(cpus) > 0 {
			far = far[:min(len(far), share.Of-len(cpus))]
		}
		cpus = append(cpus, far...)
	}
	for i := share.Index % len(cpus); i < len(cpus); i += share.Of {
		dealt = append(dealt, cpus[i])
	}
	return dealt
}

func coresFirst(cpus affinity.Set, t affinity.Topology) []int {
	var cores, siblings []int
	for _, cpu := range slices.Backward(slices.Collect(cpus.All())) {
		if t.WholeCores(affinity.Of(cpu)).Intersect(cpus).First() == cpu {
			cores = append(cores, cpu)
		} else {
			siblings = append(siblings, cpu)
		}
	}
	return append(cores, siblings...)
}

// run calls work on that many threads, each on its own CPU, starting them together. The first error wins.
func (s threadCPUs) run(threads int, work func(thread int) error) (pairrun.Pinning, error) {
	pinning := pairrun.Pinning{Oversubscribed: s.oversubscribed}
	var firstErr error
	var mutex sync.Mutex
	var pinned, done sync.WaitGroup
	pinned.Add(threads)
	for thread := range threads {
		done.Go(func() {
			runtime.LockOSThread() // It is never unlocked, so the pinned thread ends with this goroutine.
			var cpu affinity.Set
			if len(s.cpus) > 0 {
				cpu = affinity.Of(s.cpus[thread%len(s.cpus)])
			}
			trouble := pin(cpu)
			pinned.Done()
			pinned.Wait()
			err := work(thread)
			trouble = cmp.Or(trouble, checkPinned(cpu))

			mutex.Lock()
			defer mutex.Unlock()
			firstErr = cmp.Or(firstErr, err)
			pinning.Unpinned = cmp.Or(pinning.Unpinned, trouble)
			if trouble == "" {
				pinning.CPUs = pinning.CPUs.Union(cpu)
			}
		})
	}
	done.Wait()
	pinning.Far = !s.near.IsZero() && !pinning.CPUs.SubsetOf(s.near)
	return pinning, firstErr
}

func pin(cpu affinity.Set) (trouble string) {
	if cpu.IsZero() {
		return ""
	}
	if err := affinity.BindThread(0, cpu); err != nil {
		return fmt.Sprintf("pinning to CPU %v failed: %v", cpu, err)
	}
	return checkPinned(cpu)
}

// checkPinned reads the mask back, since a call that succeeds may not take, and a cpuset can undo it.
func checkPinned(cpu affinity.Set) (trouble string) {
	if mask, err := affinity.OfThread(0); err == nil && !cpu.IsZero() && mask != cpu {
		return fmt.Sprintf("the thread was pinned to CPU %v, yet its mask is %v", cpu, mask)
	}
	return ""
}
