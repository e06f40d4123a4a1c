package observe

import (
	"embed"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/read/proc"
)

// memoryTimeout bounds a read of environ or maps, which waits for a lock that a hung process may hold.
const memoryTimeout = time.Second

// procIsOurs is false in a pid namespace that has not mounted its own /proc.
var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// Process returns a running process. Nothing can be read of it if /proc numbers processes in another way.
func Process(pid int) proc.Process {
	if !procIsOurs() {
		return proc.Of(embed.FS{}, pid)
	}
	return proc.Of(os.DirFS("/"), pid)
}

// unlessStuck gives up on a process that is stuck, and leaves the read behind.
func unlessStuck[T any](read func() []T) []T {
	result := make(chan []T, 1)
	go func() { result <- read() }()
	select {
	case items := <-result:
		return items
	case <-time.After(memoryTimeout):
		return nil
	}
}

// RanksIn picks the rank variables out of an environment.
func RanksIn(environment []string) (ranks map[string]int) {
	variables := affinity.RankVariables()
	for _, entry := range environment {
		name, value, _ := strings.Cut(entry, "=")
		if !slices.Contains(variables, name) {
			continue
		}
		if number, err := strconv.ParseUint(value, 10, 30); err == nil {
			if ranks == nil {
				ranks = map[string]int{}
			}
			ranks[name] = int(number)
		}
	}
	return ranks
}

// Describe returns an event of the given kind about a running thread.
func Describe(kind affinity.EventKind, pid, tid int) (affinity.Event, bool) {
	now, process := affinity.Now(), Process(pid)
	stat, ok := process.Thread(tid).Stat()
	mask, err := affinity.OfThread(tid)
	if !ok && procIsOurs() || stat.Dead || err != nil {
		return affinity.Event{}, false
	}
	e := affinity.Event{Kind: kind, Time: now, Task: affinity.Task{PID: pid, TID: tid, Name: stat.Name}, Parent: stat.Parent, Mask: mask}
	if kind != affinity.Found {
		return e, true
	}
	e.Ran, e.Waited = process.Thread(tid).CPUTime()
	if tid == pid {
		e.Program = process.Program()
		e.Ranks = RanksIn(unlessStuck(func() []string {
			environ, _ := process.Environ() // another user's shows no rank
			return environ
		}))
	}
	return e, true
}

// Libraries names the callers that the kernel could not, for as long as their processes live.
type Libraries map[int][]proc.Mapping

// Name turns an event's Address into its Library.
func (l Libraries) Name(e *affinity.Event) {
	if e.Address == 0 {
		return
	}
	mappings, known := l[e.By.PID]
	if !known {
		mappings = unlessStuck(Process(e.By.PID).Code)
		l[e.By.PID] = mappings
	}
	for _, m := range mappings {
		if m.Start <= e.Address && e.Address < m.End && !isLibc(m.File) {
			e.Library = m.File
		}
	}
	// It means nothing in a saved trace, and would give away the process's layout.
	e.Address = 0
}

// isLibc also knows the names from before glibc 2.34, such as libc-2.28.so and libpthread-2.28.so.
func isLibc(file string) bool {
	return strings.HasPrefix(file, "libc.") || strings.HasPrefix(file, "libc-") || strings.HasPrefix(file, "libpthread")
}
