package source

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/proc"
)

const verbsFiles = "dev/infiniband"

// readAccess checks each device's file. Modes are judged only for a user, since those in a capture
// are the copier's.
func readAccess(fsys fs.FS, devices []rdma.Device, user *process) facts.Access {
	access := facts.Access{Known: user != nil || exists(fsys, verbsFiles)}
	if !access.Known {
		return access
	}
	for _, device := range devices {
		if obstacle, detail := obstacleTo(fsys, device, user); obstacle != "" {
			access.Blocked = append(access.Blocked, facts.Blocked{Device: device.Name, Obstacle: obstacle, Detail: detail})
		}
	}
	return access
}

func obstacleTo(fsys fs.FS, device rdma.Device, user *process) (facts.Obstacle, string) {
	if device.VerbsFile == "" {
		if user == nil {
			return "", ""
		}
		return facts.NoVerbs, "it has no entry in /sys/class/infiniband_verbs"
	}
	name := verbsFiles + "/" + device.VerbsFile
	info, err := fs.Stat(fsys, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return facts.FileMissing, "/" + name + " does not exist"
	case errors.Is(err, fs.ErrPermission):
		return facts.Denied, "/" + verbsFiles + " cannot be entered"
	case err != nil || user == nil:
		return "", ""
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && !user.mayReadWrite(info.Mode(), int(owner.Uid), int(owner.Gid)) {
		return facts.Denied, fmt.Sprintf("/%s has mode %04o and owner %d:%d, which keeps user %d out",
			name, uint32(info.Mode().Perm()), owner.Uid, owner.Gid, user.UID)
	}
	return "", ""
}

func (p process) mayReadWrite(mode fs.FileMode, owner, group int) bool {
	const readWrite = 0o6
	switch {
	case p.ignoresMode:
		return true
	case p.UID == owner:
		mode >>= 6
	case slices.Contains(p.groups, group):
		mode >>= 3
	}
	return mode&readWrite == readWrite
}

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

// libraryPathOf returns a process's LD_LIBRARY_PATH.
func libraryPathOf(fsys fs.FS, pid int) []string {
	if value, set := variableOf(fsys, pid, "LD_LIBRARY_PATH"); set {
		return strings.Split(value, ":")
	}
	return nil
}

func asksForIBGDA(fsys fs.FS, pid int) bool {
	value, _ := variableOf(fsys, pid, envnames.EnableIBGDA)
	return envnames.NVSHMEMTrue(value)
}

// variableOf returns one variable of a process's environment. Nothing else of that is kept.
func variableOf(fsys fs.FS, pid int, name string) (value string, set bool) {
	environ, _ := proc.Of(fsys, pid).Environ()
	for _, variable := range environ {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value, true
		}
	}
	return "", false
}
