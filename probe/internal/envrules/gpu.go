package envrules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/rules"
)

const (
	gdrLevelVariable = "NCCL_NET_GDR_LEVEL"
	// dockerShm is what a container gets unless it asks for more.
	dockerShm = 64 << 20
)

// parseLevel returns the farthest PCIe path that a level allows, or 0 for none. NCCL ignores a name that it does not know.
func parseLevel(text string) (farthest pcie.Distance, known bool) {
	switch text {
	case "LOC", "NVL", "NVB", "C2C":
		return 0, true
	case "PIX":
		return pcie.PIX, true
	case "PXB", "P2C", "PXN":
		return pcie.PXB, true
	case "PHB":
		return pcie.PHB, true
	case "SYS":
		return pcie.SYS, true
	}
	if text == "" || text[0] < '0' || text[0] > '9' {
		return pcie.PXB, false
	}
	numbered := []pcie.Distance{0, pcie.PIX, pcie.PXB, pcie.PHB, pcie.SYS}
	n, _, _ := jobenv.ParseInt(text)
	return numbered[min(n, len(numbered)-1)], true
}

func (j *judge) ncclGPUDirect() {
	ports := portsOf(j.onRails(j.nccl))
	if j.gpus == 0 || len(ports) == 0 || !j.known(rules.EnvGDROff, gdrLevelVariable, "NCCL_DMABUF_ENABLE") {
		return
	}
	j.gdrLevel(ports)
	switch modules := j.Node.Host.PeerMemory; {
	case j.Int("NCCL_DMABUF_ENABLE", 1) != 0 || len(modules.List) > 0:
	case modules.Known:
		j.add(rules.EnvGDROff.Finding(probe.Warn, j.quote("NCCL_DMABUF_ENABLE")+" turns off the only way that this node has to GPUDirect RDMA.", "NCCL_DMABUF_ENABLE"),
			[]string{"No peer-memory module is loaded."}, j.unset("NCCL_DMABUF_ENABLE"), prose.Advice("Or load one: modprobe nvidia-peermem"))
	default:
		j.skip(rules.EnvGDROff, "the source has no list of kernel modules", "NCCL_DMABUF_ENABLE")
	}
	if j.Int("NCCL_NET_GDR_READ", 1) == 0 {
		j.add(rules.EnvGDROff.Finding(probe.Info, j.quote("NCCL_NET_GDR_READ")+" stages everything that is sent through host memory.", "NCCL_NET_GDR_READ"),
			nil, j.unset("NCCL_NET_GDR_READ"))
	}
}

// farthestGDR returns the longest path over which NCCL would use GPUDirect RDMA.
func (j *judge) farthestGDR() pcie.Distance {
	text, tree := j.Text(gdrLevelVariable), j.Fabric().Tree()
	level, known := parseLevel(text)
	byDefault := 0
	if j.Version.Minor >= jobenv.C2CSince {
		byDefault = 1
	}
	// A Grace CPU's own NICs count as near.
	if (!known || text == "P2C") && j.Int("NCCL_NET_GDR_C2C", byDefault) != 0 && slices.ContainsFunc(tree.GPUs(), tree.OverC2C) {
		return pcie.PHB
	}
	return level
}

func (j *judge) gdrLevel(ports []facts.Port) {
	level := j.farthestGDR()
	var lost, far []string
	farthest := pcie.Distance(0)
	for _, port := range ports {
		switch distance := j.GPUDistance(port); {
		case level == 0 || distance > level && distance <= pcie.PXB:
			lost = append(lost, port.Name())
		case distance > level && distance != pcie.Unplaced:
			far, farthest = append(far, port.Name()), max(farthest, distance)
		}
	}
	if len(lost) > 0 {
		summary := fmt.Sprintf("%s turns GPUDirect RDMA off on %s.", j.quote(gdrLevelVariable), prose.Count(len(lost), "fabric port"))
		j.add(rules.EnvGDROff.Finding(probe.Warn, summary, append([]string{gdrLevelVariable}, lost...)...), []string{"Their traffic is staged through host memory."},
			j.unset(gdrLevelVariable), prose.Advice("If the job then hangs, `sudo fabricprobe node` shows the ACS or IOMMU fault behind it."))
	}
	if len(far) == 0 {
		return
	}
	fix := append([]string{prose.Advice("Whether it helps depends on the CPU, so measure the job with and without:")}, j.set(gdrLevelVariable, farthest.String())...)
	if j.Node.Host.Platform == facts.VM && j.Topology == nil {
		fix = []string{prose.Advice("A virtual machine hides the real switches. Set NCCL_TOPO_FILE to the vendor's file for this machine type.")}
	}
	summary := fmt.Sprintf("NCCL would not use GPUDirect RDMA on %s, whose path to any GPU leads through a CPU.", prose.Count(len(far), "fabric port"))
	j.add(rules.EnvGDROff.Finding(probe.Info, summary, append([]string{gdrLevelVariable}, far...)...),
		[]string{fmt.Sprintf("The path is %s, and the level is %s.", farthest, level)}, fix...)
}

func (j *judge) ucxGPUDirect() {
	for _, name := range []string{"UCX_IB_GPU_DIRECT_RDMA", "UCX_GPU_DIRECT_RDMA"} {
		if j.gpus > 0 && len(j.ucx) > 0 && slices.Contains([]string{"n", "no", "0", "off"}, strings.ToLower(j.Text(name))) {
			j.add(rules.EnvGDROff.Finding(j.ucxSeverity(), j.quote(name)+" makes UCX stage GPU buffers through host memory.", name), nil, j.unset(name))
		}
	}
}

func (j *judge) topologyFile() {
	const variable = "NCCL_TOPO_FILE"
	if !j.known(rules.EnvTopoFile, variable) {
		return
	}
	gpus := j.Fabric().Tree().GPUs()
	switch file, err := j.Topology, j.TopologyError; {
	case errors.Is(err, jobenv.ErrNotHere):
		j.skip(rules.EnvTopoFile, err.Error()+", so distances are as sysfs gives them", variable)
	case err != nil:
		j.add(rules.EnvTopoFile.Finding(probe.Warn, "NCCL cannot use its topology file.", variable), []string{err.Error() + "."},
			prose.Advice("Make the file readable at that path where the ranks run, or remove %s.", variable))
	case file != nil && len(gpus) > 0 && len(file.GPUs) > 0 && !slices.ContainsFunc(gpus, func(gpu *pcie.Function) bool { return file.Lists(gpu.Address) }):
		j.add(rules.EnvTopoFile.Finding(probe.Warn, file.Path+" is the topology of another kind of machine.", variable),
			[]string{fmt.Sprintf("It lists none of this node's GPUs: its first is at %s, and the node's is at %s.", file.GPUs[0], gpus[0].Address)},
			j.unset(variable), prose.Advice("In a virtual machine, use the vendor's file for this machine type instead."))
	}
}

func (j *judge) sharedMemory() {
	const shm, p2p = "NCCL_SHM_DISABLE", "NCCL_P2P_DISABLE"
	noShm, noP2P := j.Int(shm, 0) == 1, j.Int(p2p, 0) == 1
	for _, process := range j.Node.Processes {
		matters := j.gpus > 0 || process.Role == facts.RoleJob && j.Job.Sets("NCCL_")
		if matters && process.ShmBytes > 0 && process.ShmBytes <= dockerShm {
			j.add(rules.EnvShm.Finding(probe.Warn, "/dev/shm holds only "+prose.Bytes(process.ShmBytes)+", which NCCL's buffers can fill.", "/dev/shm"), nil,
				prose.Advice("Start the container with --shm-size=1g or --ipc=host. In Kubernetes, mount an emptyDir of medium Memory at /dev/shm."))
		}
	}
	switch {
	case j.gpus < 2:
	case noShm && noP2P:
		j.add(rules.EnvShm.Finding(probe.Warn, "With both P2P and shared memory off, the GPUs of one node talk through the network.", shm, p2p), nil, j.unset(shm), j.unset(p2p))
	case noShm:
		j.add(rules.EnvShm.Finding(probe.Info, j.quote(shm)+" sends traffic between GPUs without peer access through the network.", shm), nil, j.unset(shm))
	case noP2P:
		j.add(rules.EnvShm.Finding(probe.Info, j.quote(p2p)+" sends traffic between GPUs through host memory, not NVLink or PCIe peer access.", p2p), nil,
			j.unset(p2p), prose.Advice("If the job then hangs, `sudo fabricprobe node` shows the ACS or IOMMU fault behind it."))
	}
}
