package probe

// Environment is the part of a report that env adds.
type Environment struct {
	// Env has one entry for each group of nodes on which the job comes out the same.
	Env []EnvGroup `json:"env,omitempty"`
}

// EnvGroup is what NCCL and UCX would do on some nodes.
type EnvGroup struct {
	Hosts []string `json:"hosts"`
	// NCCLVersion is the release, such as "2.21", whose behaviour was assumed.
	NCCLVersion string       `json:"nccl_version"`
	Settings    []EnvSetting `json:"settings"`
	Ports       []EnvPort    `json:"ports"`
	// SocketInterfaces are those of which NCCL would start up over the first that the kernel lists.
	SocketInterfaces []string `json:"socket_interfaces,omitempty"`
	// UCXOutcome is how UCX would reach another node: "rdma", "tcp", or "dies". It is absent if the ports are not known.
	UCXOutcome string `json:"ucx_outcome,omitempty"`
}

// EnvSetting is one NCCL or UCX variable.
type EnvSetting struct {
	Name string `json:"name"`
	// Value is "(hidden)" for a variable that is not known to be free of secrets.
	Value string `json:"value"`
	// Origin is "launch line", "environment", or the path of a configuration file.
	Origin string `json:"origin"`
	// Unknown is set when only a real run could tell the value, which is then shown as written.
	Unknown bool `json:"unknown,omitempty"`
	// Overridden is set when another setting of the same name wins.
	Overridden bool `json:"overridden,omitempty"`
}

// EnvPort is an RDMA port that is active or belongs to the fabric.
type EnvPort struct {
	Device    string `json:"device"`
	Port      int    `json:"port"`
	Fabric    bool   `json:"fabric"`
	Active    bool   `json:"active"`
	LinkLayer string `json:"link_layer,omitempty"`
	// RateGbps is null while the link is down.
	RateGbps *float64 `json:"rate_gbps"`
	// GPUClass is the class of the path to the nearest GPU, as NCCL sees it.
	GPUClass string `json:"gpu_class,omitempty"`
	// NCCL and UCX are null where that library would not take the port.
	NCCL *EnvGID `json:"nccl"`
	UCX  *EnvGID `json:"ucx"`
}

// EnvGID is the GID that a library would use on a port.
type EnvGID struct {
	Index int `json:"gid_index"`
	// Type is "IB", "RoCE v1" or "RoCE v2". Subnet is the GID's, or "link-local".
	Type   string `json:"type,omitempty"`
	Subnet string `json:"subnet,omitempty"`
	// Empty is set when the slot holds no GID.
	Empty bool `json:"empty,omitempty"`
}
