package wire

// CellStride is the distance between the places that small writes go to in turn: a cache line.
const CellStride = 64

// PingPongDepth is the depth of a lane that plays ping-pong.
const PingPongDepth = 16

// pageBytes aligns the slots. It is the protocol's, and the same whatever the size of either end's pages.
const pageBytes = 4096

// Layout is the shape of a lane's buffers, which both ends share.
//
// The target has Slots slots, and QP n writes to slot n mod Slots. Each slot's bytes come from its
// own offset in the source, so a write that lands in the wrong slot is caught.
type Layout struct {
	MaxSize int `json:"max_size"`
	Slots   int `json:"slots"`
}

// SlotBytes returns the distance between slots.
func (l Layout) SlotBytes() int { return (l.MaxSize + pageBytes - 1) / pageBytes * pageBytes }

// TargetBytes returns the size of the buffer that takes writes.
func (l Layout) TargetBytes() int { return l.Slots * l.SlotBytes() }

// SourceBytes returns the size of the buffer that writes are read from.
func (l Layout) SourceBytes() int { return l.SourceOffset(l.Slots-1) + l.SlotBytes() }

// SourceOffset returns where the bytes for a slot start in the source.
func (Layout) SourceOffset(slot int) int { return slot * CellStride }

// Cells returns how many places in its slot a write of that size may go to.
func Cells(size int) int {
	if size > CellStride {
		return 1
	}
	return pageBytes / CellStride
}
