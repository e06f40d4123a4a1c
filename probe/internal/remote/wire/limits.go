package wire

import (
	"cmp"
	"fmt"
	"time"
)

// What a caller may ask of an end.
const (
	MaxSize     = 1 << 30
	MaxQPs      = 128
	MaxDepth    = 15000
	MaxPostList = 1024
	MaxInline   = 1024
	// MaxQueued bounds a lane's QPs times their depth, and so the memory of its queues.
	MaxQueued = 32768
	// MaxTargetBytes bounds the buffer that a lane takes writes in. Beyond it, QPs share slots.
	MaxTargetBytes = 1 << 30
	// MaxSessionBytes and MaxLanes bound what one caller holds at a time.
	MaxSessionBytes = 16 << 30
	MaxLanes        = 1024
	MaxCount        = 1_000_000_000_000
	// MaxDuration bounds one measurement, and MaxSession all of a caller's together.
	MaxDuration = 10 * time.Minute
	MaxSession  = MaxSoak + 12*time.Hour
	MaxSoak     = 7 * 24 * time.Hour
	// MinStallLimit and MaxStallLimit bound how long a wait may go without progress.
	MinStallLimit = time.Second
	MaxStallLimit = 2 * time.Minute
)

// DefaultStallLimit is how long a call may be stuck, a peer silent or a link still.
const DefaultStallLimit = 10 * time.Second

// Within returns an error that names the value if it lies outside low to high.
func Within[T cmp.Ordered](name string, value, low, high T) error {
	if value >= low && value <= high {
		return nil
	}
	return fmt.Errorf("%s is %v, and must be from %v to %v", name, value, low, high)
}
