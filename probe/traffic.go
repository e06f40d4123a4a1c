package probe

// PortUsage is the part of a report that traffic adds.
type PortUsage struct {
	Traffic *Traffic `json:"traffic,omitempty"`
}

// Traffic is what a node's RDMA ports carried over some time.
type Traffic struct {
	// Seconds is 0 where the sources do not say when they were taken. Rates are then null.
	Seconds float64       `json:"seconds"`
	Ports   []PortTraffic `json:"ports"`
}

// PortTraffic is what one port carried, for whichever process. The port is active or belongs to the fabric.
type PortTraffic struct {
	Device string `json:"device"`
	Port   int    `json:"port"`
	Fabric bool   `json:"fabric"`
	Active bool   `json:"active"`
	// RateGbps is the link's, and null while it is down.
	RateGbps *float64 `json:"rate_gbps"`
	Sent     Flow     `json:"sent"`
	Received Flow     `json:"received"`
	// Idle is set where traffic.idle-ports names the port.
	Idle bool `json:"idle,omitempty"`
	// Counters holds the growth of the error and congestion counters that grew, by the kernel's names.
	Counters map[string]uint64 `json:"counters,omitempty"`
}

// Flow is one direction of a port. What its driver does not count is null.
type Flow struct {
	Bytes   *uint64  `json:"bytes"`
	Packets *uint64  `json:"packets"`
	Gbps    *float64 `json:"gbps"`
	// PeakGbps is the highest rate of any interval between two readings.
	PeakGbps *float64 `json:"peak_gbps"`
}
