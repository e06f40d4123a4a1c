package rdma

import (
	"io/fs"
	"strconv"
)

// Counters holds a port's counters and hw_counters by file name. A counter that the driver lacks,
// or that could not be read, is absent rather than zero.
type Counters map[string]uint64

// ReadCounters reads one port's counters. It returns nil for a port with no sysfs entry.
func ReadCounters(fsys fs.FS, device string, port int) Counters {
	return readCounters(openPort(fsys, device, port))
}

func readCounters(dir directory) Counters {
	var counters Counters
	for _, group := range []string{"counters", "hw_counters"} {
		for _, name := range dir.list(group) {
			if name == "lifespan" { // a setting: how long the kernel caches the others
				continue
			}
			value, err := strconv.ParseUint(dir.optional(group+"/"+name), 10, 64)
			if err != nil {
				continue
			}
			if counters == nil {
				counters = Counters{}
			}
			counters[name] = value
		}
	}
	return counters
}

// Since returns how much each counter has grown, leaving out those that have not. A counter that
// went down was reset or has wrapped, so its whole present value is growth.
func (c Counters) Since(earlier Counters) Counters {
	growth := Counters{}
	for name, now := range c {
		before, known := earlier[name]
		switch {
		case !known || now == before || now == 0:
		case now > before:
			growth[name] = now - before
		default:
			growth[name] = now
		}
	}
	return growth
}
