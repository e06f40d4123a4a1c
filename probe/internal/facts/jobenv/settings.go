package jobenv

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
)

// Settings are a job's on one node, whose own /etc/nccl.conf fills in what the job leaves unset.
type Settings struct {
	Job  *Job
	Node *facts.Node
	// List holds the settings in force, by name. Overridden holds those that lost to another value.
	List, Overridden []Setting
	Slips            []Slip
	Version          Version
	// Topology is the file that NCCL would load, or nil. TopologyError says why a named one cannot be used.
	Topology      *Topology
	TopologyError error

	fabric facts.Fabric
}

// On applies the job to a node. It is not safe for concurrent use.
func (j *Job) On(ctx context.Context, node *facts.Node, fabric facts.Fabric) *Settings {
	s := &Settings{Job: j, Node: node, Version: j.versionOn(node), fabric: fabric}
	user, userSlips := j.userConf.parse(s.Version)
	system, systemSlips := confFile{SystemConf, node.Host.NCCLConf}.parse(s.Version)
	s.Slips = slices.Concat(j.slips, userSlips, systemSlips)
	winners := map[string]Setting{}
	for _, setting := range slices.Concat(j.variables, user, system, j.ucxConf) {
		setting.Value = envnames.Conceal(setting.Name, setting.Value)
		if winner, set := winners[setting.Name]; !set {
			winners[setting.Name] = setting
			s.List = append(s.List, setting)
		} else if winner.Value != setting.Value {
			s.Overridden = append(s.Overridden, setting)
		}
	}
	slices.SortFunc(s.List, func(a, b Setting) int { return strings.Compare(a.Name, b.Name) })
	s.Topology, s.TopologyError = s.loadTopology(ctx)
	return s
}

// Fabric returns the node's fabric ports.
func (s *Settings) Fabric() facts.Fabric { return s.fabric }

// Get returns a variable's setting.
func (s *Settings) Get(name string) (Setting, bool) { return find(s.List, name) }

// Text returns a variable's value. It is empty if the variable is unset or its value unknown.
func (s *Settings) Text(name string) string {
	if setting, _ := s.Get(name); !setting.Unknown {
		return setting.Value
	}
	return ""
}

// Unknown returns those of the variables whose values only a real run could tell.
func (s *Settings) Unknown(names ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		setting, _ := s.Get(name)
		return !setting.Unknown
	})
}

// Int returns a variable as NCCL reads it, or fallback if it is unset.
func (s *Settings) Int(name string, fallback int) int {
	text := s.Text(name)
	if text == "" {
		return fallback
	}
	n, _, ok := ParseInt(text)
	if !ok {
		return fallback
	}
	return n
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

// usable returns the ports that a library can open, in order of PCI address.
func (s *Settings) usable() []facts.Port {
	ports := slices.DeleteFunc(s.Node.Ports(s.fabric.Tree()), func(p facts.Port) bool { return !s.Usable(p) })
	slices.SortStableFunc(ports, func(a, b facts.Port) int { return strings.Compare(a.Device.PCI, b.Device.PCI) })
	return ports
}

// Usable reports whether NCCL and UCX could take a port: it is active, of a link layer that they
// know, and the job may open it.
func (s *Settings) Usable(p facts.Port) bool {
	return p.Active() && (p.IsEthernet() || p.IsInfiniBand()) && !s.Node.Blocked(p.Device.Name)
}
