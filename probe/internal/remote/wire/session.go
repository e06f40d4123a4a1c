package wire

import (
	"encoding/json"
	"slices"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
)

// This build speaks every protocol version from the oldest to the newest.
const oldestVersion, newestVersion = 1, 1

const (
	stepLimit = 3 * time.Minute
	runLimit  = MaxDuration + stepLimit
)

// The operations that are about a whole end. Hello comes first.
var (
	Hello  = Op[HelloRequest, HelloReply]{"hello", HandshakeLimit}
	Ping   = Op[Nothing, Pong]{"ping", stepLimit}
	Survey = Op[Nothing, facts.VerbsInventory]{"survey", stepLimit}
	// Facts gives the node's snapshot.
	Facts = Op[Nothing, json.RawMessage]{"facts", stepLimit}
	Usage = Op[PortRequest, rdma.Usage]{"usage", stepLimit}
	State = Op[PortRequest, pairrun.PortState]{"state", stepLimit}
	// Features is unsupported by the first release, which has none.
	Features = Op[Nothing, FeatureList]{"features", stepLimit}
)

// Feature is something that a build can do, and that an older one would ignore in silence.
type Feature string

// The features.
const (
	// FeatureOps is lanes for reads and sends, and FeatureRoutes the route sweep with its flow labels.
	FeatureOps    Feature = "ops"
	FeatureRoutes Feature = "routes"
	// FeatureLongSessions is a session of more than 12 hours.
	FeatureLongSessions Feature = "long-sessions"
	// FeatureFleetLoad is a rank that takes all of pair's settings, and lends its NICs to a pattern.
	FeatureFleetLoad Feature = "fleet-load"
)

// FeatureList is what a build has.
type FeatureList struct {
	Features []Feature `json:"features,omitempty"`
}

// Has reports whether the feature is on the list.
func (l FeatureList) Has(feature Feature) bool { return slices.Contains(l.Features, feature) }

// OwnFeatures returns this build's.
func OwnFeatures() FeatureList {
	return FeatureList{[]Feature{FeatureOps, FeatureRoutes, FeatureLongSessions, FeatureFleetLoad}}
}

// Versions is the range of protocol versions that a build offers.
type Versions struct {
	Oldest int `json:"oldest"`
	Newest int `json:"newest"`
}

// Spoken returns this build's range.
func Spoken() Versions { return Versions{Oldest: oldestVersion, Newest: newestVersion} }

// Agree picks the newest version that this build and the one that offered v both speak.
func (v Versions) Agree() (int, error) {
	version := min(v.Newest, newestVersion)
	if version < max(v.Oldest, oldestVersion) {
		return 0, facts.Faultf(facts.FaultVersionClash, "it speaks protocol versions %d to %d, and was offered %d to %d",
			oldestVersion, newestVersion, v.Oldest, v.Newest)
	}
	return version, nil
}

// CheckChosen returns an error unless the version that the other end picked was on offer.
func CheckChosen(version int) error {
	if version < oldestVersion || version > newestVersion {
		return facts.Faultf(facts.FaultVersionClash, "it chose protocol version %d, which was not offered", version)
	}
	return nil
}

// HelloRequest opens a session.
type HelloRequest struct {
	Versions
	// StallLimit is how long the far end lets a verbs call be stuck.
	StallLimit time.Duration `json:"patience_ns"`
}

// HelloReply names the version that the session uses.
type HelloReply struct {
	Version int `json:"version"`
}

// Pong answers a heartbeat. A worker adds the call that it has been in the longest, if any.
type Pong struct {
	Call   string        `json:"call,omitempty"`
	Device string        `json:"device,omitempty"`
	For    time.Duration `json:"for_ns,omitempty"`
	// Grace is the extra time allowed to a call that is slow even when all is well.
	Grace time.Duration `json:"grace_ns,omitempty"`
}

// PortRequest names a port.
type PortRequest struct {
	Device string `json:"device"`
	Port   int    `json:"port"`
}

// Validate holds the request to its limits.
func (r PortRequest) Validate() error { return Within("port", r.Port, 1, rdma.MaxPorts) }
