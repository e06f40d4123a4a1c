package gpuinfo

import (
	"slices"
	"time"
)

// Health is what a GPU knows of its own faults.
type Health struct {
	// ECC is nil if the GPU's memory has none, or has it turned off.
	ECC *ECC `json:"ecc,omitempty"`
	// RemappedRows counts the rows of memory that spares have replaced after uncorrectable errors.
	RemappedRows *int     `json:"remapped_rows,omitempty"`
	Repairs      []Repair `json:"repairs,omitempty"`
	Clocks       *Clocks  `json:"clocks,omitempty"`
	// Recovery is empty if the driver does not say.
	Recovery Recovery `json:"recovery,omitempty"`
	// LinkErrors holds each active NVLink's totals, and NewLinkErrors their growth between two looks, a moment apart.
	LinkErrors    []LinkErrors `json:"link_errors,omitempty"`
	NewLinkErrors []LinkErrors `json:"new_link_errors,omitempty"`
}

// The topics of Health.
const (
	TopicECC        Topic = "ecc"
	TopicClocks     Topic = "clocks"
	TopicLinkErrors Topic = "link-errors"
)

// ECC counts memory errors since the driver was loaded or the GPU reset. UncorrectedEver is over the card's life.
type ECC struct {
	Corrected       uint64 `json:"corrected"`
	Uncorrected     uint64 `json:"uncorrected"`
	UncorrectedEver uint64 `json:"uncorrected_ever"`
}

// Repair is something that the GPU has to do about bad memory, or could not do.
type Repair string

// The pending repairs take a reset. The others mean that the card is worn out.
const (
	RemapPending      Repair = "remap-pending"
	RetirementPending Repair = "retirement-pending"
	SparePending      Repair = "spare-pending" // a memory channel or a TPC
	RemapFailed       Repair = "remap-failed"
	SRAMThreshold     Repair = "sram-threshold"
	Unrepairable      Repair = "unrepairable"
)

// Clocks is how fast a GPU runs, and what holds it back.
type Clocks struct {
	// Reasons holds those that are active. Being idle, and the clocks' own settings, are none.
	Reasons []Slowdown `json:"reasons,omitempty"`
	// SlowedFor is the total time under each reason that the driver counts.
	SlowedFor map[Slowdown]time.Duration `json:"slowed_ns,omitempty"`
	MHz       int                        `json:"mhz,omitempty"`
	MaxMHz    int                        `json:"max_mhz,omitempty"`
	Celsius   int                        `json:"celsius,omitempty"`
	// Watts is the power limit in force.
	Watts        int `json:"watts,omitempty"`
	DefaultWatts int `json:"default_watts,omitempty"`
}

// Slowdown is a reason for lowered clocks.
type Slowdown string

// The reasons. HardwareSlowdown is also set with HardwareThermal and PowerBrake, and for a moment when clocks change.
const (
	PowerCap         Slowdown = "power-cap"
	SoftwareThermal  Slowdown = "software-thermal"
	HardwareSlowdown Slowdown = "hardware"
	HardwareThermal  Slowdown = "hardware-thermal"
	PowerBrake       Slowdown = "power-brake"
)

// Recovery is what the driver asks for after a fault: one of those below, or "drain-p2p", "drain-and-reset", "imex" or "bus-reset".
type Recovery string

// The usual recoveries.
const (
	NoRecovery    Recovery = "none"
	RecoverReset  Recovery = "reset"
	RecoverReboot Recovery = "reboot"
)

// LinkErrors counts one NVLink's errors.
type LinkErrors struct {
	Link       int    `json:"link"`
	Replays    uint64 `json:"replays,omitempty"`
	Recoveries uint64 `json:"recoveries,omitempty"`
	CRC        uint64 `json:"crc,omitempty"`
	// BadPackets and BitErrorRate are NVLink 5's, after its error correction.
	BadPackets   uint64  `json:"bad_packets,omitempty"`
	BitErrorRate float64 `json:"bit_error_rate,omitempty"`
}

// LinkErrorsSince returns the growth on each link that has any. A count that fell was cleared, and says nothing.
func (h Health) LinkErrorsSince(earlier Health) (grown []LinkErrors) {
	for _, now := range h.LinkErrors {
		i := slices.IndexFunc(earlier.LinkErrors, func(l LinkErrors) bool { return l.Link == now.Link })
		if i < 0 {
			continue
		}
		then, since := earlier.LinkErrors[i], func(then, now uint64) uint64 { return now - min(then, now) }
		growth := LinkErrors{
			Link: now.Link, Replays: since(then.Replays, now.Replays), Recoveries: since(then.Recoveries, now.Recoveries),
			CRC: since(then.CRC, now.CRC), BadPackets: since(then.BadPackets, now.BadPackets),
		}
		if growth != (LinkErrors{Link: now.Link}) {
			grown = append(grown, growth)
		}
	}
	return grown
}
