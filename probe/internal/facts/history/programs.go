package history

import (
	"slices"
	"strings"

	"fabricprobe/probe/internal/launcher"
)

// stem cuts "mpiexec.mpich" and "libgomp.so.1" down to "mpiexec" and "libgomp".
func stem(name string) string {
	name, _, _ = strings.Cut(name, ".")
	return name
}

func named(name string, stems ...string) bool { return slices.Contains(stems, stem(name)) }

// isLauncher covers both the commands that start ranks and the daemons that are the ranks' parents.
func isLauncher(name string) bool {
	return launcher.IsCommand(stem(name)) || launcher.OfDaemon(stem(name)) != nil
}

// isClient reports whether the program has a daemon or another node do its work. Jobs also run
// these on the side, so one counts only if it is the whole job.
func isClient(name string) bool {
	return named(name, "docker", "nerdctl", "kubectl", "ssh", "pdsh", "clush", "qsub", "bsub")
}

// isBindingTool reports whether the program's one purpose is to bind the next.
func isBindingTool(name string) bool {
	return named(name, "taskset", "numactl", "hwloc-bind", "likwid-pin")
}

// isWrapper reports whether the process only runs other programs and waits for them.
func (p *Process) isWrapper() bool {
	return named(p.program, "sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "busybox",
		"time", "timeout", "strace", "ltrace", "perf", "nsys", "unshare", "nsenter", "starter", "starter-suid", "tini")
}

// isDaemon reports whether the process's children have nothing to do with each other.
func (p *Process) isDaemon() bool {
	return strings.HasPrefix(p.Name, "containerd") ||
		named(p.Name, "sshd", "sshd-session", "slurmd", "slurmstepd", "dockerd", "conmon", "runc", "crun",
			"systemd", "cron", "crond", "tmux", "screen", "sudo", "su", "login")
}

// pinsBriefly reports whether the library is known to bind its caller for a moment as it starts.
func pinsBriefly(library string) bool {
	return isPSM(library) || named(library, "libhwloc", "libomp", "libiomp5")
}

func isPSM(library string) bool { return named(library, "libpsm2", "libinfinipath") }

// isForeignCode reports whether a call came from a library that acts of its own accord, and not
// from the program, its interpreter, or a library that binds when it is asked to.
func isForeignCode(library string) bool {
	return strings.Contains(library, ".so") && !strings.Contains(library, "python") &&
		!strings.HasPrefix(library, "_psutil") && !named(library, "libhwloc", "libnuma")
}
