package kernlog

import (
	"fmt"
	"slices"
)

// Class says whose fault an Xid is, and what it takes to clear. Classes are in order of seriousness.
type Class int

// The classes.
const (
	// FollowOn is the driver cleaning up after something else.
	FollowOn Class = iota
	Harmless
	Application
	// Unlisted is a number that the tables lack, and Degraded a fault that the device works on with.
	Unlisted
	Degraded
	NeedsReset
	NeedsRepair
)

// The Xids that code refers to.
const (
	XidDoubleBit   = 48
	XidNVLink      = 74
	XidOffBus      = 79
	XidContained   = 94
	XidUncontained = 95
	XidGSPTimeout  = 119
	XidGSPError    = 120
	XidRecovery    = 154

	SXidOverheated = 10004
	SXidCooled     = 10005
)

// Meaning is what an Xid or SXid stands for.
type Meaning struct {
	// Words is a noun phrase, such as "a page fault".
	Words string
	Class Class
}

type row struct {
	codes []int
	Meaning
}

func are(class Class, words string, codes ...int) row { return row{codes, Meaning{words, class}} }

// xids follows the actions in NVIDIA's Xid catalogue of October 2025. The classes are ours.
var xids = []row{
	are(Application, "a stalled channel", 8),
	are(Application, "an exception in a kernel, such as an illegal instruction or address", 13),
	are(Application, "a page fault, from an illegal memory access", 31),
	are(Application, "a corrupt command stream", 32),
	are(Application, "a channel that was stopped after the program's own fault", 43),
	are(Application, "a class error in the graphics engine", 69),
	are(FollowOn, "the cleanup after an abort or an earlier error", 45),
	are(FollowOn, "a change of the recovery action", XidRecovery),
	are(FollowOn, "the place of a double-bit error, in DRAM", 171),
	are(FollowOn, "the place of a double-bit error, in SRAM", 172),
	are(Harmless, "a memory row that is marked for remapping", 63),
	are(Harmless, "a high rate of corrected memory errors", 92),
	are(Harmless, "wear of the InfoROM", 93),
	are(Harmless, "a contained memory error, which ends only the program that met it", XidContained),
	are(Harmless, "a corrected error on the C2C link", 121),
	are(Harmless, "an NVLink privilege error", 137),
	are(Harmless, "an NVLink 5 error", 144, 145, 146, 147, 148, 149, 150), // unless the line says Fatal
	are(NeedsReset, "a timeout of the GPU", 46, 158),
	are(NeedsReset, "a double-bit memory error", XidDoubleBit),
	are(NeedsReset, "a halt of its internal controller", 62),
	are(NeedsReset, "an NVLink error", XidNVLink),
	are(NeedsReset, "an uncontained memory error", XidUncontained),
	are(NeedsReset, "a timeout in switching contexts", 109),
	are(NeedsReset, "a security fault", 110),
	are(NeedsReset, "a timeout of its GSP firmware", XidGSPTimeout),
	are(NeedsReset, "an error of its GSP firmware", XidGSPError),
	are(NeedsReset, "an NVLink that failed to train", 136),
	are(NeedsReset, "an unrecovered ECC error", 140),
	are(NeedsReset, "a failure to initialise", 143),
	are(NeedsReset, "an NVLink software error", 155),
	are(NeedsReset, "a retired resource", 156),
	are(NeedsRepair, "a lack of auxiliary power", 54),
	are(NeedsRepair, "a failure to remap a memory row", 64),
	are(NeedsRepair, "a fall off the PCIe bus", XidOffBus),
}

// sxids follows NVIDIA's Fabric Manager guide, as gpud lists it. For the others, the line says whether they are fatal.
var sxids = []row{
	are(NeedsReset, "an error that takes the NVLink fabric down", 12020, 22003, 22011,
		23001, 23002, 23003, 23004, 23005, 23006, 23007, 23008, 23009, 23010, 23011, 23012, 23013, 23014, 23015, 23016, 23017),
	are(NeedsReset, "a fault of an NVLink", 20034),
	are(Degraded, "overheating", SXidOverheated),
	are(FollowOn, "the end of overheating", SXidCooled),
	are(FollowOn, "a routine link interrupt", 22013),
}

// Meaning returns what an Xid or SXid event stands for.
func (e Event) Meaning() Meaning {
	const drainP2P, recoverIMEX = 3, 5
	table, meaning := xids, Meaning{"an error that fabricprobe's table lacks", Unlisted}
	if e.Kind == SXid {
		table, meaning = sxids, Meaning{"an NVSwitch error", Harmless}
	}
	if i := slices.IndexFunc(table, func(r row) bool { return slices.Contains(r.codes, e.Code) }); i >= 0 {
		meaning = table[i].Meaning
	}
	switch {
	case e.Fatal && e.SaysIfFatal() && meaning.Class == Harmless:
		meaning = Meaning{meaning.Words + " that is fatal", NeedsReset}
	case e.Action == drainP2P || e.Action == recoverIMEX:
		meaning = Meaning{"the driver's call for a recovery", Degraded}
	case e.Action != 0:
		meaning = Meaning{"the driver's call for a reset or reboot", NeedsReset}
	}
	return meaning
}

// SaysIfFatal reports whether the number alone does not tell how bad the error is, as with NVLink 5's and most SXids.
func (e Event) SaysIfFatal() bool { return e.Kind == SXid || 144 <= e.Code && e.Code <= 150 }

// Name returns such as "Xid 79".
func (e Event) Name() string {
	if e.Kind == SXid {
		return fmt.Sprint("SXid ", e.Code)
	}
	return fmt.Sprint("Xid ", e.Code)
}

// EndsPrograms reports whether an Xid or SXid takes a program on the device down with it.
func (e Event) EndsPrograms() bool {
	class := e.Meaning().Class
	return class == Application || class == Unlisted || class >= NeedsReset || e.Kind == Xid && e.Code == XidContained
}
