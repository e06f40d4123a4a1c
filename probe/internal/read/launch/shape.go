package launch

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/launcher"
)

// dockerShm is what a container gets unless it asks for more.
const dockerShm = 64 << 20

var (
	// openMPIOptions are those that MPICH's launcher lacks, or that its users spell otherwise.
	openMPIOptions = []string{
		"-H", "--host", "--hostfile", "--map-by", "-npernode", "--npernode", "--allow-run-as-root", "--oversubscribe",
		"--report-bindings", "--tag-output", "--use-hwthread-cpus",
	}
	hydraOptions = []string{"-ppn", "-hosts", "-f", "-launcher", "-bootstrap"}
	coresEach    = regexp.MustCompile(`(?i)\bpe=(\d+)|^core:(\d+)$`)
	size         = regexp.MustCompile(`^(?i)(\d+(?:\.\d+)?)\s*([kmgt]?)i?b?$`)
)

// noteShape takes from an option of a launcher or a container what it says of the job's size and surroundings.
func (c *command) noteShape(tool, option, argument string) {
	switch {
	case isMPI(tool):
		c.mpiShape(option, argument)
	case launcher.SyntaxOf(tool) == launcher.SlurmSyntax:
		c.slurmShape(option, argument)
	case slices.Contains(containers, tool):
		c.containerShape(option, argument)
	case option == "--standalone":
		c.setNodes(1)
	case option == "--nnodes" || option == "--num_nodes" || option == "--num_machines":
		c.setNodes(most(argument))
	}
}

// setNodes lets several win over one: a launcher on each of several nodes may itself start only local ranks.
func (c *command) setNodes(n int) { c.Shape.Nodes = max(c.Shape.Nodes, n) }

// most reads a count, or the upper end of a range. It is 0 for anything else.
func most(text string) int {
	n, _ := strconv.Atoi(text[strings.LastIndexAny(text, "-:")+1:])
	return n
}

func (c *command) mpiShape(option, argument string) {
	if slices.Contains(openMPIOptions, option) && c.Style != jobenv.Hydra {
		c.Style = jobenv.OpenMPI
	}
	c.hydra = c.hydra || slices.Contains(hydraOptions, option)
	switch name := strings.TrimLeft(option, "-"); name {
	case "n", "np":
		c.Shape.Ranks += most(argument)
	case "H", "host", "hosts":
		for host := range strings.SplitSeq(argument, ",") {
			host, _, _ = strings.Cut(host, ":")
			c.hosts = lists.AddNew(c.hosts, host)
		}
		if !strings.Contains(argument, unknownMark) {
			c.setNodes(len(c.hosts))
		}
	case "hostfile", "machinefile", "f":
		c.setNodes(2)
	case "bind-to", "map-by", "rankfile", "cpus-per-proc", "cpu-set":
		if each := coresEach.FindStringSubmatch(argument); each != nil {
			c.Shape.Cores = most(each[1] + each[2])
		} else if name == "bind-to" && (argument == "core" || argument == "hwthread") {
			c.Shape.Cores = max(c.Shape.Cores, 1)
		}
		c.placed = true
	}
}

func (c *command) slurmShape(option, argument string) {
	if len(option) > 2 && option[1] != '-' { // -N2
		option, argument = option[:2], option[2:]
	}
	switch option {
	case "-N", "--nodes":
		c.Shape.Nodes = most(argument)
	case "-c", "--cpus-per-task":
		c.Shape.Cores = most(argument)
	case "--mpi":
		c.Shape.MPI = argument != "none"
	case "--container-image", "--container-name":
		c.enterContainer()
	case "--container-mounts":
		c.mount(argument)
	}
}

func (c *command) containerShape(option, argument string) {
	switch option {
	case "-v", "--volume", "--mount":
		c.mount(argument)
	case "--ipc":
		c.sharesShm = true
	case "--shm-size":
		c.Shape.ShmBytes = 0
		if parts := size.FindStringSubmatch(argument); parts != nil {
			n, _ := strconv.ParseFloat(parts[1], 64)
			c.Shape.ShmBytes = int64(min(n*math.Pow(1024, float64(strings.Index(" kmgt", strings.ToLower(cmp.Or(parts[2], " "))))), 1<<60))
		}
	}
}

func (c *command) enterContainer() { c.Shape.Container = true }

// mount allows for a list that only a real run could tell.
func (c *command) mount(list string) {
	unknown := strings.HasPrefix(list, unknownMark) && !strings.Contains(list, ":")
	c.sharesConf = c.sharesConf || unknown || strings.Contains(list, jobenv.SystemConf) || strings.Contains(list, "/etc:/etc")
	c.sharesShm = c.sharesShm || unknown || strings.Contains(list, "/dev/shm")
}

// noteVariable takes a variable that is no setting of NCCL or UCX.
func (c *command) noteVariable(name, value string) {
	switch name {
	case "OMP_NUM_THREADS":
		c.Shape.Threads = most(value)
	case "OMPI_MCA_pml":
		list, excluded := strings.CutPrefix(value, "^")
		c.Shape.WithoutUCX = !strings.Contains(value, unknownMark) && slices.Contains(strings.Split(list, ","), "ucx") == excluded
	case "OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy":
		c.placed = true
	}
}

// settleShape works out what follows from the whole command.
func (c *command) settleShape() {
	shape := &c.Shape
	shape.Started, shape.OwnEtc = c.launcher != "", shape.Container && !c.sharesConf
	if c.sharesShm {
		shape.ShmBytes = 0
	}
	// Open MPI binds each of one or two ranks to a core, and more ranks to a socket or NUMA node.
	if isMPI(c.launcher) && !c.placed && !c.hydra && c.Style != jobenv.Hydra && (shape.Ranks == 1 || shape.Ranks == 2) {
		shape.Cores, shape.CoresAssumed = 1, true
	}
}
