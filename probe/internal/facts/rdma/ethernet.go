package rdma

import (
	"fmt"
	"strconv"
	"strings"
)

// Link is the Ethernet layer of a physical port beneath RoCE.
type Link struct {
	QoS QoS `json:"qos,omitzero"`
	// FEC is the active mode: "none", "rs", "baser" or "llrs".
	FEC string `json:"fec,omitempty"`
	// Counters holds those of ethtool -S that tell of pauses and losses, and the two of FEC.
	Counters Counters `json:"counters,omitempty"`
	// Optics holds a transceiver's readings. OpticsUnread is set if they take privileges that were lacking.
	Optics       []Reading `json:"optics,omitempty"`
	OpticsUnread string    `json:"optics_unread,omitempty"`
}

// The names under which Link.Counters has FEC's blocks.
const (
	FECCorrected     = "fec_corrected_blocks"
	FECUncorrectable = "fec_uncorrectable_blocks"
)

// Trust is the field of a packet that picks its priority.
type Trust string

// The fields.
const (
	TrustDSCP Trust = "dscp"
	TrustPCP  Trust = "pcp"
)

// QoS is how a port sorts packets into priorities, and which of those it keeps from being dropped.
type QoS struct {
	// PFC has a bit for each lossless priority, if HasPFC says that the driver told.
	HasPFC bool  `json:"has_pfc,omitempty"`
	PFC    uint8 `json:"pfc,omitempty"`
	Trust  Trust `json:"trust,omitempty"`
	// DSCP has a digit for each of the 64 code points: its priority.
	DSCP string `json:"dscp,omitempty"`
	// GlobalPause is set if the port pauses all priorities together.
	GlobalPause bool `json:"global_pause,omitempty"`
}

// Priority returns the one that a traffic class gets where DSCP is trusted.
func (q QoS) Priority(trafficClass int) (priority int, known bool) {
	dscp := trafficClass >> 2
	if q.Trust != TrustDSCP || dscp < 0 || dscp >= len(q.DSCP) {
		return 0, false
	}
	return int(q.DSCP[dscp]-'0') & 7, true
}

// Lossless reports whether PFC is on for a priority.
func (q QoS) Lossless(priority int) bool { return q.PFC>>(priority&7)&1 != 0 }

// Differs reports whether two ports are known to be set up differently.
func (q QoS) Differs(other QoS) bool {
	both := func(a, b string) bool { return a != "" && b != "" && a != b }
	return q.HasPFC && other.HasPFC && (q.PFC != other.PFC || q.PFC == 0 && q.GlobalPause != other.GlobalPause) ||
		both(string(q.Trust), string(other.Trust)) || both(q.DSCP, other.DSCP)
}

// String returns such as "PFC on priority 3, trust dscp, DSCP 26 to priority 5". It names only the code points that are not
// mapped in the usual way, eight to each priority.
func (q QoS) String() string {
	const movedShown = 4
	var parts, lossless []string
	for priority := range 8 {
		if q.Lossless(priority) {
			lossless = append(lossless, strconv.Itoa(priority))
		}
	}
	switch {
	case len(lossless) > 0:
		parts = append(parts, "PFC on priority "+strings.Join(lossless, "+"))
	case q.GlobalPause:
		parts = append(parts, "global pause")
	case q.HasPFC:
		parts = append(parts, "PFC off")
	}
	if q.Trust != "" {
		parts = append(parts, "trust "+string(q.Trust))
	}
	for dscp, moved := 0, 0; dscp < len(q.DSCP) && moved < movedShown; dscp++ {
		if priority, _ := q.Priority(dscp << 2); priority != dscp/8 {
			parts, moved = append(parts, fmt.Sprintf("DSCP %d to priority %d", dscp, priority)), moved+1
		}
	}
	return strings.Join(parts, ", ")
}

// Reading is one of a transceiver's measurements, with the limits that its maker stored in it.
type Reading struct {
	What Quantity `json:"what"`
	// Lane counts from 1, and is 0 for the temperature.
	Lane    int     `json:"lane,omitempty"`
	Value   float64 `json:"value"`
	Alarm   Range   `json:"alarm"`
	Warning Range   `json:"warning"`
}

// Quantity is what a transceiver measures. Light is in milliwatts.
type Quantity string

// The quantities.
const (
	Celsius       Quantity = "temperature"
	ReceivedLight Quantity = "received light"
	SentLight     Quantity = "sent light"
)

// Range is a pair of limits.
type Range struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// Excludes is false for limits that the maker left blank.
func (r Range) Excludes(value float64) bool {
	return r.Low < r.High && (value < r.Low || value > r.High)
}

// Beneath returns the interfaces at the bottom of one: itself, a VLAN's port, or a bond's members.
func (n *Network) Beneath(name string) (physical []*Netdev) {
	const maxStacked = 64
	names := []string{name}
	for i := 0; i < len(names) && i < maxStacked; i++ {
		if netdev := n.Netdev(names[i]); netdev != nil && len(netdev.Lower) == 0 {
			physical = append(physical, netdev)
		} else if netdev != nil {
			names = append(names, netdev.Lower...)
		}
	}
	return physical
}

// QoSOf returns that of the first port beneath an interface.
func (n *Network) QoSOf(name string) (qos QoS, fec string) {
	if physical := n.Beneath(name); len(physical) > 0 {
		return physical[0].Link.QoS, physical[0].Link.FEC
	}
	return QoS{}, ""
}
