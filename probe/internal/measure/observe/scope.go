package observe

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/read/proc"
)

// Scope says which processes an audit covers.
type Scope struct {
	// Roots are covered, with all their descendants.
	Roots []int
	// All covers every process, or with Cgroup, those in that folder and below it.
	All    bool
	Cgroup string
	// OwnOnly leaves out other users' processes.
	OwnOnly bool
}

// FindCgroup returns the folder and the ID of a cgroup, given its folder or its path as /proc/PID/cgroup has it.
func FindCgroup(name string) (folder string, id uint64, err error) {
	err = fmt.Errorf("there is no cgroup %s", name)
	for _, folder := range []string{name, filepath.Join("/sys/fs/cgroup/unified", name), filepath.Join("/sys/fs/cgroup", name)} {
		var file unix.Stat_t
		var mount unix.Statfs_t
		if errors.Join(unix.Stat(folder, &file), unix.Statfs(folder, &mount)) != nil || file.Mode&unix.S_IFMT != unix.S_IFDIR {
			continue
		}
		if mount.Type == unix.CGROUP2_SUPER_MAGIC {
			return folder, file.Ino, nil
		}
		err = fmt.Errorf("%s is not in the cgroup v2 hierarchy", folder)
	}
	return "", 0, err
}

// Cpuset returns the CPUs that this process could be bound to, or none if that is unknown. It has
// a spare thread ask for all, which works wherever the cgroups are mounted, and whichever version.
func Cpuset() affinity.Set {
	result := make(chan affinity.Set)
	go func() {
		runtime.LockOSThread() // never unlocked, since the kernel remembers what a thread asked for
		var cpuset affinity.Set
		before, err := affinity.OfThread(0)
		if err == nil && affinity.BindThread(0, affinity.FromBitmap(bytes.Repeat([]byte{0xff}, affinity.MaxCPUs/8))) == nil {
			cpuset, _ = affinity.OfThread(0)
			_ = affinity.BindThread(0, before) // this may be the main thread, which does not end
		}
		result <- cpuset
	}()
	return <-result
}

// Processes lists the running processes in the scope, each after its parent.
func (s Scope) Processes() (ordered []int) {
	parents := map[int]int{}
	candidates := s.candidates()
	for _, pid := range candidates {
		if stat, ok := Process(pid).Thread(pid).Stat(); ok && !stat.Kernel && s.mayCover(pid) {
			parents[pid] = stat.Parent
		}
	}
	children := map[int][]int{}
	for _, pid := range candidates {
		parent, isCandidate := parents[pid]
		if !isCandidate {
			continue
		}
		if _, hasParent := parents[parent]; s.All && !hasParent {
			ordered = append(ordered, pid)
		}
		children[parent] = append(children[parent], pid)
	}
	if !s.All {
		ordered = append(ordered, s.Roots...)
	}
	for i := 0; i < len(ordered); i++ {
		pid := ordered[i]
		ordered = append(ordered, children[pid]...)
		delete(children, pid)
	}
	return ordered
}

func (s Scope) mayCover(pid int) bool {
	if !s.OwnOnly {
		return true
	}
	owner, ok := Process(pid).Owner(".")
	return ok && owner == os.Getuid()
}

func (s Scope) candidates() (pids []int) {
	if s.Cgroup == "" {
		return slices.Sorted(slices.Values(proc.PIDs(os.DirFS("/"))))
	}
	// Cgroups come and go during the walk, so errors only leave theirs out.
	_ = filepath.WalkDir(s.Cgroup, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			list, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
			pids = append(pids, proc.Numbers(string(list))...)
		}
		return nil
	})
	return pids
}
