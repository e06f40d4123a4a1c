package pcie

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Gen is a link speed, by the PCIe generation that introduced it. Zero is unknown.
type Gen uint8

var gigatransfers = []float64{0, 2.5, 5, 8, 16, 32, 64}

func genOf(code uint32) Gen {
	if code >= uint32(len(gigatransfers)) {
		return 0
	}
	return Gen(code)
}

// parseGen reads the start of "16GT/s" or "16.0 GT/s PCIe".
func parseGen(s string) Gen {
	number, _, _ := strings.Cut(s, "GT/s")
	rate, _ := strconv.ParseFloat(strings.TrimSpace(number), 64)
	return Gen(max(0, slices.Index(gigatransfers, rate)))
}

// GTs returns the signalling rate of one lane in GT/s, or 0 if unknown.
func (g Gen) GTs() float64 { return gigatransfers[genOf(uint32(g))] }

// Mode is a link's speed and width.
type Mode struct {
	Speed Gen
	Width int
}

// Known reports whether both speed and width are.
func (m Mode) Known() bool { return m.Speed.GTs() > 0 && m.Width > 0 }

// String returns such as "Gen4 x16".
func (m Mode) String() string {
	if !m.Known() {
		return "unknown"
	}
	return fmt.Sprintf("Gen%d x%d", m.Speed, m.Width)
}

// Below reports whether m is slower or narrower than other, both being known.
func (m Mode) Below(other Mode) bool {
	return m.Known() && other.Known() && (m.Speed < other.Speed || m.Width < other.Width)
}

// defaultPayload is the payload size assumed where it cannot be read, in bytes.
const defaultPayload = 256

// Gbps returns the data rate that m carries in each direction with packets of
// payload bytes (0 for 256), or 0 if m is unknown.
func (m Mode) Gbps(payload int) float64 { return m.gbps(payload, false) }

func (m Mode) gbps(payload int, flit bool) float64 {
	if !m.Known() {
		return 0
	}
	if payload <= 0 {
		payload = defaultPayload
	}
	raw, p := m.Speed.GTs()*float64(m.Width), float64(payload)
	encoding, framing := 128.0/130, 26.0
	if m.Speed <= 2 {
		encoding, framing = 8.0/10, 24
	}
	if m.Speed >= 6 {
		encoding, flit = 1, true
	}
	if flit {
		// A 256-byte flit holds 236 bytes of packets, each with a 16-byte header.
		return raw * encoding * 236 / 256 * p / (p + 16)
	}
	// Every four packets cost 16 bytes of acknowledgement and flow control.
	return raw * encoding * p / (p + framing + 4)
}

// Current returns what the link has trained to. It is unknown for a nil link.
func (l *Link) Current() Mode {
	if l == nil {
		return Mode{}
	}
	return Mode{l.Speed, l.Width}
}

// Capable returns the most that this end can do. It is unknown for a nil link.
func (l *Link) Capable() Mode {
	if l == nil {
		return Mode{}
	}
	return Mode{l.MaxSpeed, l.MaxWidth}
}
