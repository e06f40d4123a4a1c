package wire

import (
	"cmp"
	"time"
)

// The operations of a route sweep, in which each QP of a lane is a flow with a slot of its own.
var (
	Sweep    = Op[SweepRequest, SweepReply]{"sweep", runLimit}
	Arrivals = Op[Lane, ArrivalsReply]{"arrivals", stepLimit}
	Race     = Op[RaceRequest, RaceReply]{"race", runLimit}
)

// SweepRequest writes once on every QP. One that fails stops no other.
type SweepRequest struct {
	Lane
	Size     int           `json:"size"`
	Seed     uint64        `json:"seed,string"`
	Patience time.Duration `json:"patience_ns"`
}

// Validate holds the request to its limits.
func (r SweepRequest) Validate() error {
	return cmp.Or(Within("size", r.Size, 1, MaxSize), Within("patience", r.Patience, time.Millisecond, MaxStallLimit))
}

// SweepReply has the time of each QP's write, or 0 if it failed.
type SweepReply struct {
	Took []time.Duration `json:"took_ns"`
	// Stood is the longest that a QP which works had to wait meanwhile.
	Stood time.Duration `json:"stood_ns"`
}

// ArrivalsReply says of each slot whether anything was written to it.
type ArrivalsReply struct {
	Arrived []bool `json:"arrived"`
}

// RaceRequest times a burst of writes on each of some QPs, one at a time.
type RaceRequest struct {
	Lane
	QPs        []int         `json:"qps"`
	Size       int           `json:"size"`
	StallLimit time.Duration `json:"patience_ns"`
}

// Validate holds the request to its limits.
func (r RaceRequest) Validate() error {
	return cmp.Or(Within("the number of QPs", len(r.QPs), 1, MaxQPs), Within("size", r.Size, 1, MaxSize),
		Within("patience", r.StallLimit, MinStallLimit, MaxStallLimit))
}

// RaceReply has the median rate of the QPs that there was time for, and the best rate of each that was slow in every try.
type RaceReply struct {
	Timed      int             `json:"timed"`
	MedianGbps float64         `json:"median_gbps"`
	Slow       map[int]float64 `json:"slow,omitempty"`
}
