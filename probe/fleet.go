package probe

import "fmt"

// Allocation is the part of a report that fleet adds, beside Links and Comparison.
type Allocation struct {
	Fleet *Fleet `json:"fleet,omitempty"`
}

// Fleet is what became of each node of an allocation.
type Fleet struct {
	// Launcher is "slurm", "openmpi", "mpich", "torchrun", "indexed-job", "jobset", "kubeflow" or "leaderworkerset".
	Launcher string `json:"launcher"`
	// Rounds counts the rounds of disjoint pairs, and Tests the pair tests that gave a result.
	Rounds int `json:"rounds"`
	Tests  int `json:"tests"`
	// Nodes are in order of rank.
	Nodes []FleetNode `json:"nodes"`
	// Exclude is the bad and the missing nodes as a Slurm hostlist.
	Exclude string `json:"exclude,omitempty"`
	// Drain holds the scontrol commands that would drain them, or the kubectl command that would cordon them.
	Drain []string `json:"drain,omitempty"`
	// Loads is what each rail carried with all nodes at once, in a pattern or a soak.
	Loads []FleetLoad `json:"loads,omitempty"`
}

// Pattern says who sends to whom when all nodes run at once.
type Pattern string

// The patterns.
const (
	// PatternPairs is disjoint pairs of nodes.
	PatternPairs Pattern = "pairs"
	// PatternIncast has all send to one.
	PatternIncast   Pattern = "incast"
	PatternAllToAll Pattern = "all-to-all"
	// PatternRing has each send to the next.
	PatternRing Pattern = "ring"
)

// FleetLoad is a pattern on one rail.
type FleetLoad struct {
	Pattern Pattern `json:"pattern"`
	Rail    int     `json:"rail"`
	// Target is the node that an incast goes to.
	Target string `json:"target,omitempty"`
	Op     Op     `json:"op"`
	Size   int    `json:"size"`
	Flows  int    `json:"flows"`
	// Gbps is the total. CeilingGbps is the most that the ports could carry, and AloneGbps what they did in pairs. Each is null if unknown.
	Gbps        float64  `json:"gbps"`
	CeilingGbps *float64 `json:"ceiling_gbps"`
	AloneGbps   *float64 `json:"alone_gbps"`
	// Fairness is Jain's index of the senders' rates: 1 if all are equal, and 1/N if one of N gets everything.
	Fairness float64       `json:"fairness"`
	Senders  []FleetSender `json:"senders"`
	// Counters is how much those of pauses, ECN, retries and errors grew, over all the ports.
	Counters map[string]uint64 `json:"counters,omitempty"`
	Soak     *Soak             `json:"soak,omitempty"`
}

// FleetSender is what one port sent in a pattern.
type FleetSender struct {
	Host string  `json:"host"`
	Port string  `json:"port"`
	Gbps float64 `json:"gbps"`
}

// Standing is the judgement on one node or port of a fleet.
type Standing string

// The standings.
const (
	StandingOK Standing = "ok"
	// StandingBad is a node or port that is itself at fault.
	StandingBad Standing = "bad"
	// StandingSuspect failed its tests, but the fault may be its partner's or the fabric's.
	StandingSuspect Standing = "suspect"
	// StandingUntested has no test that could be judged.
	StandingUntested Standing = "untested"
	// StandingMissing is a node that never joined, died or froze.
	StandingMissing Standing = "missing"
	// StandingDown is a port that is not active, or that dropped out during the tests.
	StandingDown Standing = "down"
)

// FleetNode is one node of an allocation.
type FleetNode struct {
	Rank int `json:"rank"`
	// Host is the launcher's name for the node, or "rank N" for a missing one that it does not name.
	Host string `json:"host"`
	// Pod is the Kubernetes pod that tested it.
	Pod    string   `json:"pod,omitempty"`
	Status Standing `json:"status"`
	// Rules names the findings that make the node bad or missing.
	Rules []string `json:"rules,omitempty"`
	// Ports holds the fabric ports, in order of rail.
	Ports []FleetPort `json:"ports"`
}

// FleetPort is one fabric port, and the sum of its tests.
type FleetPort struct {
	Device string `json:"device"`
	Port   int    `json:"port"`
	// Rail counts from 0, and is the same for the ports that play one role on their nodes.
	Rail   int      `json:"rail"`
	Status Standing `json:"status"`
	GUID   string   `json:"guid,omitempty"`
	PCI    string   `json:"pci,omitempty"`
	// Slot is the firmware's name for the slot that holds the card.
	Slot string `json:"slot,omitempty"`
	// Gbps is the slower direction of the port's best test, in host memory unless only GPU memory was tested, and
	// CeilingGbps that
	// test's ceiling. Each is null if unknown.
	Gbps        *float64 `json:"gbps"`
	CeilingGbps *float64 `json:"ceiling_gbps"`
	// Passed and Failed count its tests. A good port fails beside a bad partner.
	Passed int `json:"passed"`
	Failed int `json:"failed"`
}

// PortName returns the port as findings name it, such as mlx5_0:1.
func (p FleetPort) PortName() string { return fmt.Sprintf("%s:%d", p.Device, p.Port) }
