package judge

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/affinity"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/probe/internal/launcher"
)

// knownFix returns the setting that stops a library or a tool from binding, if one is known.
func knownFix(file string) []string {
	switch stem, _, _ := strings.Cut(strings.ReplaceAll(file, "-", "."), "."); stem {
	case "libgomp":
		return []string{
			"# GOMP_CPU_AFFINITY names the same CPUs for every rank. OMP_PLACES keeps inside each rank's own:",
			"unset GOMP_CPU_AFFINITY", "export OMP_PLACES=cores OMP_PROC_BIND=close",
		}
	case "libomp", "libiomp5":
		return []string{"# Let the OpenMP runtime respect the rank's mask:", "unset KMP_AFFINITY GOMP_CPU_AFFINITY", "export OMP_PLACES=cores OMP_PROC_BIND=close"}
	case "libhsa":
		return []string{"# Stop ROCm from giving its threads every CPU, or move to ROCm 6.1.2 or later:", "export HSA_OVERRIDE_CPU_AFFINITY_DEBUG=0"}
	case "libamdhip64":
		return []string{"export AMD_CPU_AFFINITY=0"}
	case "libnccl", "librccl":
		return []string{"# Keep NCCL inside the rank's mask:", "unset NCCL_IGNORE_CPU_AFFINITY NCCL_PROXY_CPUSET"}
	case "libopenblas", "libopenblasp", "libopenblas64_p":
		return []string{"export OPENBLAS_MAIN_FREE=1"}
	case "libucs":
		return []string{"export UCX_VFS_THREAD_AFFINITY=y"}
	case "libnvidia":
		return []string{"# The program calls nvmlDeviceSetCpuAffinity or nvmlDeviceClearCpuAffinity. Drop that call, or the launcher's binding."}
	case "numactl", "libnuma":
		return []string{"# Bind in one place only. To place memory and leave the CPUs alone, use numactl --membind without --cpunodebind."}
	case "taskset":
		return []string{"# Bind in one place only: drop taskset, or the launcher's binding."}
	}
	return nil
}

// stopCulprit is the fix for a call that took a thread outside its rank's CPUs.
func (j *judge) stopCulprit(c *history.Change) []string {
	if c.Cause != history.ByCall {
		return []string{"# Run the audit with --sudo to see which library made the call."}
	}
	if fix := knownFix(j.culprit(c)); fix != nil {
		return fix
	}
	first := "# Turn off the CPU binding in " + j.culprit(c) + ", or make it keep inside the mask that sched_getaffinity returns."
	if hitEndedThread(c) {
		first = "# In " + j.culprit(c) + ", set a new thread's mask with pthread_attr_setaffinity_np before it starts."
	}
	return []string{first, "# Until then, bind the rank again once that code has run, or confine each rank with a cpuset."}
}

// stopPinning is the fix for a call that left many threads on few CPUs.
func (j *judge) stopPinning(c *history.Change) []string {
	name := j.culprit(c)
	if strings.HasPrefix(name, "libgomp") || strings.HasPrefix(name, "libomp") || strings.HasPrefix(name, "libiomp") {
		return []string{
			"# OpenMP's binding pins the main thread, and later threads and forked workers inherit that. Give each rank CPUs of its own, or turn it off:",
			"unset OMP_PROC_BIND OMP_PLACES GOMP_CPU_AFFINITY KMP_AFFINITY",
		}
	}
	return []string{"# Threads and forked workers inherit their creator's mask. Give each CPUs of its own, or stop the binding in " + name + "."}
}

// widen is the fix for a member that was given fewer CPUs than it has busy threads.
func widen(m *member, threads int) []string {
	if m.Rank == nil || !m.bound {
		return []string{fmt.Sprintf("# Give the job %d CPUs, or start fewer threads and workers.", threads)}
	}
	option := map[*launcher.Launcher]string{
		launcher.MPICH:   " (mpiexec -bind-to core:%d)",
		launcher.OpenMPI: " (mpirun --map-by slot:PE=%d, or --bind-to none)",
		launcher.Slurm:   " (srun --cpus-per-task=%d)",
	}[m.group.Launcher]
	if option != "" {
		option = fmt.Sprintf(option, threads)
	}
	return []string{fmt.Sprintf("# Give each rank %d CPUs%s, or start fewer threads (OMP_NUM_THREADS).", threads, option)}
}

// separate is the fix for members that share CPUs or cores.
func (j *judge) separate(members []*member) []string {
	group := members[0].group
	if slices.ContainsFunc(members, func(m *member) bool { return m.explained }) {
		return []string{"# Mend the other finding about the same ranks first, which may be the cause."}
	}
	if slices.ContainsFunc(members, func(m *member) bool { return m.group != group }) {
		return []string{"# Each launcher counts CPUs from the first. Give launches that run side by side different CPUs, or a cpuset each."}
	}
	if c := lastChange(members[0].Main.Main); c != nil && c.Cause == history.ByCall && c.Time > members[0].Main.Intent.Since {
		return []string{"# " + j.culprit(c) + " picks the same CPUs in each. Have the launcher bind each rank first, or turn that binding off."}
	}
	cores := slices.DeleteFunc(slices.Clone(j.Topology.Cores), func(core affinity.Set) bool { return !core.Overlaps(group.Pool) })
	if members[0].Rank != nil && len(cores) > 0 && len(cores) < len(group.Members) {
		return []string{fmt.Sprintf("# The job has %s for %s on this node. Start fewer ranks, or ask for more cores.",
			prose.Count(len(cores), "core"), prose.Count(len(group.Members), "rank"))}
	}
	return []string{"# Give each one cores of its own" + map[*launcher.Launcher]string{
		launcher.MPICH:   ", as mpiexec -bind-to core does",
		launcher.OpenMPI: ", as mpirun --map-by core --bind-to core does",
		launcher.Slurm:   ", as srun --cpu-bind=cores --hint=nomultithread does",
	}[group.Launcher] + ". lscpu -e shows which CPUs share a core."}
}
