package bpf

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

func checkRequirements() error {
	var capabilities [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	has := func(capability int) bool { return capabilities[capability/32].Effective&(1<<(capability%32)) != 0 }
	if !has(unix.CAP_SYS_ADMIN) && (!has(unix.CAP_BPF) || !has(unix.CAP_PERFMON)) {
		return fmt.Errorf("%w, since it needs root, or CAP_BPF with CAP_PERFMON", os.ErrPermission)
	}
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		return fmt.Errorf("the kernel was built without BTF (CONFIG_DEBUG_INFO_BTF): %w", errors.ErrUnsupported)
	}
	return nil
}

// memlockChange keeps one Start from taking another's lifted limit for the one to restore.
var memlockChange sync.Mutex

// liftMemlock makes room for the maps, which count against that limit before Linux 5.11. It has
// to be restored, since a job inherits it.
func liftMemlock() (wholly bool, restore func()) {
	var before unix.Rlimit
	memlockChange.Lock()
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before) != nil {
		return false, memlockChange.Unlock
	}
	set := func(soft, hard uint64) bool {
		return unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: soft, Max: hard}) == nil
	}
	wholly = set(unix.RLIM_INFINITY, unix.RLIM_INFINITY)
	if !wholly {
		set(before.Max, before.Max)
	}
	return wholly, func() {
		set(before.Cur, before.Max)
		memlockChange.Unlock()
	}
}

// explain replaces the library's words for EPERM, which blame the memlock limit whatever the cause.
func explain(err error, memlockLifted bool) error {
	if !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("the kernel did not take the programs, which need the BPF features of Linux 5.10: %w", err)
	}
	causes := "under lockdown, seccomp or a user namespace"
	if !memlockLifted {
		causes += ", and before Linux 5.11 for a low memlock limit (ulimit -l)"
	}
	return fmt.Errorf("the kernel refused it, as it does %s: %w", causes, unix.EPERM)
}
