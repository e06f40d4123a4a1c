package pairrun

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

const (
	// JudgedSize is the smallest write that can be expected to fill a link.
	JudgedSize = 64 << 10
	// CeilingShare is the share of its ceiling under which a link is slow.
	CeilingShare = 0.8
	// Without a ceiling, it is slow under this share of its siblings. Soft-RoCE varies twofold by itself.
	siblingShare = 0.4
)

// Reading is one run of the bandwidth loop at one end.
type Reading struct {
	Transfer
	Op     probe.Op
	Memory probe.Memory
	// Sender is the end that the data left, which for reads is not the one that ran the loop.
	Sender, Size int
	Loop         Loop
	// Duplex is set if the other end was sending too, and AllRails if the other rails were.
	Duplex, AllRails, Relaxed, Verified bool
	// Counted is set if the run was of a set number of writes, and not of a set time.
	Counted bool
	// Other is the rate of a second run, made because this one looked slow. The better of the two is kept.
	Other *float64
	// Runs has the rate of each run of a reading that was repeated, but for those that were Hindered.
	Runs []float64
	// Aside is set for a run that only shows that the operation works.
	Aside bool
}

// Gbps returns the rate of the payload.
func (r *Reading) Gbps() float64 { return r.Transfer.Gbps(r.Size) }

// GbpsWhileUp is what the run would have read without its outages, which are a finding of their own.
func (r *Reading) GbpsWhileUp() float64 { return Flow{r.Writes(), r.Elapsed - r.Down()}.Gbps(r.Size) }

// UnstarvedGbps is what the run would have read, had the loop always had a CPU too.
func (r *Reading) UnstarvedGbps() float64 {
	return Flow{r.Writes(), max(r.Elapsed-r.Starved-r.Down(), 1)}.Gbps(r.Size)
}

// Hindered reports whether the loop's lack of a CPU cost the run enough to show.
func (r *Reading) Hindered() bool { return r.Starved > r.Elapsed/20 }

// Repeated takes in another run of the same test. The better of the two stays.
func (r *Reading) Repeated(again *Reading) {
	worse, runs := min(r.Gbps(), again.Gbps()), r.Runs
	if r.Other == nil && !r.Hindered() {
		runs = append(runs, r.GbpsWhileUp())
	}
	if !again.Hindered() {
		runs = append(runs, again.GbpsWhileUp())
	}
	if again.Gbps() > r.Gbps() {
		*r = *again
	}
	r.Other, r.Runs = &worse, runs
}

// PerQPGbps gives each QP its own time, so that in a run of a set count the one that ends last shows as slow.
func (r *Reading) PerQPGbps() []float64 {
	return lists.Map(r.Flows, func(flow Flow) float64 {
		if !r.Counted {
			flow.Elapsed = r.Elapsed
		}
		return Rounded(flow.Gbps(r.Size))
	})
}

// Rounded keeps six digits, which is more than any reading is good for.
func Rounded(value float64) float64 {
	short, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 6, 64), 64)
	return short
}

// Describe names a reading's ports, size and memory.
func (t *Trial) Describe(r *Reading) string {
	size := prose.Bytes(int64(r.Size))
	return fmt.Sprintf("%v to %v, %s %ss in %s memory", t.Sides[r.Sender], t.Sides[1-r.Sender], size, cmp.Or(r.Op, probe.OpWrite),
		r.Memory.Name())
}

// Like returns the rail's reading of the same memory, direction and size as r, taken beside the other rails or alone.
func (t *Trial) Like(r *Reading, allRails bool) (*Reading, bool) {
	return lists.Find(t.Readings, func(own *Reading) bool {
		return own.AllRails == allRails && own.Memory == r.Memory && own.Sender == r.Sender && own.Size == r.Size &&
			own.Duplex == r.Duplex && own.Op == r.Op
	})
}

// Judged returns the readings that a rail is judged by: for each memory and direction, the best
// of the large sizes, or else the largest size.
func (t *Trial) Judged(allRails bool) (best []*Reading) {
	for _, r := range t.Readings {
		switch i := slices.IndexFunc(best, func(other *Reading) bool { return other.Memory == r.Memory && other.Sender == r.Sender }); {
		case r.AllRails != allRails || r.Aside:
		case i < 0:
			best = append(best, r)
		case best[i].Size < JudgedSize || r.Gbps() > best[i].Gbps():
			best[i] = r
		}
	}
	return best
}

// Ceiling is a rate, and the part that sets it. The zero value is unknown.
type Ceiling struct {
	Gbps float64
	By   string
	// Unread is an end with a PCIe link of unknown speed on the way, so that the true ceiling may be lower.
	Unread *End
}

// Ceiling is the lowest of both ports and every PCIe hop at both ends. Software has none, nor has
// traffic that never meets a port, nor a GPU whose way to the NIC leads, or may lead, through a CPU, which then sets the pace.
func (t *Trial) Ceiling(memory probe.Memory) (lowest Ceiling) {
	lower := func(gbps float64, format string, args ...any) {
		if gbps > 0 && (lowest.Gbps == 0 || gbps < lowest.Gbps) {
			lowest.Gbps, lowest.By = gbps, fmt.Sprintf(format, args...)
		}
	}
	none := t.Loopback()
	for at, side := range t.Sides {
		path, placed := t.PCIePath(at, memory)
		none = none || side.Software() || side.RateGbps == 0 || memory == probe.GPUMemory && !facts.Beside(path.Distance)
		payload := side.dataGbps() * float64(t.MTU) / float64(t.MTU+t.packetOverhead())
		if links := t.linksInReach(side); links > 1 {
			lower(payload*float64(links), "the %d bonded %g Gb/s links of %v, less headers at MTU %d", links, side.RateGbps, side, t.MTU)
		} else {
			lower(payload, "the %g Gb/s port %v, less headers at MTU %d", side.RateGbps, side, t.MTU)
		}
		if gbps, hop := path.Ceiling(); placed && gbps > 0 {
			lower(gbps, "the PCIe %v link of %s on %s", hop.Working(), hop.Device.Address, side.End.Host)
		} else if placed && !side.Software() {
			lowest.Unread = cmp.Or(lowest.Unread, side.End)
		}
	}
	if none {
		return Ceiling{Unread: lowest.Unread}
	}
	return lowest
}

// linksInReach counts a bond's links only if there are QPs enough to be hashed onto every one.
func (t *Trial) linksInReach(side Side) int {
	const qpsPerLink = 4
	links := side.BondedLinks()
	if len(t.Readings) > 0 && len(t.Readings[0].Flows) < qpsPerLink*links {
		return 1
	}
	return links
}

// packetOverhead returns the bytes on the wire beside each packet's payload.
func (p *Path) packetOverhead() int {
	const (
		transport = 12 + 4          // base header and invariant CRC
		ethernet  = 8 + 14 + 4 + 12 // preamble, header, CRC and gap
		route     = 40              // a global route header, or IPv6's
		ipv4, udp = 20, 8
		link      = 8 + 2 // InfiniBand's local route header and CRC
	)
	switch side := p.Sides[Local]; {
	case side.IsInfiniBand() && p.Global:
		return link + route + transport
	case side.IsInfiniBand():
		return link + transport
	case side.GID.Type == rdma.GIDRoCEv1:
		return ethernet + route + transport
	case side.GID.Address.Is4():
		return ethernet + ipv4 + udp + transport
	}
	return ethernet + route + udp + transport
}

// dataGbps allows for the InfiniBand generations whose rate is that of the signal.
func (p Port) dataGbps() float64 {
	switch {
	case p.IsInfiniBand() && slices.Contains([]string{"SDR", "DDR", "QDR"}, p.Speed):
		return p.RateGbps * 8 / 10
	case p.IsInfiniBand() && p.Speed == "FDR":
		return p.RateGbps * 64 / 66
	}
	return p.RateGbps
}

// PCIePath returns the way from the NIC at that end to its buffers, or false if the tree lacks either.
func (t *Trial) PCIePath(at int, memory probe.Memory) (pcie.Path, bool) {
	switch nic, tree := t.Sides[at].Function(), t.Sides[at].End.Tree; {
	case nic != nil && memory != probe.GPUMemory:
		return tree.HostPath(nic), true
	case nic != nil && t.GPUs[at] != nil:
		return tree.Path(nic, t.GPUs[at]), true
	}
	return pcie.Path{}, false
}

// Fair reports whether a run gave the link a chance: the user may have asked for too little.
func (p *Plan) Fair(r *Reading) bool {
	const shortest, shallowest = 20 * time.Millisecond, 1 << 20
	return r.Size >= JudgedSize && r.Elapsed >= shortest && (p.TxDepth == 0 || r.Loop.Window*r.Size*len(r.Flows) >= shallowest)
}

// Mark is the least that a reading should be. The zero value passes everything.
type Mark struct {
	Gbps float64
	// Basis ends the sentence "it carries too little against ...".
	Basis string
	// Certain is set if no sound link would miss it.
	Certain bool
}

// PassMark returns the mark for one of a rail's readings. The test repeats those that miss it, and the checks judge by it.
func (r *Run) PassMark(t *Trial, reading *Reading) Mark {
	switch c := t.Ceiling(reading.Memory); {
	case r.MinGbps > 0:
		return Mark{r.MinGbps, "the " + prose.Rate(r.MinGbps) + " of --min-gbps", true}
	case !r.Fair(reading):
		return Mark{}
	case c.Gbps > 0:
		return Mark{CeilingShare * c.Gbps, fmt.Sprintf("a ceiling of %s, set by %s", prose.Rate(c.Gbps), c.By), c.Unread == nil}
	}
	var siblings []float64
	for _, other := range r.Rails() {
		if like, found := other.Like(reading, false); found && other != t && t.resembles(other, reading.Memory) {
			siblings = append(siblings, like.Gbps())
		}
	}
	if len(siblings) == 0 {
		return Mark{}
	}
	return Mark{Gbps: siblingShare * Median(siblings), Basis: prose.Rate(Median(siblings)) + " on its sibling rails"}
}

// Median returns the upper one of an even count.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// resembles reports whether two rails should be about as fast.
func (t *Trial) resembles(other *Trial, memory probe.Memory) bool {
	for at, side := range t.Sides {
		ours, _ := t.PCIePath(at, memory)
		theirs, _ := other.PCIePath(at, memory)
		if side.RateGbps != other.Sides[at].RateGbps || (ours.Distance == pcie.SYS) != (theirs.Distance == pcie.SYS) ||
			facts.Beside(ours.Distance) != facts.Beside(theirs.Distance) {
			return false
		}
	}
	return t.Loopback() == other.Loopback()
}

// Slowdown is a rail that is slower beside the others than alone.
type Slowdown struct {
	Rail            *Trial
	Alone, Together *Reading
	// ShortOfCPU is set if the test's own loops account for it.
	ShortOfCPU bool
	// Uplink is a PCIe link at the end At that it fills with other rails, if there is one.
	Uplink *pcie.Function
	At     int
}

func (s Slowdown) String() string {
	alone, together := prose.Rate(s.Alone.Gbps()), prose.Rate(s.Together.Gbps())
	return fmt.Sprintf("%s: %s alone, and %s beside the other rails", s.Rail.Describe(s.Together), alone, together)
}

// Slowdowns leaves out software rails, which always slow each other since they share the CPUs.
func (r *Run) Slowdowns(memories ...probe.Memory) (found []Slowdown) {
	for _, memory := range memories {
		for _, t := range r.Rails() {
			for _, together := range t.Judged(true) {
				alone, ranAlone := t.Like(together, false)
				if together.Memory != memory || !ranAlone || !r.Fair(together) {
					continue
				}
				if mark := CeilingShare * min(alone.Gbps(), t.Ceiling(memory).Gbps); together.Gbps() < mark {
					uplink, at := r.fullUplink(t, together)
					shortOfCPU := together.UnstarvedGbps() >= mark || together.Oversubscribed
					found = append(found, Slowdown{t, alone, together, shortOfCPU, uplink, at})
				}
			}
		}
	}
	return found
}

func (r *Run) fullUplink(t *Trial, reading *Reading) (*pcie.Function, int) {
	for at := range t.Sides {
		path, _ := t.PCIePath(at, reading.Memory)
		for _, hop := range path.Hops {
			users, carried := 0, 0.0
			for _, other := range r.Rails() {
				otherPath, _ := other.PCIePath(at, reading.Memory)
				if like, found := other.Like(reading, true); found && slices.Contains(otherPath.Hops, hop) {
					users, carried = users+1, carried+like.Gbps()
				}
			}
			if most := hop.Gbps(path.Payload); users > 1 && most > 0 && carried >= CeilingShare*most {
				return hop.Device, at
			}
		}
	}
	return nil, 0
}
