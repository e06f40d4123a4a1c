package source

import (
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/proc"
)

// process is a facts.Process with the credentials that decide what it may open.
type process struct {
	facts.Process
	groups      []int
	ignoresMode bool
}

func readProcess(fsys fs.FS, pid int, role facts.Role) (process, error) {
	folder := proc.Of(fsys, pid)
	soft, hard, err := folder.Memlock()
	if err != nil {
		return process{}, err
	}
	status, _ := folder.Status() // a capture may hold the limits alone
	p := facts.Process{Role: role, PID: pid, Command: status.Name, UID: status.UID, Memlock: soft, MemlockHard: hard}
	// slurmd has CAP_IPC_LOCK, but its jobs do not.
	p.IPCLock = status.Can(unix.CAP_IPC_LOCK) && role != facts.RoleSlurmd && folder.InFirstUserNamespace()
	return process{p, append(status.Groups, status.GID), status.Can(unix.CAP_DAC_OVERRIDE)}, nil
}

// findSlurmd returns the first slurmd.
func findSlurmd(fsys fs.FS) (process, bool) {
	for _, pid := range proc.PIDs(fsys) {
		if proc.Of(fsys, pid).Command() != "slurmd" {
			continue
		}
		if slurmd, err := readProcess(fsys, pid, facts.RoleSlurmd); err == nil {
			return slurmd, true
		}
	}
	return process{}, false
}

// findUser returns the process that stands for whoever ran the command: the one before sudo, or else the command itself.
func findUser(fsys fs.FS, pid int) (process, error) {
	if caller, found := proc.Of(fsys, pid).BeforeSudo(); found {
		if user, err := readProcess(fsys, caller.PID, facts.RoleUser); err == nil {
			return user, nil
		}
	}
	return readProcess(fsys, pid, facts.RoleUser)
}

// libraryPathOf returns a process's LD_LIBRARY_PATH. Nothing else of its environment is kept.
func libraryPathOf(fsys fs.FS, pid int) []string {
	environ, _ := proc.Of(fsys, pid).Environ()
	for _, variable := range environ {
		if value, ok := strings.CutPrefix(variable, "LD_LIBRARY_PATH="); ok {
			return strings.Split(value, ":")
		}
	}
	return nil
}
