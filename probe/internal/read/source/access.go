package source

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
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
