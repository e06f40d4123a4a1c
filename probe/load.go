package probe

import "time"

// Routes counts one-way flows between two ports, which switches spread over their equal routes.
type Routes struct {
	Flows  int `json:"flows"`
	Failed int `json:"failed"`
	Slow   int `json:"slow"`
	// Timed counts the flows whose speed was measured, and MedianGbps is that of a short burst on one.
	Timed      int       `json:"timed,omitempty"`
	MedianGbps float64   `json:"median_gbps,omitempty"`
	Bad        []BadFlow `json:"bad,omitempty"`
}

// BadFlow is a flow that fails or is slow.
type BadFlow struct {
	Direction Direction `json:"direction"`
	// QP is the sender's QP number. SourcePort is the UDP port, on RoCE v2.
	QP         int `json:"qp"`
	FlowLabel  int `json:"flow_label,omitempty"`
	SourcePort int `json:"source_port,omitempty"`
	// Gbps is 0 for a flow that fails.
	Gbps float64 `json:"gbps"`
}

// Soak is a long load over time.
type Soak struct {
	Start   time.Time `json:"start"`
	Seconds float64   `json:"seconds"`
	// Gbps is the mean rate in each StepSeconds from the start.
	StepSeconds float64   `json:"step_seconds"`
	Gbps        []float64 `json:"gbps"`
	// Outages holds the first of OutageCount, which last DownSeconds together.
	Outages     []Outage `json:"outages"`
	OutageCount int      `json:"outage_count"`
	DownSeconds float64  `json:"down_seconds"`
	Reconnects  int      `json:"reconnects"`
}

// Outage is a time in which nothing got through.
type Outage struct {
	// Link names the ports, where a soak is of several.
	Link string    `json:"link,omitempty"`
	Time time.Time `json:"time"`
	// AtSeconds counts from the start of the soak.
	AtSeconds float64 `json:"at_seconds"`
	Seconds   float64 `json:"seconds"`
	// Ongoing is set if the soak ended first.
	Ongoing bool `json:"ongoing,omitempty"`
	// The counters are how much those of errors and congestion grew at each end, from a few seconds before it to its end.
	LocalCounters  map[string]uint64 `json:"local_counters,omitempty"`
	RemoteCounters map[string]uint64 `json:"remote_counters,omitempty"`
}
