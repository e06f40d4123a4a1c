package pcie

import (
	"encoding/binary"
	"io"
)

// Sizes, capability IDs and register offsets of the PCI Express Base Specification.
const (
	headerSize   = 64
	standardSize = 256
	configSize   = 4096

	capSubsystem = 0x0d
	capExpress   = 0x10
	extCapAER    = 0x01
	extCapACS    = 0x0d
	extCapATS    = 0x0f

	regDevCtl  = 0x08
	regLnkCap  = 0x0c
	regLnkCtl  = 0x10 // the status is the upper half
	regLnkCtl2 = 0x30 // likewise

	allOnes = 0xffffffff
)

var portTypes = map[uint32]Type{
	0: Endpoint, 1: Endpoint, 4: RootPort, 5: UpstreamPort, 6: DownstreamPort,
	7: LegacyBridge, 8: LegacyBridge, 9: Integrated, 10: Integrated,
}

// config reads registers one at a time. On a live machine each costs a bus
// transaction, and a function has 1,024 of which some forty are needed.
type config struct {
	io.ReaderAt
	cut    bool // a read fell short
	linkUp bool
}

func (c *config) dword(offset int) uint32 {
	var b [4]byte
	if n, _ := c.ReadAt(b[:], int64(offset)); n < len(b) {
		c.cut = true
		return 0
	}
	return binary.LittleEndian.Uint32(b[:])
}

// decodeConfig fills f from its config space, and returns the buses behind it if it is a bridge.
func decodeConfig(f *Function, r io.ReaderAt) (buses busRange) {
	c := &config{ReaderAt: r}
	ids, status, class, header := c.dword(0x00), c.dword(0x04)>>16, c.dword(0x08), c.dword(0x0c)>>16&0x7f
	first := c.dword(0x34)
	if c.cut {
		return buses
	}
	if ids == allOnes && class == allOnes {
		f.Unresponsive = true
		return buses
	}
	f.Extent, f.Class = HeaderOnly, ID(class>>16)
	if ids == allOnes {
		f.VF = true // its IDs are kept by the physical function
	} else {
		f.Vendor, f.Device = ID(ids&0xffff), ID(ids>>16)
	}
	if header == 0 {
		f.SubVendor = ID(c.dword(0x2c) & 0xffff)
	} else {
		numbers := c.dword(0x18)
		buses = busRange{first: int(numbers >> 8 & 0xff), last: int(numbers >> 16 & 0xff)}
	}
	if header > 1 {
		return buses // CardBus keeps its list elsewhere and has no PCIe capability
	}
	const hasCapabilities = 0x10
	if status&hasCapabilities == 0 {
		first = 0
	}
	c.capabilities(f, int(first&0xfc))
	buses.linkUp = c.linkUp
	return buses
}

// capabilities walks both lists, and sets the extent by how far it got.
func (c *config) capabilities(f *Function, offset int) {
	express := false
	var seen [standardSize / 4]bool
	for offset != 0 {
		head := c.dword(offset)
		if c.cut || offset < headerSize || seen[offset/4] || head&0xff == 0xff {
			if express {
				break // a damaged tail takes nothing from the extended list
			}
			return
		}
		seen[offset/4] = true
		switch head & 0xff {
		case capExpress:
			if !c.express(f, offset, head>>16) {
				return
			}
			express = true
		case capSubsystem:
			f.SubVendor = ID(c.dword(offset+4) & 0xffff)
		}
		offset = int(head >> 8 & 0xfc)
	}
	f.Extent = Full
	if express && !c.extended(f) {
		f.Extent = Standard
	}
}

// express decodes the PCI Express capability, unless it is cut off.
func (c *config) express(f *Function, at int, flags uint32) bool {
	control, capable, status := c.dword(at+regDevCtl), c.dword(at+regLnkCap), c.dword(at+regLnkCtl)>>16
	var second uint32
	if version := flags & 0xf; version >= 2 {
		second = c.dword(at + regLnkCtl2)
	}
	if c.cut {
		return false
	}
	f.Type = portTypes[flags>>4&0xf]
	f.MPS, f.MRRS = 128<<(control>>5&7), 128<<(control>>12&7)
	if f.Type == Integrated {
		return true
	}
	const flitActive = 1 << (16 + 10)
	f.Link = &Link{
		Speed: genOf(status & 0xf), Width: int(status >> 4 & 0x3f),
		MaxSpeed: genOf(capable & 0xf), MaxWidth: int(capable >> 4 & 0x3f),
		Flit: second&flitActive != 0,
	}
	if f.facesDown() {
		const linkActive = 1 << 13
		f.Link.Target, c.linkUp = genOf(second&0xf), status&linkActive != 0
	}
	return true
}

// extended walks the extended list, and reports whether it reached the end.
func (c *config) extended(f *Function) bool {
	// Where extended space is out of reach, some chipsets repeat the header.
	if c.dword(standardSize) == c.dword(0) {
		return false
	}
	var seen [configSize / 4]bool
	for offset := standardSize; offset != 0; {
		head := c.dword(offset)
		if c.cut || head == allOnes || offset < standardSize || seen[offset/4] {
			return false
		}
		seen[offset/4] = true
		// Hypervisors hide a capability by zeroing its ID, so an ID of 0 ends nothing.
		c.extendedCapability(f, head&0xffff, offset)
		offset = int(head >> 20 & 0xffc)
	}
	return !c.cut
}

func (c *config) extendedCapability(f *Function, id uint32, at int) {
	switch id {
	case extCapACS:
		control := f.acsControlOffset()
		supported, enabled := c.dword(at+4), c.dword(at+control&^3)>>(8*(control&3))
		if !c.cut {
			f.ACS = &ACS{ACSBits(supported & uint32(allACSBits)), ACSBits(enabled & uint32(allACSBits))}
		}
	case extCapATS:
		if enabled := c.dword(at+4)>>31 != 0; !c.cut {
			f.ATS = &enabled
		}
	case extCapAER:
		aer := AER{
			Uncorrectable:     namedBits(c.dword(at+0x04), uncorrectableNames),
			UncorrectableMask: namedBits(c.dword(at+0x08), uncorrectableNames),
			Correctable:       namedBits(c.dword(at+0x10), correctableNames),
		}
		if !c.cut {
			f.AER = &aer
		}
	}
}

// busRange is the buses behind a bridge. The zero value holds none.
type busRange struct {
	first, last int
	linkUp      bool // the bridge says that a device answers there
}

// facesDown reports whether f is the upper end of a link.
func (f *Function) facesDown() bool { return f.Type == RootPort || f.Type == DownstreamPort }
