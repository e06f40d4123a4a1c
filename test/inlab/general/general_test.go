//go:build lab

// Package general_test holds every test that two ordinary guests will do for, so that they boot once.
package general_test

import (
	"testing"

	"fabricprobe/test/lab"
)

type labCase struct {
	name string
	test func(*testing.T, *lab.Lab)
}

// Each area also runs alone. Those that leave the guests changed come last.
func TestTwoGuests(t *testing.T) {
	l := lab.Boot(t, lab.Options{})
	t.Run("inventory, with whole GID tables", func(t *testing.T) { inventory(t, l) })
	l.ShortenGIDTables(t)
	for _, area := range []struct {
		name  string
		cases []labCase
	}{
		{"lab", labCases},
		{"simulated device", []labCase{{"a user can move bytes under Yama", testYama}}},
		{"traffic and env", trafficCases},
		{"node", nodeCases},
		{"deploy", deployCases},
		{"health", healthCases},
	} {
		t.Run(area.name, func(t *testing.T) {
			for _, c := range area.cases {
				t.Run(c.name, func(t *testing.T) { c.test(t, l) })
			}
		})
	}
}
