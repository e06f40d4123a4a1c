package jobenv

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
)

// Settings are a job's on one node, whose own /etc/nccl.conf fills in what the job leaves unset.
type Settings struct {
	Job     *Job
	Node    *facts.Node
	Fabric  facts.Fabric
	Version Version
	// List holds the settings in force, by name. Overridden holds those that lost to another value.
	List, Overridden []Setting
	// Lost holds the settings that were meant for the ranks, and that none gets.
	Lost     []Setting
	Mistakes []Mistake
	// Topology is the file that NCCL would load, or nil. TopologyError says why a named one cannot be used.
	Topology      *Topology
	TopologyError error

	GPUs []*pcie.Function
	// Ports are all of the node's, and Rails the fabric ports that the job could take now.
	Ports, Rails []facts.Port
	// NCCLPorts and UCXPorts are those that each library would open, in order of PCI address.
	// A connection of UCX's uses the nearest few.
	NCCLPorts, UCXPorts []Choice
	// UCX is what becomes of UCX's connections to other nodes.
	UCX Fate
}

// On applies the job to a node. Among the settings of the configuration files, the first of a name wins.
func (j *Job) On(node *facts.Node, fabric facts.Fabric, version Version, fromFiles []Setting) *Settings {
	s := &Settings{Job: j, Node: node, Fabric: fabric, Version: version, GPUs: fabric.Tree().GPUs(), Ports: node.Ports(fabric.Tree())}
	winners := map[string]Setting{}
	for _, setting := range append(slices.Collect(maps.Values(j.Vars)), fromFiles...) {
		setting.Value = envnames.Redact(setting.Name, setting.Value)
		if winner, set := winners[setting.Name]; !set {
			winners[setting.Name] = setting
		} else if winner.Value != setting.Value {
			s.Overridden = append(s.Overridden, setting)
		}
	}
	s.List = slices.SortedFunc(maps.Values(winners), func(a, b Setting) int { return strings.Compare(a.Name, b.Name) })
	usable := lists.Filter(s.Ports, s.usable)
	slices.SortStableFunc(usable, func(a, b facts.Port) int { return strings.Compare(a.Device.PCI, b.Device.PCI) })
	s.Rails, s.NCCLPorts = lists.Filter(fabric.Ports, s.usable), s.ncclPorts(usable)
	s.UCXPorts, s.UCX = s.ucxPorts(usable), s.ucxFate(usable)
	s.Lost = lists.Filter(j.Lost, func(lost Setting) bool { return s.Text(lost.Name) != lost.Value })
	for i, lost := range s.Lost {
		s.Lost[i].Value = envnames.Redact(lost.Name, lost.Value)
	}
	return s
}

// AllRails returns Rails and the fabric ports that are down. A list of ports must name those too, or it loses them for good.
func (s *Settings) AllRails() []facts.Port {
	return lists.Filter(s.Fabric.Ports, func(p facts.Port) bool { return !s.Node.Blocked(p.Device.Name) })
}

// Get returns a variable's setting, or the zero value if it is unset.
func (s *Settings) Get(name string) Setting {
	setting, _ := lists.Find(s.List, func(setting Setting) bool { return setting.Name == name })
	return setting
}

// Has reports whether a variable is set, if only to nothing.
func (s *Settings) Has(name string) bool { return s.Get(name).Name != "" }

// Text returns a variable's value. It is empty if the variable is unset or its value unknown.
func (s *Settings) Text(name string) string {
	if setting := s.Get(name); !setting.Unknown {
		return setting.Value
	}
	return ""
}

// Unknown returns those of the variables whose values only a real run could tell.
func (s *Settings) Unknown(names ...string) []string {
	return lists.Filter(names, func(name string) bool { return s.Get(name).Unknown })
}

// Int returns a variable as NCCL reads it, or fallback if it is unset.
func (s *Settings) Int(name string, fallback int) int {
	text := s.Text(name)
	if n, _, ok := ParseInt(text); ok && text != "" {
		return n
	}
	return fallback
}

// ParseInt is C's strtoll with base 0: it reads the number that text starts with, which is 0 if
// there is none, and returns the rest. ok is false if the number is out of range.
func ParseInt(text string) (n int, rest string, ok bool) {
	number := strings.TrimLeft(text, " \t\r\n")
	sign := ""
	if strings.HasPrefix(number, "-") || strings.HasPrefix(number, "+") {
		sign, number = number[:1], number[1:]
	}
	base, digits := 10, "0123456789"
	if len(number) > 2 && strings.EqualFold(number[:2], "0x") {
		base, digits, number = 16, "0123456789abcdefABCDEF", number[2:]
	} else if strings.HasPrefix(number, "0") {
		base, digits = 8, "01234567"
	}
	rest = strings.TrimLeft(number, digits)
	if rest == number {
		return 0, text, true
	}
	value, err := strconv.ParseInt(sign+strings.TrimSuffix(number, rest), base, 64)
	return int(value), rest, err == nil
}

// Link holds how NCCL would set up its queue pairs. The values are as set, and may be out of range.
type Link struct {
	TrafficClass, SL, PKeyIndex int
	QPs, Timeout, RetryCount    int
	// CrossNIC is 0 (a ring keeps to one rail), 1 (it may cross) or 2 (it crosses if that is faster).
	CrossNIC int
}

// Link returns the settings of NCCL's connections, with its defaults for those unset.
func (s *Settings) Link() Link {
	timeout := 14
	if s.Version.Minor >= timeout20Since {
		timeout = 20
	} else if s.Version.Minor >= timeout18Since {
		timeout = 18
	}
	return Link{
		TrafficClass: max(0, s.Int("NCCL_IB_TC", 0)),
		SL:           max(0, s.Int("NCCL_IB_SL", 0)),
		PKeyIndex:    s.Int("NCCL_IB_PKEY", 0),
		QPs:          s.Int("NCCL_IB_QPS_PER_CONNECTION", 1),
		Timeout:      s.Int("NCCL_IB_TIMEOUT", timeout),
		RetryCount:   s.Int("NCCL_IB_RETRY_CNT", 7),
		CrossNIC:     s.Int("NCCL_CROSS_NIC", 2),
	}
}

// Choice is a port that a library would take.
type Choice struct {
	facts.Port
	GIDIndex int
	// Forced is set when a variable gave the index, which may then be that of an empty slot.
	Forced bool
}

// usable reports whether NCCL and UCX could take a port: it is active, of a link layer that they
// know, and the job may open it.
func (s *Settings) usable(p facts.Port) bool {
	return p.MayBeActive() && (p.IsEthernet() || p.IsInfiniBand()) && !s.Node.Blocked(p.Device.Name)
}
