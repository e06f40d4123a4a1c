// Package fleettest runs the ranks of a fleet test, and leaves what rank 0 learns in a fleetrun.Run.
//
// Each rank dials rank 0, and both prove the secret as the ends of a pair test do. From then on rank 0
// asks and the rank answers, with facts only. Every message is an object, so that it can gain fields.
package fleettest

import (
	"cmp"
	"encoding/json"
	"math"
	"time"

	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/remote/wire"
)

const (
	stepLimit = time.Minute
	testLimit = 20 * time.Minute
	// untilTheEnd outlasts any run.
	untilTheEnd = time.Duration(math.MaxInt64 / 2)
)

var (
	// introduce comes first, and agrees on a version as hello does.
	introduce = wire.Op[wire.Versions, introduction]{Name: "fleet.introduce", Limit: stepLimit}
	// askSnapshot tells a rank its name, and gets its snapshot.
	askSnapshot = wire.Op[nodeName, nodeFacts]{Name: "fleet.describe", Limit: stepLimit}
	// offer makes a rank the far end of a test, until withdraw.
	offer    = wire.Op[wire.Nothing, serverPort]{Name: "fleet.offer", Limit: stepLimit}
	withdraw = wire.Op[wire.Nothing, wire.Nothing]{Name: "fleet.withdraw", Limit: stepLimit}
	runTest  = wire.Op[testRequest, fleetrun.PairTest]{Name: "fleet.test", Limit: testLimit}
	// relay passes a request of the pair protocol to the rank's NICs, until withdraw. Rank 0 runs a pattern by it.
	relay = wire.Op[relayed, relayed]{Name: "fleet.relay", Limit: testLimit}
	// awaitStop is answered, with the reason, only if the rank is told to stop. That tells Ctrl-C from a crash.
	awaitStop = wire.Op[wire.Nothing, stopReason]{Name: "fleet.await-stop", Limit: untilTheEnd}
	// dismiss ends a rank's part. It gives the reason, unless the run is simply over.
	dismiss = wire.Op[stopReason, wire.Nothing]{Name: "fleet.dismiss", Limit: 500 * time.Millisecond}
)

type introduction struct {
	// Version is 0 from a rank that speaks none of those on offer. It still says who it is.
	Version int    `json:"version"`
	Rank    int    `json:"rank"`
	Size    int    `json:"size"`
	Job     string `json:"job"`
	fleetrun.Identity
	wire.FeatureList
}

func (i introduction) Validate() error {
	return cmp.Or(wire.Within("the rank", i.Rank, 0, launcher.MaxSize-1), wire.Within("the length of the name", len(i.Name), 0, 255))
}

type nodeName struct {
	Name string `json:"name"`
}

type stopReason struct {
	Reason string `json:"reason,omitempty"`
}

type nodeFacts struct {
	Snapshot json.RawMessage `json:"snapshot"`
	// Slots gives the name of each PCI slot by its address, such as 0000:18:00.
	Slots map[string]string `json:"slots,omitempty"`
	// CPUs counts those that the rank may use.
	CPUs int `json:"cpus"`
}

type relayed struct {
	Op   string          `json:"op,omitempty"`
	Body json.RawMessage `json:"body"`
}

type serverPort struct {
	Port int `json:"port"`
}

type testRequest struct {
	// Host is empty for rank 0, which the caller has its own way to.
	Host     string            `json:"host"`
	Port     int               `json:"port"`
	Settings fleetrun.Settings `json:"settings"`
}
