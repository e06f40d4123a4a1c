package machine

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"strings"
)

// space is a config space being filled in.
type space []byte

func (s space) word(at int, v uint16)  { binary.LittleEndian.PutUint16(s[at:], v) }
func (s space) dword(at int, v uint32) { binary.LittleEndian.PutUint32(s[at:], v) }

// Config returns the function's config space, cut to the machine's ConfigBytes.
func (f *Function) Config() []byte {
	if f.Gone {
		return bytes.Repeat([]byte{0xff}, f.machine.ConfigBytes)
	}
	s := make(space, 4096)
	f.header(s)
	if f.Kind == Conventional {
		return s[:min(256, f.machine.ConfigBytes)]
	}
	f.express(s)
	f.extended(s)
	return s[:f.machine.ConfigBytes]
}

func (f *Function) header(s space) {
	s.word(0x00, f.Vendor)
	s.word(0x02, f.Device)
	if f.PF != nil {
		s.dword(0x00, 0xffffffff)
	}
	s.word(0x04, 0x0006) // memory, bus master
	s.word(0x0a, f.Class)
	if !f.isBridge() {
		s.word(0x2c, f.SubVendor)
		return
	}
	s[0x0e], s[0x18] = 1, byte(f.bus())
	if len(f.children) > 0 {
		s[0x19], s[0x1a] = byte(f.children[0].bus()), byte(f.lastBus())
	}
}

// express writes the standard list: power management, PCI Express and, for a bridge, its subsystem.
func (f *Function) express(s space) {
	const at, subsystem = 0x68, 0xb0
	s.word(0x06, 0x0010)
	s[0x34] = 0x40
	s.dword(0x40, 0x0003<<16|at<<8|0x01)
	s[at] = 0x10
	s.word(at+0x02, portTypeCodes[f.Kind]<<4|2)
	s.dword(at+0x04, 2) // payloads up to 512 bytes
	payload := uint16(0)
	for 128<<payload < cmp.Or(f.MPS, 256) {
		payload++
	}
	s.word(at+0x08, 5<<12|payload<<5) // read requests of 4096 bytes
	gen, width := f.trained()
	s.dword(at+0x0c, uint32(f.MaxWidth<<4|f.MaxGen))
	status := uint16(width<<4 | gen)
	if f.facesDown() && width > 0 {
		status |= 1 << 13 // the link is active
	}
	s.word(at+0x12, status)
	s.dword(at+0x2c, (1<<f.MaxGen-1)<<1)
	s.word(at+0x30, uint16(cmp.Or(f.TargetGen, f.MaxGen)))
	if gen >= 6 {
		s.word(at+0x32, 1<<10) // flit mode
	}
	if f.isBridge() {
		s[at+1], s[subsystem] = subsystem, 0x0d
		s.word(subsystem+4, f.SubVendor)
	}
}

// extended writes AER, then ACS and ATS where the part has them.
func (f *Function) extended(s space) {
	last := 0x100
	s.dword(last, 1<<16|0x01)
	s.dword(last+0x04, f.Uncorrectable)
	s.dword(last+0x10, f.Correctable)
	chain := func(id uint32, at int) {
		s.word(last+2, uint16(at<<4|1))
		s.dword(at, 1<<16|id)
		last = at
	}
	if f.ACSAt != 0 {
		chain(0x0d, f.ACSAt)
		s.word(last+4, 0x007f)
		s.word(last+6, f.ACSControl)
	}
	if f.ATS {
		chain(0x0f, 0x480)
		if f.ATSEnabled {
			s.word(last+6, 1<<15)
		}
	}
}

// Hex returns the machine as "lspci -D -n -xxxx" prints it.
func (m *Machine) Hex() string {
	var b strings.Builder
	for _, f := range m.functions {
		fmt.Fprintf(&b, "%s %04x: %04x:%04x\n", f.Address, f.Class, f.Vendor, f.Device)
		config := f.Config()
		for at := 0; at+16 <= len(config); at += 16 {
			fmt.Fprintf(&b, "%02x: % x\n", at, config[at:at+16])
		}
		b.WriteByte('\n')
	}
	return b.String()
}
