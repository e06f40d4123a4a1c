package rdmacheck

import (
	"fmt"
	"slices"
	"strconv"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The rules about what a job may do with the ports.
var (
	Memlock = check.Define(check.Rule{
		Name:  "rdma.memlock",
		Title: "jobs may lock too little memory",
		Checks: "Reads the limits of slurmd and of the user who ran the command (before sudo), or of the process named by --pid. " +
			"Warns under 1 GiB. Fails at 64 MiB or less for slurmd, a job or a pod. A process with CAP_IPC_LOCK has no limit.",
		Why: "Queues and registered buffers are locked memory. ibv_reg_mr and ibv_create_cq fail with ENOMEM inside the job, while the " +
			"same test passes as root.",
		Fix: "Set LimitMEMLOCK=infinity for slurmd, since services ignore limits.conf. For logins use limits.conf, and for containers " +
			"--ulimit memlock=-1.",
	})
	_        = Ports.Add(portCheck{Order: 80, Rules: check.Rules{Memlock}, Applies: judge.hasDevices, Run: judge.memlock})
	NoAccess = check.Define(check.Rule{
		Name:  "rdma.no-access",
		Title: "a job cannot open a verbs device",
		Checks: "Fails if a fabric device has no file under /dev/infiniband, has one that the user may not read and write, " +
			"is not opened by libibverbs, or if a job (--pid) sees none of the host's devices. " +
			"Warns if a job was given only some of them, or if the node has RDMA NICs and no RDMA device.",
		Why: "NCCL passes over the device without an error. The job falls back to TCP, or hangs because its ranks count different NICs.",
		Fix: "Load ib_uverbs and install rdma-core, whose udev rules make the files 0666. Give a container /dev/infiniband.",
	})
	_ = Ports.Add(portCheck{Order: 90, Rules: check.Rules{NoAccess}, Run: judge.access})
)

const (
	// ampleMemlock is above the host buffers of usual jobs, and under systemd's eighth of RAM on a GPU node.
	ampleMemlock = 1 << 30
	// hopelessMemlock covers the defaults (64 KiB, 8 MiB, 64 MiB), at which NCCL cannot start.
	hopelessMemlock = 64 << 20
)

func (j judge) hasDevices() bool { return len(j.Node.RDMA) > 0 }

func (j judge) memlock() {
	if len(j.Node.Processes) == 0 {
		j.Skip(Memlock, "the source has no process limits")
	}
	for _, process := range j.Node.Processes {
		if process.IPCLock || process.Memlock == facts.Unlimited || process.Memlock >= ampleMemlock {
			continue
		}
		severity := probe.Warn
		inPod := process.Role == facts.RoleUser && j.Node.Host.Pod.Schedules()
		if (process.Role != facts.RoleUser || inPod) && process.Memlock <= hopelessMemlock {
			severity = probe.Fail
		}
		hard := "unlimited"
		if process.MemlockHard != facts.Unlimited {
			hard = prose.Bytes(process.MemlockHard)
		}
		subject, who, fix := memlockOwner(process)
		if inPod {
			subject, who = "job", "The pod"
		}
		evidence := fmt.Sprintf("Process %d (%s) has a soft limit of %s, and a hard one of %s.",
			process.PID, process.Command, prose.Bytes(process.Memlock), hard)
		summary := fmt.Sprintf("%s may lock only %s of memory, too little for RDMA buffers.", who, prose.Bytes(process.Memlock))
		j.add(Memlock.Finding(severity, summary, subject), []string{evidence}, fix...)
	}
}

func memlockOwner(process facts.Process) (subject, who string, fix []string) {
	switch process.Role {
	case facts.RoleSlurmd:
		return "slurmd", "Jobs that slurmd starts", []string{
			"dir=/etc/systemd/system/slurmd.service.d; mkdir -p $dir",
			`printf '[Service]\nLimitMEMLOCK=infinity\n' > $dir/memlock.conf`,
			"systemctl daemon-reload && systemctl restart slurmd",
			prose.Advice("In slurm.conf, set PropagateResourceLimitsExcept=MEMLOCK, or jobs get the login's limit."),
		}
	case facts.RoleJob:
		return "job", fmt.Sprintf("The job (process %d)", process.PID), []string{
			prose.Command("prlimit --pid %s --memlock=unlimited", strconv.Itoa(process.PID)),
			prose.Advice("For later jobs: docker run --ulimit memlock=-1, or LimitMEMLOCK=infinity for slurmd or containerd."),
		}
	}
	if process.MemlockHard == facts.Unlimited {
		fix = []string{"ulimit -l unlimited", prose.Advice("And for later logins:")}
	}
	return "user", fmt.Sprintf("Jobs started from this login (user %d)", process.UID), append(fix,
		`echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/90-memlock.conf`,
		prose.Advice("Then log in again. In a container, start it with --ulimit memlock=-1 instead."))
}

func (j judge) access() {
	access := j.Node.Access
	switch {
	case len(j.Node.RDMA) == 0 && len(access.Blocked) == 0:
		j.driverMissing()
		return
	case !access.Known:
		j.Skip(NoAccess, "the source has no dev/infiniband")
	case access.LibraryError != "":
		j.Skip(NoAccess, access.LibraryError)
	}
	// A scheduler may give a job only the NICs beside its GPUs.
	severity, isJob := probe.Fail, j.Node.Job() != nil || j.Node.Host.Pod.Schedules()
	if isJob && slices.ContainsFunc(j.Fabric.Active(), func(p facts.Port) bool { return !j.Node.Blocked(p.Device.Name) }) {
		severity = probe.Warn
	}
	needed := lists.Filter(access.Blocked, func(b facts.Blocked) bool { return b.Obstacle != facts.NoProvider && j.isNeeded(b.Device) })
	for _, alike := range lists.GroupBy(needed, func(b facts.Blocked) facts.Obstacle { return b.Obstacle }) {
		j.reportBlocked(severity, alike)
	}
}

// isNeeded reports whether jobs may want a device. One whose ports could not be seen may be on the fabric.
func (j judge) isNeeded(device string) bool {
	offFabric := slices.ContainsFunc(j.Fabric.Others, func(p facts.Port) bool { return p.Device.Name == device })
	controlOnly := slices.ContainsFunc(j.Node.RDMA, func(d rdma.Device) bool { return d.Name == device && d.ControlOnly })
	return !controlOnly && !offFabric || len(j.fabricPortsOf(device)) > 0
}

func (j judge) portsOrName(device string) []string {
	if ports := j.fabricPortsOf(device); len(ports) > 0 {
		return ports
	}
	return []string{device}
}

func (j judge) fabricPortsOf(device string) []string {
	return facts.PortNames(lists.Filter(j.Fabric.Ports, func(p facts.Port) bool { return p.Device.Name == device }))
}

func (j judge) reportBlocked(severity probe.Severity, all []facts.Blocked) {
	const evidenceShown = 4
	var devices, subjects []string
	for _, blocked := range all {
		devices, subjects = append(devices, blocked.Device), append(subjects, j.portsOrName(blocked.Device)...)
	}
	evidence := lists.Map(all[:min(len(all), evidenceShown)], func(b facts.Blocked) string { return b.Device + ": " + b.Detail + "." })
	who := "Jobs"
	if job := j.Node.Job(); job != nil {
		who = fmt.Sprintf("The job (process %d)", job.PID)
	} else if j.Node.Host.Pod.Schedules() {
		who = "The pod"
	}
	summary := fmt.Sprintf("%s cannot open %s.", who, prose.List(devices))
	j.add(NoAccess.Finding(severity, summary, subjects...), evidence, j.accessFix(all[0].Obstacle, devices)...)
}

func (j judge) accessFix(obstacle facts.Obstacle, devices []string) []string {
	container := prose.Advice("Start a container with --device /dev/infiniband; in Kubernetes, request an RDMA resource.")
	switch obstacle {
	case facts.Hidden:
		return []string{prose.Advice("Mount /sys in the container, and give it a device of its own or the host's network."), container}
	case facts.NoVerbs:
		return []string{"modprobe ib_uverbs", "echo ib_uverbs > /etc/modules-load.d/ib_uverbs.conf"}
	case facts.FileMissing:
		if j.Node.Job() != nil {
			return []string{container}
		}
		fix := []string{container, "# On a host, make the files again:", "mkdir -p /dev/infiniband; sys=/sys/class/infiniband_verbs"}
		for _, device := range j.Node.RDMA {
			if file := device.VerbsFile; slices.Contains(devices, device.Name) {
				fix = append(fix, prose.Command("mknod -m 0666 %s c $(tr : ' ' < $sys/%s)", "/dev/infiniband/"+file, file+"/dev"))
			}
		}
		return fix
	case facts.Denied:
		return []string{"chmod 0755 /dev/infiniband && chmod 0666 /dev/infiniband/uverbs*",
			prose.Advice("For good, install rdma-core, whose udev rules do that.")}
	}
	return []string{"dmesg -T | tail -n 20", prose.Advice("If the kernel log is clean, a device cgroup may forbid the file."), container}
}

// driverMissing judges a node with no RDMA device. Only InfiniBand cards and NICs beside a GPU
// count, since many an Ethernet NIC can do RDMA and is never meant to.
func (j judge) driverMissing() {
	const infiniBandClass = 0x0207
	tree := j.Fabric.Tree()
	gpus := tree.GPUs()
	meant := lists.Filter(nics(j.Fabric), func(nic *pcie.Function) bool {
		_, distance := facts.NearestGPU(tree, gpus, nic)
		return nic.Class == infiniBandClass || facts.Beside(distance)
	})
	if last := len(meant) - 1; last >= 0 {
		summary := fmt.Sprintf("The node has %s and no RDMA device.", prose.Count(len(meant), "RDMA-capable NIC"))
		j.add(NoAccess.Finding(probe.Warn, summary, facts.Addresses(meant)...),
			[]string{fmt.Sprintf("/sys/class/infiniband is empty, though there is a %s at %s.", meant[last].Model(), meant[last].Address)},
			prose.Advice("Load the NIC's RDMA driver (mlx5_ib, bnxt_re, irdma ...). Installing rdma-core does that at each boot."))
	}
}
