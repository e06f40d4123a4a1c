package probe

import (
	"fmt"
)

// Fabric is the part of a report that pair adds.
type Fabric struct {
	// Links starts with the rails, and goes on with the other pairs of ports, which get the reach test only.
	Links []Link `json:"links,omitzero"`
	// Settings make a job use the rails that work.
	Settings []NodeSettings `json:"settings,omitempty"`
}

// NodeSettings are the environment variables for one node.
type NodeSettings struct {
	Host      string     `json:"host"`
	Variables []Variable `json:"variables"`
}

// Variable is one environment variable.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// LinkStatus is the outcome of testing a link.
type LinkStatus string

// A link is unreachable if not even a small write crosses it, and failed if a later test broke.
const (
	LinkOK          LinkStatus = "ok"
	LinkSlow        LinkStatus = "slow"
	LinkFailed      LinkStatus = "failed"
	LinkUnreachable LinkStatus = "unreachable"
)

// Link is the path between two RDMA ports, and what was measured on it.
type Link struct {
	Local  LinkEnd    `json:"local"`
	Remote LinkEnd    `json:"remote"`
	Status LinkStatus `json:"status"`
	// Faults are what broke or slowed a rail, those that are not GPUOnly first. A rail that loses packets may still be ok.
	Faults []LinkFault `json:"faults,omitempty"`
	// Unjudged says why the speed of a rail could not be judged, such as a job on its port.
	Unjudged string `json:"unjudged,omitempty"`
	// Rail numbers the links whose ports were matched with each other, and is nil for the rest.
	Rail *int `json:"rail,omitempty"`
	// Loopback is set when one port talks to itself, so that no cable or switch is tested.
	Loopback bool `json:"loopback,omitempty"`
	// Transport is "InfiniBand", "RoCE v1" or "RoCE v2".
	Transport    string `json:"transport"`
	MTU          int    `json:"mtu"`
	SL           int    `json:"sl,omitempty"`
	TrafficClass int    `json:"traffic_class,omitempty"`
	// CeilingGbps is the most that the hardware on the path can carry, or nil if that is unknown.
	CeilingGbps *float64 `json:"ceiling_gbps"`
	LimitedBy   string   `json:"limited_by"`
	// The GPU ceiling is that of the same path to the GPUs' memory.
	GPUCeilingGbps *float64    `json:"gpu_ceiling_gbps,omitempty"`
	GPULimitedBy   string      `json:"gpu_limited_by,omitempty"`
	Bandwidth      []Bandwidth `json:"bandwidth"`
	Latency        []Latency   `json:"latency"`
	// Routes is what many flows between the two ports showed, and Soak how the link fared over a long time.
	Routes *Routes `json:"routes,omitempty"`
	Soak   *Soak   `json:"soak,omitempty"`
}

// LinkFault is one link's share of a finding, which may be about several.
type LinkFault struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	// GPUOnly is set when the fault lies with a GPU or the way to it, and not with the fabric.
	GPUOnly  bool     `json:"gpu_only,omitempty"`
	Summary  string   `json:"summary"`
	Evidence []string `json:"evidence,omitempty"`
}

// LinkEnd is one port of a link, and how it was addressed.
type LinkEnd struct {
	Host     string `json:"host"`
	Device   string `json:"device"`
	Port     int    `json:"port"`
	GIDIndex int    `json:"gid_index"`
	// Address is the GID on RoCE, and the LID on InfiniBand.
	Address   string  `json:"address,omitempty"`
	PKeyIndex *int    `json:"pkey_index,omitempty"`
	PCI       string  `json:"pci,omitempty"`
	RateGbps  float64 `json:"rate_gbps,omitempty"`
	// GPU is the PCI address of the GPU whose memory was tested, and Registration is "dma-buf" or "peermem".
	GPU          string `json:"gpu,omitempty"`
	Registration string `json:"registration,omitempty"`
	// CPUs are those that the loops were pinned to, and MemoryNode is the NUMA node that held the buffers.
	CPUs       string `json:"cpus,omitempty"`
	MemoryNode *int   `json:"memory_node,omitempty"`
}

// PortName returns the port as findings name it, such as mlx5_0:1.
func (e LinkEnd) PortName() string { return fmt.Sprintf("%s:%d", e.Device, e.Port) }

// Memory says where a test's buffers were.
type Memory string

// The kinds of memory.
const (
	HostMemory Memory = "host"
	GPUMemory  Memory = "gpu"
)

// Name returns the kind as a sentence has it.
func (m Memory) Name() string {
	if m == GPUMemory {
		return "GPU"
	}
	return string(m)
}

// Direction says which way the data went, as the local end sees it.
type Direction string

// A test of both directions at once gives a reading for each, and their sum as Both.
const (
	Send    Direction = "send"
	Receive Direction = "receive"
	Both    Direction = "both"
)

// Op is the RDMA operation that moves the data.
type Op string

// The operations.
const (
	OpWrite Op = "write"
	OpRead  Op = "read"
	OpSend  Op = "send"
)

// Bandwidth is one reading of RC messages of one size. Rates are decimal, and count payload only.
type Bandwidth struct {
	// Op is empty in reports of releases that had only writes.
	Op        Op        `json:"op,omitempty"`
	Memory    Memory    `json:"memory"`
	Direction Direction `json:"direction"`
	Size      int       `json:"size"`
	QPs       int       `json:"qps"`
	Gbps      float64   `json:"gbps"`
	Mpps      float64   `json:"mpps"`
	PerQPGbps []float64 `json:"per_qp_gbps"`
	// AllRails is set when the other rails were loaded at the same time.
	AllRails bool `json:"all_rails,omitempty"`
	// Writes counts the messages of all QPs, whatever the Op. They took Seconds from the first post to the last completion.
	Writes  uint64  `json:"writes"`
	Seconds float64 `json:"seconds"`
	// Verified is set when the receiver found the payload intact.
	Verified bool `json:"verified"`
	// Loop is how the sender drove its QPs. A sum of two directions has none.
	Loop Loop `json:"loop,omitzero"`
}

// Loop holds the settings that a bandwidth loop ran with.
type Loop struct {
	Threads  int  `json:"threads"`
	TxDepth  int  `json:"tx_depth"`
	PostList int  `json:"post_list"`
	CQMod    int  `json:"cq_mod"`
	Inline   bool `json:"inline"`
	// RelaxedOrdering is set when the receiver asked for PCIe relaxed ordering, of a driver that has it.
	// No call says whether the NIC's firmware then uses it.
	RelaxedOrdering bool `json:"relaxed_ordering"`
}

// Latency is one reading of a write ping-pong. Each time is half a round trip.
type Latency struct {
	Memory   Memory  `json:"memory"`
	Size     int     `json:"size"`
	MinUs    float64 `json:"min_us"`
	P50Us    float64 `json:"p50_us"`
	P99Us    float64 `json:"p99_us"`
	P999Us   float64 `json:"p999_us"`
	MaxUs    float64 `json:"max_us"`
	Samples  uint64  `json:"samples"`
	Verified bool    `json:"verified"`
	// Load is set for a reading taken beside a bandwidth test.
	Load *LatencyLoad `json:"load,omitempty"`
}

// LatencyLoad is what the link carried during a reading of latency, and that reading's median without it.
type LatencyLoad struct {
	Gbps      float64 `json:"gbps"`
	IdleP50Us float64 `json:"idle_p50_us"`
}
