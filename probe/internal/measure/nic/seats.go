package nic

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/remote/wire"
)

// seats are the CPUs that a lane's threads take, the best first. With none, threads are not pinned.
type seats struct {
	cpus []int
	near affinity.Set // empty if unknown
	// crowded is set when there are more loops than CPUs.
	crowded bool
}

var topology = sync.OnceValue(func() affinity.Topology {
	t, _ := affinity.ReadTopology(machine) // Without it, SMT siblings are taken for cores.
	return t
})

func findSeats(place rdma.Place, share wire.Share) seats {
	allowed, err := affinity.OfThread(os.Getpid())
	if share.Of == 0 || err != nil {
		return seats{}
	}
	near, _ := affinity.ParseList(place.LocalCPUs)
	return seats{cpus: chooseCPUs(allowed, near, topology(), share), near: near, crowded: allowed.Len() < share.Of}
}

// chooseCPUs deals out the allowed CPUs that are near, one for each core before any sibling, and the
// highest first since the lowest take the most interrupts. Far ones serve only where two loops would
// otherwise share a CPU.
func chooseCPUs(allowed, near affinity.Set, t affinity.Topology, share wire.Share) []int {
	cpus := coresFirst(allowed.Intersect(near), t)
	if len(cpus) < share.Of {
		far := coresFirst(allowed.Minus(near), t)
		if len(cpus) > 0 {
			far = far[:min(len(far), share.Of-len(cpus))]
		}
		cpus = append(cpus, far...)
	}
	var dealt []int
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

// run calls work on that many threads, each on its own seat, starting them together. The first error wins.
func (s seats) run(threads int, work func(thread int) error) (wire.Pinning, error) {
	pinning := wire.Pinning{Crowded: s.crowded}
	var firstErr error
	var mutex sync.Mutex
	var seated, done sync.WaitGroup
	seated.Add(threads)
	for thread := range threads {
		done.Go(func() {
			runtime.LockOSThread() // It is never unlocked, so the pinned thread ends with this goroutine.
			var seat affinity.Set
			if len(s.cpus) > 0 {
				seat = affinity.Of(s.cpus[thread%len(s.cpus)])
			}
			trouble := pin(seat)
			seated.Done()
			seated.Wait()
			err := work(thread)
			trouble = cmp.Or(trouble, checkPinned(seat))

			mutex.Lock()
			defer mutex.Unlock()
			firstErr = cmp.Or(firstErr, err)
			if pinning.Unpinned = cmp.Or(pinning.Unpinned, trouble); trouble == "" {
				pinning.CPUs = pinning.CPUs.Union(seat)
			}
		})
	}
	done.Wait()
	pinning.Far = !s.near.IsZero() && !pinning.CPUs.SubsetOf(s.near)
	return pinning, firstErr
}

func pin(seat affinity.Set) (trouble string) {
	if seat.IsZero() {
		return ""
	}
	if err := affinity.BindThread(0, seat); err != nil {
		return fmt.Sprintf("pinning to CPU %v failed: %v", seat, err)
	}
	return checkPinned(seat)
}

// checkPinned reads the mask back, since a call that succeeds may not take, and a cpuset can undo it.
func checkPinned(seat affinity.Set) (trouble string) {
	if mask, err := affinity.OfThread(0); err == nil && !seat.IsZero() && mask != seat {
		return fmt.Sprintf("the thread was pinned to CPU %v, yet its mask is %v", seat, mask)
	}
	return ""
}
