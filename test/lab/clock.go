package lab

import (
	"math"
	"sync"
	"time"
)

// tscKHz is the rate of this machine's time stamp counter, which is also the guests'.
// Left to measure that itself, a guest that loses its core at the wrong moment gets a clock many times too fast.
var tscKHz = sync.OnceValue(func() int {
	firstCount, firstTime := timedTSC()
	time.Sleep(100 * time.Millisecond)
	lastCount, lastTime := timedTSC()
	return int(float64(lastCount-firstCount) / lastTime.Sub(firstTime).Seconds() / 1000)
})

// timedTSC keeps the quickest of many readings, since this process too can lose its core during one.
func timedTSC() (count uint64, at time.Time) {
	quickest := time.Duration(math.MaxInt64)
	for range 100 {
		start := time.Now()
		reading := readTSC()
		took := time.Since(start)
		if took < quickest {
			count, at, quickest = reading, start, took
		}
	}
	return count, at
}
