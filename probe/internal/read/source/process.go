package source

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"fabricprobe/probe/internal/facts"
)

// Capability bits, from linux/capability.h.
const (
	capDACOverride = 1
	capIPCLock     = 14
)

// process is a facts.Process with the credentials that decide what it may open.
type process struct {
	facts.Process
	parent       int
	groups       []int
	capabilities uint64
}

func (p process) can(capability uint) bool { return p.capabilities&(1<<capability) != 0 }

func procFile(pid int, name string) string { return path.Join("proc", strconv.Itoa(pid), name) }

func readProcess(fsys fs.FS, pid int, role facts.Role) (process, error) {
	limits, err := fs.ReadFile(fsys, procFile(pid, "limits"))
	if err != nil {
		return process{}, err
	}
	p := process{Process: facts.Process{Role: role, PID: pid}}
	var found bool
	if p.Memlock, p.MemlockHard, found = parseMemlock(string(limits)); !found {
		return process{}, fmt.Errorf("/%s has no limit on locked memory", procFile(pid, "limits"))
	}
	status := readText(fsys, procFile(pid, "status"))
	p.Command, _ = field(status, "Name")
	p.parent = lastNumber(status, "PPid")
	// The last of the four IDs is the one that file access goes by.
	p.UID = lastNumber(status, "Uid")
	p.groups = append(numbers(status, "Groups"), lastNumber(status, "Gid"))
	effective, _ := field(status, "CapEff")
	p.capabilities, _ = strconv.ParseUint(effective, 16, 64)
	// The kernel honours CAP_IPC_LOCK only in the initial user namespace, whose map is the identity.
	// slurmd has it, but its jobs do not.
	uidMap := strings.Join(strings.Fields(readText(fsys, procFile(pid, "uid_map"))), " ")
	p.IPCLock = p.can(capIPCLock) && role != facts.RoleSlurmd && (uidMap == "" || uidMap == "0 0 4294967295")
	return p, nil
}

func parseMemlock(limits string) (soft, hard int64, found bool) {
	parse := func(text string) (int64, bool) {
		if text == "unlimited" {
			return facts.Unlimited, true
		}
		n, err := strconv.ParseUint(text, 10, 64)
		if n >= 1<<63 {
			return facts.Unlimited, err == nil
		}
		return int64(n), err == nil
	}
	for line := range strings.Lines(limits) {
		rest, ok := strings.CutPrefix(line, "Max locked memory")
		if values := strings.Fields(rest); ok && len(values) >= 2 {
			soft, softOK := parse(values[0])
			hard, hardOK := parse(values[1])
			return soft, hard, softOK && hardOK
		}
	}
	return 0, 0, false
}

func numbers(status, key string) []int {
	value, _ := field(status, key)
	var list []int
	for word := range strings.FieldsSeq(value) {
		if n, err := strconv.Atoi(word); err == nil {
			list = append(list, n)
		}
	}
	return list
}

func lastNumber(status, key string) int {
	if list := numbers(status, key); len(list) > 0 {
		return list[len(list)-1]
	}
	return 0
}

// findSlurmd returns the first slurmd. A sosreport keeps each process's status but not its comm.
func findSlurmd(fsys fs.FS) (process, bool) {
	for _, name := range listNames(fsys, "proc") {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		command := readText(fsys, procFile(pid, "comm"))
		if command == "" {
			command, _ = field(readText(fsys, procFile(pid, "status")), "Name")
		}
		if command != "slurmd" {
			continue
		}
		if slurmd, err := readProcess(fsys, pid, facts.RoleSlurmd); err == nil {
			return slurmd, true
		}
	}
	return process{}, false
}

// findUser returns the process that stands for whoever ran the command: under sudo or su, the
// nearest ancestor that is not root's, and otherwise the command itself.
func findUser(fsys fs.FS, pid int) (process, error) {
	self, err := readProcess(fsys, pid, facts.RoleUser)
	if err != nil {
		return process{}, err
	}
	if user, found := beforeSudo(fsys, self); found {
		return user, nil
	}
	return self, nil
}

func beforeSudo(fsys fs.FS, ancestor process) (user process, found bool) {
	const maxAncestors = 64
	elevated := false
	for range maxAncestors {
		if ancestor.UID != 0 {
			return ancestor, elevated
		}
		elevated = elevated || ancestor.Command == "sudo" || ancestor.Command == "su" || ancestor.Command == "doas"
		var err error
		if ancestor, err = readProcess(fsys, ancestor.parent, facts.RoleUser); err != nil {
			break
		}
	}
	return process{}, false
}

// libraryPathOf returns a process's LD_LIBRARY_PATH. Nothing else of its environment is kept.
func libraryPathOf(fsys fs.FS, pid int) []string {
	for variable := range strings.SplitSeq(readText(fsys, procFile(pid, "environ")), "\x00") {
		if value, ok := strings.CutPrefix(variable, "LD_LIBRARY_PATH="); ok {
			return strings.Split(value, ":")
		}
	}
	return nil
}
