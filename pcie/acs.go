package pcie

import (
	"fmt"
	"strings"
)

// ACS is a function's Access Control Services capability.
type ACS struct {
	Supported ACSBits `json:"supported"`
	Enabled   ACSBits `json:"enabled"`
}

// ACSBits is the content of the ACS capability or control register, in the specification's bit order.
type ACSBits uint16

const (
	requestRedirect    ACSBits = 1 << 2
	completionRedirect ACSBits = 1 << 3
	egressControl      ACSBits = 1 << 5
	allACSBits         ACSBits = 1<<7 - 1
)

// Redirecting returns those of the bits that keep peer traffic from crossing a switch directly.
func (b ACSBits) Redirecting() ACSBits {
	return b & (requestRedirect | completionRedirect | egressControl)
}

var acsNames = []string{
	"SrcValid", "TransBlk", "ReqRedir", "CmpltRedir", "UpstreamFwd", "EgressCtrl", "DirectTrans",
}

// String lists the bits that are set as lspci does: "ReqRedir+ CmpltRedir+".
func (b ACSBits) String() string {
	var set []string
	for i, name := range acsNames {
		if b&(1<<i) != 0 {
			set = append(set, name+"+")
		}
	}
	return strings.Join(set, " ")
}

// ACSState says whether peer traffic is redirected.
type ACSState string

// The states.
const (
	ACSClear    ACSState = "clear"
	ACSRedirect ACSState = "redirect"
	ACSUnknown  ACSState = "unknown"
)

// ACSState says whether f redirects peer traffic. A cut-off read is unknown, never clear.
func (f *Function) ACSState() ACSState {
	switch {
	case f.ACS != nil && f.ACS.Enabled.Redirecting() != 0:
		return ACSRedirect
	case f.ACS != nil || f.Extent == Full:
		return ACSClear
	}
	return ACSUnknown
}

// ClearACSCommand returns the command that turns f's ACS off until the next
// reset. It names the capability, whose offset differs from part to part.
func (f *Function) ClearACSCommand() string {
	return fmt.Sprintf("setpci -s %s ECAP_ACS+%#x.w=0000", f.Address, f.acsControlOffset())
}

// acsControlOffset allows for the root ports of Intel's 100 and 200 series
// chipsets, whose ACS registers are 32 bits wide.
func (f *Function) acsControlOffset() int {
	if f.Vendor == vendorIntel && f.Type == RootPort {
		for _, r := range [][2]ID{
			{0x9d10, 0x9d1b}, {0xa110, 0xa11f}, {0xa167, 0xa16a}, {0xa290, 0xa29f}, {0xa2e7, 0xa2ee},
		} {
			if r[0] <= f.Device && f.Device <= r[1] {
				return 8
			}
		}
	}
	return 6
}
