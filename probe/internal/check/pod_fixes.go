package check

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/internal/prose"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
)

// The fixes that lie in a pod's spec. NODE at the end of a command stands for the pod's node.
var (
	lockFix = []string{
		"# Kubernetes gives capabilities to root alone. In the container's securityContext, set",
		"# runAsUser: 0 and capabilities: {add: [IPC_LOCK]}",
	}
	resourceFix = []string{
		"# Request the cluster's RDMA resource in the container's spec: resources: {limits: {rdma/NAME: 1}}",
		"# Its name is among the node's allocatable resources:",
		"kubectl describe node NODE",
	}
	networkFix = []string{
		"# Give the pod an interface on this NIC, through Multus and the annotation k8s.v1.cni.cncf.io/networks, or set hostNetwork: true",
	}
	shmFix    = []string{"# In the pod's spec, mount an emptyDir: {medium: Memory} at /dev/shm. It counts towards the memory limit."}
	memoryFix = []string{"# In the container's spec, raise resources.limits.memory. A memory-backed /dev/shm counts towards it."}
	cpuFix    = []string{"# Give the pod the CPUs next to the NIC: request a whole node's, or have the topology manager align them."}
)

// specFix returns the fix of a finding whose cause is the pod's spec, and not its node.
func specFix(f Finding, node *facts.Node) []string {
	withheld := func(b facts.Blocked) bool {
		return b.Obstacle == facts.Hidden || b.Obstacle == facts.FileMissing || b.Obstacle == facts.OpenFailed
	}
	switch pod := node.Host.Pod; {
	case f.Rule == "rdma.memlock" && !slices.Contains(f.Subjects, "slurmd"):
		return lockFix
	case f.Rule == "rdma.no-access" && (len(node.RDMA) == 0 && pod.OwnNetwork || slices.ContainsFunc(node.Access.Blocked, withheld)):
		return resourceFix
	case f.Rule == "rdma.gid-unroutable" && pod.OwnNetwork && !pod.HostFiles:
		return networkFix

	}
	return nil
}

type hostLine struct {
	pattern pattern.Pattern
	inPod   []string
}

// hostLines replace the lines of any other fix that speak of another way to run jobs. checktest finds those that lack a row.
var hostLines = []hostLine{
	{pattern.New(`^ulimit -l|LimitMEMLOCK`), lockFix},
	{pattern.New(`container needs /dev/infiniband|--device /dev/infiniband`), resourceFix},
	{pattern.New(`--shm-size`), shmFix},
	{pattern.New(`--cpu-bind=none`), cpuFix},
	{pattern.New(`--mem in Slurm`), memoryFix},
	{pattern.New(`^# The launcher's output says`), []string{
		"# A pod that is Pending waits for a node with its resources. If all have started, raise --join-wait, or open rank 0's port:",
		"kubectl get pods --output wide",
	}},
	{pattern.New(`^(systemctl (enable|status)|journalctl) .*nvidia-`), []string{
		"# Under the GPU Operator, NVIDIA's services run in the node's driver pod, and else on the node itself. Find that pod's log:",
		"kubectl get pods --all-namespaces --field-selector spec.nodeName=NODE",
	}},
}

var (
	// brokenHardware are the rules whose failure makes a node unfit for any job. So does one whose fix says to drain it.
	brokenHardware = []string{"rdma.port-down", "pcie.link-degraded", "pcie.errors", "gpu.missing", "gpu.nvlink-down", "node.unresponsive"}
	drainAdvice    = pattern.New(`^# Drain\b`)
	// ofTheNode are the rules whose commands need the node's own tools and files, and ofTheContainer the exceptions.
	ofTheNode      = pattern.New(`^(pcie|rdma|gpu|verbs|node|host)\.`)
	ofTheContainer = []string{"rdma.provider", "gpu.no-access"}
	runsAnywhere   = pattern.New(`^(#|fabricprobe |kubectl )`)
	overSSH        = pattern.New(`^fabricprobe pair --ssh (\S+)(.*)`)
	underSrun      = pattern.New(`^srun -N (\d+) .*fabricprobe fleet$`)
	podReasons     = strings.NewReplacer(
		"without root; run with sudo, outside any container", "in a pod, unless it runs as root with the capability SYS_ADMIN",
		"a transceiver needs root", "a transceiver needs root with the capability NET_ADMIN",
		"start srun --cpu-bind=none from salloc or sbatch --exclusive, or use mpirun --bind-to none",
		"let the pod use all of the node's CPUs",
	)
)

func podFix(f Finding, node *facts.Node) (fix []string) {
	pod := node.Host.Pod
	if fix := specFix(f, node); fix != nil {
		return aboutNode(pod, fix)
	}
	if f.Severity == probe.Fail && (slices.Contains(brokenHardware, f.Rule) || slices.ContainsFunc(f.Fix, drainAdvice.In)) {
		fix = aboutNode(pod, []string{"# Keep new pods off the node:", "kubectl cordon NODE"})
	}
	rest := reworded(f.Fix, pod)
	switch needsNode := slices.ContainsFunc(rest, func(line string) bool { return !runsAnywhere.In(line) }); {
	case slices.ContainsFunc(rest, func(line string) bool { return strings.HasPrefix(line, "export ") }):
		rest = append(rest, "# In a pod, set variables under the container's env.")
	case needsNode && ofTheNode.In(f.Rule) && !slices.Contains(ofTheContainer, f.Rule):
		fix = append(fix, prose.Advice("What follows is for %s itself, and not for the pod.", cmp.Or(pod.Node, "the node")))
	}
	return append(fix, rest...)
}

// reworded replaces the lines that would not work in a pod.
func reworded(fix []string, pod *facts.Pod) (lines []string) {
	for _, line := range fix {
		row, found := lists.Find(hostLines, func(row hostLine) bool { return row.pattern.In(line) })
		switch far := overSSH.First(line); {
		case found:
			lines = lists.AddNew(lines, aboutNode(pod, row.inPod)...)
		case far[0] != "":
			lines = append(lines,
				prose.Advice("With `fabricprobe serve` in a pod at the far end (%s), and its secret in FABRICPROBE_TOKEN:", far[1]),
				"fabricprobe pair ADDRESS-OF-THAT-POD"+far[2])
		default:
			lines = append(lines, line)
		}
	}
	return lines
}

// podCommand is for a command whose hosts are pods. Those have neither sudo nor ssh.
func podCommand(command string) string {
	if far := overSSH.First(command); far[0] != "" {
		return prose.Command("fabricprobe pair --copy --via %s", "kubectl exec -i "+far[1]+" --") + far[2]
	}
	if nodes := underSrun.First(command)[1]; nodes != "" {
		return "helm install fleet deploy/kubernetes/chart --set image=IMAGE,monitor.enabled=false,fleet.nodes=" + nodes
	}
	return strings.TrimPrefix(command, "sudo ")
}

// aboutNode fills a pod's node into commands, or has kubectl look it up. Where neither can be done, they become advice.
func aboutNode(pod *facts.Pod, lines []string) []string {
	isName := func(name string) bool { return name != "" && !strings.HasPrefix(name, "-") }
	return lists.Map(lines, func(line string) string {
		command, needsName := strings.CutSuffix(line, "NODE")
		switch {
		case !needsName:
			return line
		case isName(pod.Node):
			return command + safetext.Shell(pod.Node)
		case !isName(pod.Name):
			return "# " + line
		}
		lookUp := prose.Command("kubectl get pod %s", pod.Name)
		if pod.Namespace != "" {
			lookUp += " --namespace=" + safetext.Shell(pod.Namespace)
		}
		return command + `"$(` + lookUp + ` --output jsonpath={.spec.nodeName})"`
	})
}
