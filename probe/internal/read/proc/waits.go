package proc

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"fabricprobe/internal/pattern"
)

// Their names are cut to 15 bytes, as the kernel has them.
var residents = pattern.New(`^(fabricprobe.*|ibacm|srp_daemon|opensm|rdma-ndd|iwpmd|nvlsm|nv-fabricmanage|nv-hostengine|` +
	`dcgm-exporter|sharp(d|_am)|clx|gpud|nvidia-(smi|persiste|cuda-mps|device-p|imex).*|nvtop|Xorg)$`)

// IsResident reports whether a command keeps a GPU or NIC open without being a job.
func IsResident(command string) bool { return residents.In(command) }

// Wakeups counts the times that a thread has gone to sleep.
func (p Process) Wakeups() int {
	text, _ := p.read("status")
	count, _ := Field(text, "voluntary_ctxt_switches")
	n, _ := strconv.Atoi(count)
	return n
}

// IOBytes returns all that the process has read and written, to files, pipes and sockets.
func (p Process) IOBytes() (total int64) {
	text, _ := p.read("io")
	for _, key := range []string{"rchar", "wchar"} {
		count, _ := Field(text, key)
		n, _ := strconv.ParseInt(count, 10, 64)
		total += n
	}
	return total
}

var callsOnFiles = []int{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64,
	unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_FLOCK, unix.SYS_FCNTL, unix.SYS_FTRUNCATE,
}

// Wait returns the kernel's function in which a thread sleeps, and the file that it called on. Either may be hidden.
func (p Process) Wait() (function, file string) {
	if function, _ = p.read("wchan"); function == "0" {
		function = ""
	}
	function, _, _ = strings.Cut(function, ".") // the compiler's suffix
	var call, first int
	text, _ := p.read("syscall")
	switch _, err := fmt.Sscanf(text, "%d 0x%x", &call, &first); {
	case err != nil:
	case call == unix.SYS_PSELECT6 && first == 0: // Python's sleep, before 3.11
		function = "timed select"
	case slices.Contains(callsOnFiles, call):
		file = p.OpenFile(first)
	}
	return function, file
}

// OpenFile returns the path that a descriptor has open, or "".
func (p Process) OpenFile(fd int) string {
	target, _ := fs.ReadLink(p.fsys, p.Path("fd/"+strconv.Itoa(fd)))
	return target
}
