package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"fabricprobe/test/lab/internal/control"
)

const ninePOptions = "trans=virtio,version=9p2000.L,msize=512000"

func mount(kind, target string, options ...string) error {
	return mountFrom(kind, kind, target, options...)
}

func mountFrom(source, kind, target string, options ...string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, kind, 0, strings.Join(options, ",")); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// enterRoot makes the host's files the root, under an overlay that keeps every change in memory.
func enterRoot() error {
	err := errors.Join(
		mountFrom("host", "9p", "/host", ninePOptions, "cache=loose"),
		mount("tmpfs", "/changes"), os.Mkdir("/changes/upper", 0o755), os.Mkdir("/changes/work", 0o755),
		mount("overlay", "/new", "lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work"),
	)
	if err != nil {
		return err
	}
	return errors.Join(
		os.Chdir("/new"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"),
		mount("proc", "/proc"), mount("sysfs", "/sys"), mount("cgroup2", "/sys/fs/cgroup"),
		mount("tracefs", "/sys/kernel/tracing"), mount("tmpfs", "/run", "mode=755"),
		mount("devtmpfs", "/dev"), mount("tmpfs", "/dev/shm"), mount("devpts", "/dev/pts"),
		os.Symlink("/proc/self/fd", "/dev/fd"), os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"), os.Symlink("fd/2", "/dev/stderr"),
	)
}

// replace writes a file without reading the host's, which may be a link or unreadable.
func replace(path, text string) error {
	return errors.Join(os.RemoveAll(path), os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644))
}

// linkModules lets modprobe, and the kernel itself, load any module of the guest's kernel.
func linkModules(tree string) error {
	if err := os.MkdirAll("/lib/modules", 0o755); err != nil {
		return err
	}
	return unix.Mount(tree, "/lib/modules", "", unix.MS_BIND, "")
}

var ownAccounts = regexp.MustCompile(`(?m)^(root|` + control.User + `):.*\n`)

// makeAccounts keeps the host's system accounts, gives root a clean home and adds a user.
func makeAccounts() error {
	const id, home = 4242, "/run/home/" + control.User
	users, usersErr := os.ReadFile("/etc/passwd")
	groups, groupsErr := os.ReadFile("/etc/group")
	if err := errors.Join(usersErr, groupsErr); err != nil {
		return err
	}
	return errors.Join(
		replace("/etc/passwd", fmt.Sprintf("root:x:0:0::%s:/bin/sh\n%s:x:%d:%[3]d::%s:/bin/sh\n%s",
			control.Home, control.User, id, home, ownAccounts.ReplaceAll(users, nil))),
		replace("/etc/group", fmt.Sprintf("root:x:0:\n%s:x:%d:\n%s", control.User, id, ownAccounts.ReplaceAll(groups, nil))),
		replace("/etc/shadow", "root:*:::::::\n"+control.User+":*:::::::\n"),
		replace("/etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files\n"),
		os.MkdirAll(control.Home, 0o755), os.MkdirAll(home, 0o755), os.Chown(home, id, id),
	)
}
