package running

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/read/proc"
)

// Process is one of the machine's.
type Process struct {
	proc.Process
	Name string
	// Files are the paths that it has open, and Env is its variables. Both are empty for another user's.
	Files    []string
	Env      map[string]string
	Parent   *Process
	Children []*Process

	uid int
	// own is set for this program.
	own bool
	// place is its rank, in the job that has the key. Without a rank, the key is empty.
	place launcher.Place
	key   string
}

// Getenv returns one of its variables, as it started.
func (p *Process) Getenv(name string) string { return p.Env[name] }

// HoldsNIC reports whether it has an RDMA device open.
func (p *Process) HoldsNIC() bool {
	return slices.ContainsFunc(p.Files, func(file string) bool { return strings.HasPrefix(file, "/dev/infiniband/uverbs") })
}

// HoldsGPU reports whether it computes on one. Programs that only ask NVML open neither of these.
func (p *Process) HoldsGPU() bool {
	return slices.Contains(p.Files, "/dev/nvidia-uvm") || slices.Contains(p.Files, "/dev/kfd")
}

func (p *Process) holds() bool {
	return (p.HoldsNIC() || p.HoldsGPU()) && !p.own && !proc.IsResident(p.Name)
}

// Tree returns the process and all below it.
func (p *Process) Tree() []*Process {
	tree := []*Process{p}
	// Processes that end and start during the listing could make a loop.
	for i := 0; i < len(tree) && len(tree) < maxProcesses; i++ {
		tree = append(tree, tree[i].Children...)
	}
	return tree
}

// Ancestors returns those above it, the nearest first.
func (p *Process) Ancestors() (above []*Process) {
	const most = 64
	for p = p.Parent; p != nil && len(above) < most; p = p.Parent {
		above = append(above, p)
	}
	return above
}

const maxProcesses = 1 << 16

// list reads every living process but the kernel's. hidden is set if some user's could not be looked into.
func list(fsys fs.FS) (all []*Process, hidden bool) {
	byPID, parents, program := map[int]*Process{}, map[int]int{}, cmp.Or(proc.Self(fsys).Program(), "fabricprobe")
	for _, pid := range slices.Sorted(slices.Values(proc.PIDs(fsys))) {
		p := &Process{Process: proc.Of(fsys, pid), Env: map[string]string{}}
		stat, found := p.Stat()
		if !found || stat.Kernel || stat.Dead {
			continue
		}
		p.Name, byPID[pid], parents[pid], all = stat.Name, p, stat.Parent, append(all, p)
		p.uid, _ = p.Owner(".")
		environ, err := p.Environ()
		if errors.Is(err, fs.ErrPermission) {
			hidden = true
			continue
		}
		for _, entry := range environ {
			name, value, _ := strings.Cut(entry, "=")
			p.Env[name] = value
		}
		p.Files, p.own = p.OpenFiles(), p.Program() == program
		if place, err := launcher.Find(p.Getenv); err == nil {
			p.place, p.key = place, fmt.Sprint(place.Launcher, " ", place.Size, " ", p.uid, " ", launcher.StartID(place, p.Getenv))
		}
	}
	for _, p := range all {
		if p.Parent = byPID[parents[p.PID]]; p.Parent != nil {
			p.Parent.Children = append(p.Parent.Children, p)
		}
	}
	return all, hidden
}
