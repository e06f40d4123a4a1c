// Package local says where this process stands: on which machine, in which pod, and where that machine's files are.
package local

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// RootVariable names a folder in which a container has the host's sys/, proc/ or both.
const RootVariable = "FABRICPROBE_HOST_ROOT"

// Files returns the running machine's root folder, with the host's /sys and /proc in place of a container's if it was given them.
func Files() fs.FS {
	if host := os.Getenv(RootVariable); host != "" {
		return overlay("/", host)
	}
	return os.DirFS("/")
}

// CheckRoot refuses a host root that holds nothing, which would pass for a machine without devices.
func CheckRoot() error {
	host := os.Getenv(RootVariable)
	if files := overlay("/", host); host != "" && !files.sys && !files.proc {
		return fmt.Errorf("$%s is %s, which holds neither the host's sys nor its proc: mount /sys at %s",
			RootVariable, host, filepath.Join(host, "sys"))
	}
	return nil
}

// OtherNetwork reports whether Files shows the interfaces of another network namespace than this process's.
// Netlink would then answer about other interfaces of the same names.
func OtherNetwork() bool {
	host := os.Getenv(RootVariable)
	return host != "" && overlay("/", host).otherNetwork
}

// layers is a container's files, with some of them taken from the host.
type layers struct {
	own, host               fs.FS
	sys, proc, otherNetwork bool
}

func overlay(own, host string) layers {
	l := layers{own: os.DirFS(own), host: os.DirFS(host)}
	_, sysErr := fs.Stat(l.host, "sys/class")
	_, procErr := fs.Stat(l.host, "proc/1")
	l.sys, l.proc = sysErr == nil, procErr == nil

	// Each network namespace has a loopback of its own in sysfs.
	const loopback = "sys/class/net/lo"
	ours, ourErr := fs.Stat(l.own, loopback)
	theirs, theirErr := fs.Stat(l.host, loopback)
	l.otherNetwork = ourErr == nil && theirErr == nil && inode(ours) != inode(theirs)
	return l
}

// route leaves to the container what is about it: its cgroup, and the processes, whose IDs count in its own namespace.
func (l layers) route(name string) (fs.FS, string) {
	below := func(folder string) bool { return name == folder || strings.HasPrefix(name, folder+"/") }
	rest, inProc := strings.CutPrefix(name, "proc/")
	switch {
	case below("sys/fs/cgroup"):
	case below("sys") && l.sys:
		return l.host, name
	// In any /proc, these show the reader's own network. Process 1 has the host's routes, and nothing has its settings.
	case l.otherNetwork && (below("proc/net") || below("proc/sys/net")):
		return l.host, "proc/1/" + rest
	case below("proc/self") || below("proc/thread-self") || strings.IndexAny(rest, "0123456789") == 0:
	case inProc && l.proc:
		return l.host, name
	}
	return l.own, name
}

func (l layers) Open(name string) (fs.File, error) {
	files, name := l.route(name)
	return files.Open(name)
}

func (l layers) Stat(name string) (fs.FileInfo, error)      { return fs.Stat(l.route(name)) }
func (l layers) Lstat(name string) (fs.FileInfo, error)     { return fs.Lstat(l.route(name)) }
func (l layers) ReadLink(name string) (string, error)       { return fs.ReadLink(l.route(name)) }
func (l layers) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(l.route(name)) }

// inode leaves the device out, which differs between two mounts of sysfs.
func inode(info fs.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}
