package prose

import (
	"fmt"
	"math"
)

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
