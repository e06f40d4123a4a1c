package fleet

import (
	"cmp"
	"encoding/json"
	"math"
	"time"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/pair"
)

// Each rank dials rank 0, and both prove the secret as the ends of a pair test do. From then on rank 0
// asks and the rank answers, with facts only. Every message is an object, so that it can gain fields.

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
	askSnapshot = wire.Op[naming, description]{Name: "fleet.describe", Limit: stepLimit}
	// offer makes a rank the far end of a test, until withdraw.
	offer    = wire.Op[wire.Nothing, listening]{Name: "fleet.offer", Limit: stepLimit}
	withdraw = wire.Op[wire.Nothing, wire.Nothing]{Name: "fleet.withdraw", Limit: stepLimit}
	runTest  = wire.Op[testRequest, testReply]{Name: "fleet.test", Limit: testLimit}
	// awaitStop is answered, with the reason, only if the rank is told to stop. That tells Ctrl-C from a crash.
	awaitStop = wire.Op[wire.Nothing, parting]{Name: "fleet.await-stop", Limit: untilTheEnd}
	// dismiss ends a rank's part. It gives the reason, unless the run is simply over.
	dismiss = wire.Op[parting, wire.Nothing]{Name: "fleet.dismiss", Limit: 500 * time.Millisecond}
)

type introduction struct {
	// Version is 0 from a rank that speaks none of those on offer. It still says who it is.
	Version int    `json:"version"`
	Rank    int    `json:"rank"`
	Size    int    `json:"size"`
	Job     string `json:"job"`
	// Name is the launcher's for the node, or else the host name.
	Name string `json:"name"`
	// Hardware is equal for ranks that have the same ports.
	Hardware string `json:"hardware"`
}

func (i introduction) Validate() error {
	return cmp.Or(wire.Within("the rank", i.Rank, 0, launcher.MaxSize-1), wire.Within("the length of the name", len(i.Name), 0, 255))
}

type naming struct {
	Name string `json:"name"`
}

type parting struct {
	Reason string `json:"reason,omitempty"`
}

type description struct {
	Snapshot json.RawMessage `json:"snapshot"`
	// Slots gives the name of each PCI slot by its address, such as 0000:18:00.
	Slots map[string]string `json:"slots,omitempty"`
	// CPUs counts those that the rank may use.
	CPUs int `json:"cpus"`
}

type listening struct {
	Port int `json:"port"`
}

type testRequest struct {
	// Host is empty for rank 0, which the caller has its own way to.
	Host     string   `json:"host"`
	Port     int      `json:"port"`
	Settings Settings `json:"settings"`
}

// testReply is what a pair test measured. Its findings have no fixes.
type testReply struct {
	Rails     []probe.Link      `json:"rails"`
	Findings  []probe.Finding   `json:"findings"`
	Unchecked []probe.Unchecked `json:"unchecked"`
}

// pairOptions leaves latency out, since no rule judges it. The GID index holds for both ends, as a job's does.
func (s Settings) pairOptions() pair.Options {
	return pair.Options{
		Tests: []pair.Test{pair.Reach, pair.Bandwidth}, Fabric: s.Fabric, GIDIndex: s.GIDIndex, RemoteGIDIndex: s.GIDIndex, PKeyIndex: s.PKeyIndex,
		SL: &s.SL, TrafficClass: &s.TrafficClass, QPs: s.QPs, Memory: s.Memory, MinGbps: s.MinGbps, Force: s.Force,
	}
}
