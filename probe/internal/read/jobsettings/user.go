package jobsettings

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/read/proc"
)

const (
	// maxFileBytes bounds a configuration or topology file.
	maxFileBytes = 1 << 20
	// fileTimeout allows for a home directory on a slow file server.
	fileTimeout = 5 * time.Second
)

var errNotRegular = errors.New("not a regular file")

// user is whoever the job runs as: this process, or the one named by --pid.
type user struct {
	// variables holds the NCCL and UCX settings of its environment.
	variables         map[string]string
	home, ncclVersion string

	pid      int
	uid, gid int
	groups   []int
}

func openUser(pid int) (*user, error) {
	u := &user{pid: pid, variables: map[string]string{}}
	environ, err := u.readEnviron()
	if err != nil {
		return nil, u.folder().Explain(err)
	}
	for _, entry := range environ {
		switch name, value, _ := strings.Cut(entry, "="); {
		case name == "HOME":
			u.home = value
		case name == "NCCL_VERSION":
			u.ncclVersion = value
		case envnames.IsSetting(name):
			u.variables[name] = value
		}
	}
	return u, nil
}

func (u *user) folder() proc.Process { return proc.Of(os.DirFS("/"), u.pid) }

func (u *user) proc(name string) string { return "/" + u.folder().Path(name) }

// readEnviron reads a process's credentials too, after its environment, so that they are no higher
// than those of whoever could have written it.
func (u *user) readEnviron() ([]string, error) {
	if u.pid == 0 {
		return os.Environ(), nil
	}
	environ, err := u.folder().Environ()
	if err != nil {
		return nil, err
	}
	status, err := u.folder().Status()
	// The real IDs: the environment of a set-user-ID program is still its caller's word.
	u.uid, u.gid, u.groups = status.RealUID, status.RealGID, status.Groups
	return environ, err
}

// readFile reads a regular file with the user's rights and in the user's view of the file system.
func (u *user) readFile(ctx context.Context, name string) (string, error) {
	type result struct {
		text string
		err  error
	}
	done := make(chan result, 1)
	go onDisposableThread(func() {
		text, err := u.readOnThisThread(name)
		done <- result{text, err}
	})
	ctx, cancel := context.WithTimeout(ctx, fileTimeout)
	defer cancel()
	select {
	case r := <-done:
		if r.err != nil {
			return "", fmt.Errorf("%s: %w", name, r.err)
		}
		return r.text, nil
	case <-ctx.Done():
		return "", fmt.Errorf("%s: the file system did not answer", name)
	}
}

// onDisposableThread runs work on a thread that ends with it, and so takes its changed credentials along.
func onDisposableThread(work func()) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		work()
		return
	}
	// The main thread never ends. Holding it sends the next goroutine to another.
	defer runtime.UnlockOSThread()
	done := make(chan struct{})
	go onDisposableThread(func() { defer close(done); work() })
	<-done
}

func (u *user) readOnThisThread(name string) (string, error) {
	if u.pid == 0 {
		return readRegular(unix.AT_FDCWD, name)
	}
	start := u.proc("cwd")
	if path.IsAbs(name) {
		start, name = u.proc("root"), "."+name
	}
	dir, err := unix.Open(start, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(dir)
	if err := u.assumeIdentity(); err != nil {
		return "", fmt.Errorf("cannot act as user %d: %w", u.uid, err)
	}
	return readRegular(dir, name)
}

// assumeIdentity gives this thread, and no other, the user's root directory and IDs, and no capabilities.
func (u *user) assumeIdentity() error {
	// Without the right to do this, absolute links in a container lead astray, but only to what the user may read.
	if unix.Unshare(unix.CLONE_FS) == nil {
		_ = unix.Chroot(u.proc("root"))
	}
	if os.Geteuid() == 0 || os.Geteuid() != u.uid {
		if err := unix.Setgroups(u.groups); err != nil && os.Geteuid() != u.uid {
			return err
		}
		_, _ = unix.SetfsgidRetGid(u.gid)
		_, _ = unix.SetfsuidRetUid(u.uid)
		// These calls report no failure, only the ID that was in force.
		gid, _ := unix.SetfsgidRetGid(u.gid)
		if uid, _ := unix.SetfsuidRetUid(u.uid); uid != u.uid || gid != u.gid {
			return unix.EPERM
		}
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

var kernelFileSystems = []int64{unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC}

// readRegular looks before it opens, since opening a device or a pipe can itself have effects.
func readRegular(dir int, name string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, 0); err != nil {
		return "", err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return "", errNotRegular
	}
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	// The kernel's own files pass for regular ones, and some block or are used up when read.
	var where unix.Statfs_t
	regular := unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
	if !regular || unix.Fstatfs(fd, &where) != nil || slices.Contains(kernelFileSystems, where.Type) {
		return "", errNotRegular
	}
	if info, err := file.Stat(); err == nil {
		atomicfile.Protect(info, "one of the job's files of settings")
	}
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", fmt.Errorf("larger than the limit of %d MiB", maxFileBytes>>20)
	}
	return string(text), err
}
