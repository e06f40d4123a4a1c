package probe

// Topology is the part of a report that topo adds.
type Topology struct{}
