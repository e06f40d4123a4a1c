package observe

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"fabricprobe/affinity"
)

const (
	kernelThreadFlag = 0x00200000
	// memoryPatience bounds a read of environ or maps, which waits for a lock that a hung process may hold.
	memoryPatience = time.Second
	maxProcBytes   = 16 << 20
)

// procIsOurs is false in a pid namespace that has not mounted its own /proc.
var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

func procPath(pid int, format string, args ...any) string {
	if !procIsOurs() {
		return ""
	}
	return "/proc/" + strconv.Itoa(pid) + "/" + fmt.Sprintf(format, args...)
}

// numbered lists the entries of a folder whose names are numbers.
func numbered(dir string) []int {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(-1) // a process that ends meanwhile has fewer
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// status is what /proc/PID/task/TID/stat says.
type status struct {
	affinity.Task
	parent       int
	kernel, dead bool
}

func readStatus(pid, tid int) (status, bool) {
	text, err := os.ReadFile(procPath(pid, "task/%d/stat", tid))
	// The name may itself hold brackets and spaces.
	opens, closes := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	if err != nil || opens < 0 || closes < opens {
		return status{}, false
	}
	fields := strings.Fields(string(text[closes+1:]))
	if len(fields) < 7 {
		return status{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	return status{
		Task:   affinity.Task{PID: pid, TID: tid, Name: string(text[opens+1 : closes])},
		parent: parent, kernel: flags&kernelThreadFlag != 0, dead: fields[0] == "Z" || fields[0] == "X",
	}, true
}

func readUsage(task affinity.Task) (ran, waited time.Duration) {
	if text, err := os.ReadFile(procPath(task.PID, "task/%d/schedstat", task.TID)); err == nil {
		_, _ = fmt.Sscan(string(text), (*int64)(&ran), (*int64)(&waited)) // zeros stand for unknown
	}
	return ran, waited
}

// readMemoryFile gives up on a process that is stuck, and leaves the read behind.
func readMemoryFile(pid int, name string) []byte {
	result := make(chan []byte, 1)
	go func() {
		var data []byte
		if file, err := os.Open(procPath(pid, "%s", name)); err == nil {
			data, _ = io.ReadAll(io.LimitReader(file, maxProcBytes))
			_ = file.Close()
		}
		result <- data
	}()
	select {
	case data := <-result:
		return data
	case <-time.After(memoryPatience):
		return nil
	}
}

// RanksIn picks the rank variables out of an environment.
func RanksIn(environment []string) map[string]int {
	var ranks map[string]int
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
	now := affinity.Now()
	s, ok := readStatus(pid, tid)
	mask, err := affinity.OfThread(tid)
	if !procIsOurs() {
		s, ok = status{Task: affinity.Task{PID: pid, TID: tid}}, true
	}
	if !ok || s.dead || err != nil {
		return affinity.Event{}, false
	}
	e := affinity.Event{Kind: kind, Time: now, Task: s.Task, Parent: s.parent, Mask: mask}
	if kind != affinity.Found {
		return e, true
	}
	e.Ran, e.Waited = readUsage(s.Task)
	if tid == pid {
		e.Program = Program(pid)
		e.Ranks = RanksIn(strings.Split(string(readMemoryFile(pid, "environ")), "\x00"))
	}
	return e, true
}

// Program returns the name of a process's executable, or "" if it may not be read.
func Program(pid int) string {
	path, err := os.Readlink(procPath(pid, "exe"))
	if err != nil {
		return ""
	}
	return fileName(path)
}

func fileName(path string) string { return filepath.Base(strings.TrimSuffix(path, " (deleted)")) }

// Owner returns the user that a process runs as.
func Owner(pid int) (int, bool) { return fileOwner(procPath(pid, "")) }

func fileOwner(path string) (int, bool) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, false
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0, false
	}
	return int(owner.Uid), true
}

// Libraries names the callers that the kernel could not, for as long as their processes live.
type Libraries map[int][]mapping

type mapping struct {
	start, end uint64
	file       string
}

// Name turns an event's Address into its Library.
func (l Libraries) Name(e *affinity.Event) {
	if e.Address == 0 {
		return
	}
	mappings, known := l[e.By.PID]
	if !known {
		mappings = readCodeMappings(e.By.PID)
		l[e.By.PID] = mappings
	}
	for _, m := range mappings {
		if m.start <= e.Address && e.Address < m.end && !isLibc(m.file) {
			e.Library = m.file
		}
	}
	// It means nothing in a saved trace, and would give away the process's layout.
	e.Address = 0
}

// isLibc also knows the names from before glibc 2.34, such as libc-2.28.so and libpthread-2.28.so.
func isLibc(file string) bool {
	return strings.HasPrefix(file, "libc.") || strings.HasPrefix(file, "libc-") || strings.HasPrefix(file, "libpthread")
}

func readCodeMappings(pid int) []mapping {
	var mappings []mapping
	for line := range strings.Lines(string(readMemoryFile(pid, "maps"))) {
		var m mapping
		var access string
		path := strings.IndexByte(line, '/')
		if _, err := fmt.Sscanf(line, "%x-%x %s", &m.start, &m.end, &access); err == nil && path > 0 && strings.Contains(access, "x") {
			m.file = fileName(strings.TrimSpace(line[path:]))
			mappings = append(mappings, m)
		}
	}
	return mappings
}
