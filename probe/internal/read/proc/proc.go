// Package proc reads processes from /proc: the running machine's, a container's or a capture's.
// Each fs.FS is a machine's root folder.
package proc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"fabricprobe/probe/internal/facts"
)

const (
	kernelThreadFlag = 0x00200000
	// maxMemoryBytes bounds the files whose size a process chooses.
	maxMemoryBytes = 16 << 20
	maxAncestors   = 64
)

// Process is the folder of a process, or of one of its threads.
type Process struct {
	PID  int
	fsys fs.FS
	dir  string
}

// Of returns a process, which need not exist.
func Of(fsys fs.FS, pid int) Process { return Process{pid, fsys, "proc/" + strconv.Itoa(pid)} }

// Self returns the process that reads, whichever pid namespace /proc is of. Its PID is 0.
func Self(fsys fs.FS) Process { return Process{0, fsys, "proc/self"} }

// PIDs lists the processes, in the order of their folders' names.
func PIDs(fsys fs.FS) []int { return Process{fsys: fsys, dir: "proc"}.numbered("") }

// Thread returns one of the process's threads.
func (p Process) Thread(tid int) Process {
	return Process{p.PID, p.fsys, p.Path("task/" + strconv.Itoa(tid))}
}

// Path returns the name of one of the process's files, below the root.
func (p Process) Path(name string) string { return path.Join(p.dir, name) }

// Explain words an error in reading a process that the user named.
func (p Process) Explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH):
		return fmt.Errorf("there is no running process %d", p.PID)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("process %d is another user's: run as that user, or as root", p.PID)
	}
	return fmt.Errorf("process %d: %w", p.PID, err)
}

func (p Process) read(name string) (string, error) {
	data, err := fs.ReadFile(p.fsys, p.Path(name))
	return string(data), err
}

// readMemory waits for a lock that a hung process may hold, so its callers need a deadline.
func (p Process) readMemory(name string) (string, error) {
	file, err := p.fsys.Open(p.Path(name))
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxMemoryBytes))
	return string(data), err
}

// numbered lists the entries of a folder whose names are numbers.
func (p Process) numbered(name string) (list []int) {
	entries, _ := fs.ReadDir(p.fsys, p.Path(name)) // a process that ends meanwhile has fewer
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			list = append(list, n)
		}
	}
	return list
}

// Field finds the first "key: value" line of a file's text.
func Field(text, key string) (string, bool) {
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, ":"); ok && strings.TrimSpace(name) == key {
			return strings.TrimSpace(value), true
		}
	}
	return "", false
}

// Numbers returns those of a text's words that are numbers.
func Numbers(text string) (list []int) {
	for word := range strings.FieldsSeq(text) {
		if n, err := strconv.Atoi(word); err == nil {
			list = append(list, n)
		}
	}
	return list
}

// Status is a process's name, parent and credentials.
type Status struct {
	Name string
	// Process is the one that a thread belongs to.
	Process, Parent int
	// UID and GID are the IDs that file access goes by.
	UID, GID, RealUID, RealGID int
	Groups                     []int
	// Capabilities is the effective set.
	Capabilities uint64
}

// Can reports whether the process has a capability, such as unix.CAP_IPC_LOCK.
func (s Status) Can(capability uint) bool { return s.Capabilities&(1<<capability) != 0 }

// Status returns what it could read, even with an error.
func (p Process) Status() (s Status, err error) {
	text, err := p.read("status")
	field := func(key string) string {
		value, _ := Field(text, key)
		return value
	}
	s.Name, s.Groups = field("Name"), Numbers(field("Groups"))
	s.Process, _ = strconv.Atoi(field("Tgid"))
	s.Parent, _ = strconv.Atoi(field("PPid"))
	s.Capabilities, _ = strconv.ParseUint(field("CapEff"), 16, 64)
	users, groups := Numbers(field("Uid")), Numbers(field("Gid"))
	if len(users) > 0 {
		s.RealUID, s.UID = users[0], users[len(users)-1]
	}
	if len(groups) > 0 {
		s.RealGID, s.GID = groups[0], groups[len(groups)-1]
	}
	if err == nil && (len(users) == 0 || len(groups) == 0) {
		err = errors.New("its status names no user")
	}
	return s, err
}

// Command returns the process's name, or nothing. A sosreport keeps each process's status but not its comm.
func (p Process) Command() string {
	if comm, _ := p.read("comm"); strings.TrimSpace(comm) != "" {
		return strings.TrimSpace(comm)
	}
	status, _ := p.Status()
	return status.Name
}

// BeforeSudo returns the nearest ancestor that is not root's, if the process runs under sudo, su or doas.
func (p Process) BeforeSudo() (user Process, found bool) {
	elevated := false
	for range maxAncestors {
		status, _ := p.Status()
		if status.UID != 0 || status.Parent == 0 {
			return p, elevated && status.UID != 0
		}
		elevated = elevated || slices.Contains([]string{"sudo", "su", "doas"}, status.Name)
		p = Of(p.fsys, status.Parent)
	}
	return p, false
}

// InFirstUserNamespace reports whether the process's user IDs are the machine's own, as far as is known.
// Only there does the kernel honour CAP_IPC_LOCK.
func (p Process) InFirstUserNamespace() bool {
	text, _ := p.read("uid_map")
	fields := strings.Fields(text)
	return len(fields) == 0 || slices.Equal(fields, []string{"0", "0", "4294967295"})
}

// Memlock returns the limits on locked memory, in bytes or as facts.Unlimited.
func (p Process) Memlock() (soft, hard int64, err error) {
	text, err := p.read("limits")
	if err != nil {
		return 0, 0, err
	}
	_, rest, _ := strings.Cut(text, "Max locked memory")
	if values := strings.Fields(rest); len(values) >= 2 {
		soft, softOK := parseLimit(values[0])
		if hard, hardOK := parseLimit(values[1]); softOK && hardOK {
			return soft, hard, nil
		}
	}
	return 0, 0, fmt.Errorf("/%s has no limit on locked memory", p.Path("limits"))
}

func parseLimit(text string) (int64, bool) {
	n, err := strconv.ParseUint(text, 10, 64)
	if text == "unlimited" || err == nil && n > math.MaxInt64 {
		return facts.Unlimited, true
	}
	return int64(n), err == nil
}

// Environ returns the NAME=value entries that the process started with. It blocks while the process is stuck.
func (p Process) Environ() ([]string, error) {
	text, err := p.readMemory("environ")
	return strings.Split(text, "\x00"), err
}

// Stat is the scheduler's account of a thread.
type Stat struct {
	Name         string
	Parent       int
	Kernel, Dead bool
	// Runnable is set if it runs or waits to, and CPU is where it ran last. Ran is a process's total, over all its threads.
	Runnable bool
	CPU      int
	Ran      time.Duration
	// InKernel is the part of Ran that was the kernel's.
	InKernel time.Duration
	// Started counts from the machine's boot.
	Started time.Duration
	// Stopped is by a signal or a debugger. Blocked is a wait that no signal ends.
	Stopped, Blocked bool
}

// Stat returns false if there is no such thread.
func (p Process) Stat() (Stat, bool) {
	text, _ := p.read("stat")
	// The name may itself hold brackets and spaces.
	opens, closes := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[closes+1:])
	if opens < 0 || closes < opens || len(fields) < 7 {
		return Stat{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	flags, _ := strconv.ParseUint(fields[6], 10, 64)
	stat := Stat{
		Name: text[opens+1 : closes], Parent: parent, Kernel: flags&kernelThreadFlag != 0,
		Dead: fields[0] == "Z" || fields[0] == "X", Runnable: fields[0] == "R",
		Stopped: strings.EqualFold(fields[0], "T"), Blocked: fields[0] == "D",
	}
	const userTicks, systemTicks, startTicks, processor = 11, 12, 19, 36
	if len(fields) > processor {
		user, _ := strconv.Atoi(fields[userTicks])
		system, _ := strconv.Atoi(fields[systemTicks])
		started, _ := strconv.Atoi(fields[startTicks])
		stat.Started = time.Duration(started) * tick
		stat.CPU, _ = strconv.Atoi(fields[processor])
		stat.Ran, stat.InKernel = time.Duration(user+system)*tick, time.Duration(system)*tick
	}
	return stat, true
}

// CPUTime returns a thread's total time on a CPU and in the queue for one. Zeros stand for unknown.
func (p Process) CPUTime() (ran, waited time.Duration) {
	text, _ := p.read("schedstat")
	_, _ = fmt.Sscan(text, (*int64)(&ran), (*int64)(&waited))
	return ran, waited
}

// Threads lists the process's threads, the main one first.
func (p Process) Threads() []int {
	others := slices.DeleteFunc(p.numbered("task"), func(tid int) bool { return tid == p.PID })
	slices.Sort(others)
	return append([]int{p.PID}, others...)
}

// OpenFiles returns the paths of the process's open files. Only the links are read: to touch a file could hang on a dead server.
func (p Process) OpenFiles() (paths []string) {
	for _, fd := range slices.Sorted(slices.Values(p.numbered("fd"))) {
		if target, err := fs.ReadLink(p.fsys, p.Path("fd/"+strconv.Itoa(fd))); err == nil {
			paths = append(paths, target)
		}
	}
	return paths
}

// Program returns the name of the process's executable, or nothing if it may not be read.
func (p Process) Program() string {
	target, err := fs.ReadLink(p.fsys, p.Path("exe"))
	if err != nil {
		return ""
	}
	return fileName(target)
}

func fileName(target string) string { return path.Base(strings.TrimSuffix(target, " (deleted)")) }

// Owner returns the user that one of the process's files belongs to. That of "." is the user that it runs as.
func (p Process) Owner(name string) (uid int, known bool) {
	if info, err := fs.Stat(p.fsys, p.Path(name)); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return int(stat.Uid), true
		}
	}
	return 0, false
}

// Mapping is a range of addresses that holds code, and the name and folder of its file.
type Mapping struct {
	Start, End uint64
	File       string
	Folder     string
}

// Code lists the process's executable mappings of files. It blocks while the process is stuck.
func (p Process) Code() (mappings []Mapping) {
	text, _ := p.readMemory("maps")
	for line := range strings.Lines(text) {
		var m Mapping
		var access string
		_, err := fmt.Sscanf(line, "%x-%x %s", &m.Start, &m.End, &access)
		if file := strings.IndexByte(line, '/'); err == nil && file > 0 && strings.Contains(access, "x") {
			m.File, m.Folder = fileName(strings.TrimSpace(line[file:])), path.Dir(line[file:])
			mappings = append(mappings, m)
		}
	}
	return mappings
}
