package job

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// runAsInvoker has the job run as the user who called sudo, if one did.
func runAsInvoker(cmd *exec.Cmd) error {
	id := os.Getenv("SUDO_UID")
	if os.Geteuid() != 0 || id == "" || id == "0" {
		return nil
	}
	uid, uidErr := parseID(id)
	gid, gidErr := parseID(os.Getenv("SUDO_GID"))
	if errors.Join(uidErr, gidErr) != nil {
		return errors.New("SUDO_UID and SUDO_GID do not name a user to run the job as")
	}
	credential := &syscall.Credential{Uid: uid, Gid: gid, Groups: []uint32{gid}}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}

	account, err := user.LookupId(id)
	if _, unknown := errors.AsType[user.UnknownUserIdError](err); unknown {
		return nil // as in a container with no entry for the user
	}
	if err != nil {
		return fmt.Errorf("look up the user to run the job as: %w", err)
	}
	groups, err := account.GroupIds()
	if err != nil {
		return fmt.Errorf("look up the groups of %s: %w", account.Username, err)
	}
	for _, group := range groups {
		if id, err := parseID(group); err == nil && id != gid {
			credential.Groups = append(credential.Groups, id)
		}
	}
	// sudo has set these to root's.
	cmd.Env = append(os.Environ(), "HOME="+account.HomeDir, "USER="+account.Username, "LOGNAME="+account.Username)
	return nil
}

func parseID(text string) (uint32, error) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err
}

// dropCapabilities keeps the calling thread's children from inheriting the tracer's two
// capabilities, or any at all. Clearing the inheritable set clears the ambient one too.
func dropCapabilities(all bool) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	before := sets
	sets[1].Inheritable &^= 1<<(unix.CAP_BPF-32) | 1<<(unix.CAP_PERFMON-32)
	if all {
		sets[0].Inheritable, sets[1].Inheritable = 0, 0
	}
	if sets == before {
		return nil
	}
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return fmt.Errorf("drop capabilities: %w", err)
	}
	return nil
}
