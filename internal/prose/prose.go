// Package prose holds the turns of phrase that findings and printers share.
package prose

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/safetext"
)

// listShown bounds a list in a sentence.
const listShown = 8

// Advice returns a line of a fix that a shell ignores, whatever the names in it hold.
func Advice(format string, args ...any) string {
	return "# " + safetext.Terminal(fmt.Sprintf(format, args...))
}

// Command returns a line of a fix, with each of the words quoted for a shell.
func Command(format string, words ...string) string {
	return fmt.Sprintf(format, lists.Map(words, func(word string) any { return safetext.Shell(word) })...)
}

// Count returns "1 port" or "2 ports".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List returns "a, b and c", cut short if it is long.
func List(items []string) string {
	switch last := len(items) - 1; {
	case last < 1:
		return strings.Join(items, "")
	case last > listShown:
		return fmt.Sprintf("%s and %d others", strings.Join(items[:listShown], ", "), len(items)-listShown)
	default:
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
}

// Growth returns such as "a +1, b +2", for counters that grew by so much.
func Growth(counters map[string]uint64) string {
	return strings.Join(lists.Map(slices.Sorted(maps.Keys(counters)), func(name string) string {
		return fmt.Sprintf("%s +%d", name, counters[name])
	}), ", ")
}

// Bytes returns a size in the largest binary unit that it fills.
func Bytes(n int64) string {
	size, units := float64(n), []string{"bytes", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.4g %s", size, units[0])
}

// SetInNCCLConf returns the lines of a fix that set a variable for every job on a node. An earlier
// line for the same variable would win, so it is removed.
func SetInNCCLConf(name, value string) []string {
	return []string{
		Command("touch /etc/nccl.conf && sed -i %s /etc/nccl.conf", "/^"+name+"=/d"),
		Command("echo %s >> /etc/nccl.conf", name+"="+value),
	}
}

// ResetDevice returns the fix for a device that has stopped answering its driver.
func ResetDevice() []string {
	return []string{"dmesg -T | grep -iE 'timeout|health|firmware|AER' | tail -n 20",
		Advice("Drain the node, then reset the device or reboot.")}
}

// Rate returns a decimal rate with about three digits, in Mb/s when it is under 1 Gb/s.
func Rate(gbps float64) string {
	if gbps > 0 && gbps < 1 {
		return Figure(gbps*1000) + " Mb/s"
	}
	return Figure(gbps) + " Gb/s"
}

// Figure returns a measured number with about three digits, and no exponent.
func Figure(value float64) string {
	switch {
	case value == 0 || value >= 100:
		return fmt.Sprintf("%.0f", value)
	case value >= 10:
		return fmt.Sprintf("%.1f", value)
	case value >= 0.1:
		return fmt.Sprintf("%.2f", value)
	default:
		return fmt.Sprintf("%.4f", value)
	}
}

// CopyRate gives Gb/s in the unit that people know GPU copies by.
func CopyRate(gbps float64) string { return fmt.Sprintf("%.1f GB/s", gbps/8) }

// Tenths rounds a figure for a report.
func Tenths(x float64) float64 { return math.Round(x*10) / 10 }
