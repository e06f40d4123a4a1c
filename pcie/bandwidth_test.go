package pcie_test

import (
	"math"
	"testing"

	"fabricprobe/pcie"
)

func TestUsableRates(t *testing.T) {
	for _, c := range []struct {
		gen            pcie.Gen
		width, payload int
		want           float64
	}{
		{1, 16, 256, 29}, {2, 8, 256, 29}, {3, 16, 256, 113}, {4, 16, 256, 226}, {5, 16, 256, 451}, {6, 16, 256, 888},
		{4, 16, 0, 226}, {4, 16, 128, 204}, {4, 16, 512, 238}, {5, 4, 256, 113},
		{0, 16, 256, 0}, {4, 0, 256, 0}, {200, 16, 256, 0}, {4, -1, 256, 0},
	} {
		if got := (pcie.Mode{Speed: c.gen, Width: c.width}).Gbps(c.payload); math.Round(got) != c.want {
			t.Errorf("Gen%d x%d with %d-byte payloads carries %.1f Gb/s, want %g", c.gen, c.width, c.payload, got, c.want)
		}
	}
}
