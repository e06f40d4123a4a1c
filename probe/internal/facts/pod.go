package facts

// Pod is the Kubernetes pod from inside which a node was read. A name is empty where the pod was not told it.
type Pod struct {
	Name      string `json:"name,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Node      string `json:"node,omitempty"`
	// OwnNetwork is set for a pod without hostNetwork, and OwnProcesses for one without hostPID.
	OwnNetwork   bool `json:"own_network,omitempty"`
	OwnProcesses bool `json:"own_processes,omitempty"`
	// HostFiles is set if the host's /sys was read, from another mount point.
	HostFiles bool `json:"host_files,omitempty"`
	// UnderSlurm is set where the pod is itself a node of a Slurm cluster, which then has the say over jobs.
	UnderSlurm bool `json:"under_slurm,omitempty"`
}

// Schedules reports whether jobs get their devices, limits and nodes from Kubernetes. p may be nil.
func (p *Pod) Schedules() bool { return p != nil && !p.UnderSlurm }

// ID returns NAMESPACE/NAME, or as much of that as is known. p may be nil.
func (p *Pod) ID() string {
	switch {
	case p == nil:
		return ""
	case p.Name == "" || p.Namespace == "":
		return p.Name
	}
	return p.Namespace + "/" + p.Name
}

// String returns such as "pod ml/train-0 on node n1".
func (p *Pod) String() string {
	pod := "a pod"
	if p.Name != "" {
		pod = "pod " + p.ID()
	}
	if p.Node == "" {
		return pod
	}
	return pod + " on node " + p.Node
}
