package bpf

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// syscallTracepoints returns the IDs of the tracepoints on sched_setaffinity's entry and exit.
func syscallTracepoints() (entry, exit uint64, err error) {
	entry, exit, err = readTracepoints("/sys/kernel/tracing")
	if err == nil {
		return entry, exit, nil
	}
	// Root can read tracefs through a mount that is attached to no folder, so no one else sees it.
	context, err := unix.Fsopen("tracefs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, 0, err
	}
	defer unix.Close(context)
	if err := unix.FsconfigCreate(context); err != nil {
		return 0, 0, err
	}
	mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return 0, 0, err
	}
	defer unix.Close(mount)
	return readTracepoints(fmt.Sprintf("/proc/self/fd/%d", mount))
}

func readTracepoints(tracefs string) (entry, exit uint64, err error) {
	read := func(end string) (uint64, error) {
		text, err := os.ReadFile(tracefs + "/events/syscalls/sys_" + end + "_sched_setaffinity/id")
		if err != nil {
			return 0, err
		}
		return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	}
	entry, entryErr := read("enter")
	exit, exitErr := read("exit")
	return entry, exit, errors.Join(entryErr, exitErr)
}

// attachTracepoint stands in for link.Tracepoint, which finds tracefs only where it is mounted.
func attachTracepoint(program *ebpf.Program, id uint64) (*os.File, error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: id, Size: uint32(unsafe.Sizeof(unix.PerfEventAttr{}))}
	// The event must name an online CPU, though the program then runs on them all.
	var cpu uint32
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0); errno != 0 {
		return nil, errno
	}
	fd, err := unix.PerfEventOpen(&attr, -1, int(cpu), -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	event := os.NewFile(uintptr(fd), "tracepoint")
	if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, program.FD()); err != nil {
		return nil, errors.Join(err, event.Close())
	}
	return event, nil
}
