// Package fleetrun is rank 0's record of a fleet test. The report is made from it alone.
//
// Snapshots and pair tests are reduced as they come in, so that thousands of nodes fit in memory.
package fleetrun

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/blame"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/launcher/hostlist"
)

// Run is everything that rank 0 has learnt.
type Run struct {
	Place             launcher.Place
	Settings          Settings
	Passive, AllPairs bool
	Ignore            []probe.Ignore
	// Pattern is empty unless all nodes are to run at once, and Soak is for how long, if that is long.
	Pattern probe.Pattern
	Soak    time.Duration
	// Flows are those of the pattern.
	Flows []*Flow
	// Baseline is nil unless an earlier report was given, and Switches unless Slurm's topology was.
	Baseline *pairrun.Baseline
	Switches []Switch
	// Like is the known-good node, if one was given. Reference is the one that the others were held against.
	Like, Reference *profile.Node
	// Address is where the ranks were to call, and Waited is for how long.
	Address string
	Waited  time.Duration

	Nodes                    []*Node
	ExtraRanks, WrongSecrets int

	// Series holds the rounds, and Verdict what they showed of each port. A passive run has neither.
	Series              *blame.Series
	Verdict             *blame.Verdict
	Tests, LinksLeftOut int
	Links               []probe.Link
	// PairFindings are the pair tests' findings that blame no rail, and Skips what those tests left unchecked.
	PairFindings []*PairFinding
	Skips        Skips
	// CutShort is why the run ended early.
	CutShort string
}

// Settings are those of every pair test.
type Settings struct {
	Fabric       []string     `json:"fabric,omitempty"`
	GIDIndex     *int         `json:"gid_index,omitempty"`
	PKeyIndex    *int         `json:"pkey_index,omitempty"`
	SL           int          `json:"sl,omitempty"`
	TrafficClass int          `json:"traffic_class,omitempty"`
	QPs          int          `json:"qps,omitempty"`
	Memory       probe.Memory `json:"memory,omitempty"`
	MinGbps      float64      `json:"min_gbps,omitempty"`
	Force        bool         `json:"force,omitempty"`

	Tests       []string        `json:"tests,omitempty"`
	Op          probe.Op        `json:"op,omitempty"`
	Quick       bool            `json:"quick,omitempty"`
	Size        int             `json:"size,omitempty"`
	AllSizes    bool            `json:"all_sizes,omitempty"`
	Direction   probe.Direction `json:"direction,omitempty"`
	Iterations  uint64          `json:"iterations,omitempty"`
	Duration    time.Duration   `json:"duration_ns,omitempty"`
	TxDepth     int             `json:"tx_depth,omitempty"`
	PostList    int             `json:"post_list,omitempty"`
	CQMod       int             `json:"cq_mod,omitempty"`
	MTU         int             `json:"mtu,omitempty"`
	QPTimeout   *int            `json:"qp_timeout,omitempty"`
	GPU         string          `json:"gpu,omitempty"`
	SkipVerify  bool            `json:"skip_verify,omitempty"`
	FromEnv     bool            `json:"from_env,omitempty"`
	Launch      string          `json:"launch,omitempty"`
	NCCLVersion string          `json:"nccl_version,omitempty"`
}

// Later reports whether any setting is one that the first release would ignore.
func (s Settings) Later() bool {
	s.Fabric, s.GIDIndex, s.PKeyIndex, s.SL, s.TrafficClass, s.QPs, s.Memory, s.MinGbps, s.Force = nil, nil, nil, 0, 0, 0, "", 0, false
	return !reflect.ValueOf(s).IsZero()
}

// Node is what rank 0 keeps of one node.
type Node struct {
	Rank int
	// Name is unique in the fleet. Host is the one that a scheduler knows, or empty if there is none.
	Name, Host string
	// Pod is the one that its rank ran in, or nil.
	Pod *facts.Pod
	// Absence is how its rank was lost, and AbsenceRound the round that was under way, or 0.
	Absence       Absence
	AbsenceDetail string
	AbsenceRound  int
	// Unread is why it could not be probed, Unsaved why its snapshot was not written, and Untested why a test last gave no result.
	Unread, Unsaved, Untested string

	// Profile is nil unless the node was probed. Probe holds the node probe's findings, unchecked rules and notes.
	Profile *profile.Node
	Probe   probe.Report
	// Ports are the fabric ports. Active are those that take part in tests, by their index in a blame.Port.
	Ports, Active []*Port
	// CPUs counts those that the rank may use, of OnlineCPUs.
	CPUs, OnlineCPUs int
}

// Port is a fabric port.
type Port struct {
	probe.FleetPort
	// DroppedOutIn is the first round in which it missed a test after it had been in one, or 0.
	DroppedOutIn int
	wasTested    bool
}

// Absence is a way of losing a rank.
type Absence int

// The absences.
const (
	Present Absence = iota
	NeverJoined
	// Refused called, but too late or in another protocol version.
	Refused
	Died
	Froze
	ToldToStop
	// NotAwaited had not joined when the whole run was stopped.
	NotAwaited
)

// Missing reports whether the rank was lost, and not merely stopped.
func (n *Node) Missing() bool {
	return n.Absence != Present && n.Absence != ToldToStop && n.Absence != NotAwaited
}

// Identity is how a rank describes its node.
type Identity struct {
	// Name is the launcher's for the node, or else the host name.
	Name string `json:"name"`
	// Hardware is equal for ranks that have the same ports.
	Hardware string `json:"hardware"`
}

// AddNodes makes one node of the ranks that share an identity, which is nil for a rank that did not come.
func (r *Run) AddNodes(ranks []*Identity) {
	seen, uses := map[Identity]bool{}, map[string]int{}
	for rank, identity := range ranks {
		switch {
		case identity == nil:
			r.Nodes = append(r.Nodes, &Node{Rank: rank, Absence: NeverJoined})
		case seen[*identity]:
			r.ExtraRanks++
		default:
			seen[*identity] = true
			uses[identity.Name]++
			r.Nodes = append(r.Nodes, &Node{Rank: rank, Host: identity.Name})
		}
	}
	for _, n := range r.Nodes {
		// A name that another rank has claimed shows that ranks were not placed in the list's order.
		if expected := r.Place.Nodes; n.Absence != Present && n.Rank < len(expected) && uses[expected[n.Rank]] == 0 {
			n.Host = expected[n.Rank]
		}
		n.Name = cmp.Or(n.Host, fmt.Sprint("rank ", n.Rank))
		if n.Host != "" && uses[n.Host] > 1 {
			n.Name = fmt.Sprintf("%s.rank%d", n.Host, n.Rank)
		}
		if !hostlist.Plain(n.Host) {
			n.Host = ""
		}
	}
}

// FileName is that of the node's saved snapshot.
func (n *Node) FileName() string {
	if n.Host == "" {
		return fmt.Sprintf("rank%d.json", n.Rank)
	}
	return n.Name + ".json"
}

// SetPorts takes the node's fabric ports.
func (n *Node) SetPorts(ports []probe.FleetPort) {
	n.Ports = lists.Map(ports, func(port probe.FleetPort) *Port { return &Port{FleetPort: port} })
	n.Active = lists.Filter(n.Ports, func(port *Port) bool { return port.Status != probe.StandingDown })
}

// NumberRails numbers each node's ports as the reference's in the same role are. The others follow those.
func (r *Run) NumberRails(groups []probe.NodeGroup) {
	railsOf := map[string][]probe.Rail{}
	for _, group := range groups {
		for _, name := range group.Hosts {
			railsOf[name] = group.Rails
		}
	}
	for _, n := range r.Nodes {
		rails, compared := railsOf[n.Name]
		unmatched := len(groups[0].Rails)
		for _, port := range n.Ports {
			if twin, _ := lists.Find(rails, func(r probe.Rail) bool { return r.Port == port.PortName() }); twin.Rail != nil {
				port.Rail = *twin.Rail
			} else if compared {
				port.Rail, unmatched = unmatched, unmatched+1
			}
		}
	}
}

// Probed returns the nodes whose facts came.
func (r *Run) Probed() []*Node {
	return lists.Filter(r.Nodes, func(n *Node) bool { return n.Profile != nil })
}

// Port returns a port of the series.
func (r *Run) Port(p blame.Port) *Port { return r.Nodes[p.Node].Active[p.Index] }

// Accepts reports whether the user has accepted such a finding.
func (r *Run) Accepts(rule string, subjects ...string) bool {
	alone := probe.Report{Findings: []probe.Finding{{Rule: rule, Subjects: subjects}}}
	alone.Ignore(r.Ignore)
	return len(alone.Ignored) > 0
}

// Names returns the nodes' names.
func Names(nodes ...*Node) []string { return lists.Map(nodes, func(n *Node) string { return n.Name }) }

// List names nodes in a sentence: as a hostlist, cut short if it is long.
func List(names []string) string {
	const longest = 60
	list := hostlist.Compress(names)
	if cut := strings.LastIndex(list[:min(len(list), longest)], ","); len(list) > longest && cut > 0 {
		return list[:cut] + ",..."
	}
	return list
}
