package pcie

import (
	"slices"
	"strconv"
	"strings"
)

// textState is what a paragraph has shown so far, beyond the function's own fields.
type textState struct {
	titled, machineReadable bool
	verbose                 bool // -v or more
	registers               bool // -vv or more
	denied                  bool // taken without root
	express, extended       bool // it has such capabilities
	conventional            bool // it has no capabilities, or others than PCI Express
	partial                 bool // something that counts is missing or cut short
	listsACS                bool
	// continued is the AER register that recent releases of lspci finish on the next line.
	continued    *uint32
	acsSupported ACSBits
}

var typeNames = []struct {
	name string
	role Type
}{
	{"Root Complex", Integrated}, {"Root Port", RootPort}, {"Upstream Port", UpstreamPort},
	{"Downstream Port", DownstreamPort}, {"Bridge", LegacyBridge}, {"Endpoint", Endpoint},
}

// parseDetail reads one "key: value" line, and reports whether it shows that lspci ran with -v.
func (e *entry) parseDetail(key, value string) bool {
	switch key {
	case "Control":
		e.text.registers = e.text.registers || strings.HasPrefix(value, "I/O")
	case "Status":
		e.text.conventional = e.text.conventional || strings.HasPrefix(value, "Cap-")
	case "Flags": // where a single -v gives the NUMA node and IOMMU group
		e.setNUMA(wordAfter(value, "NUMA node"))
		if strings.Contains(value, "IOMMU group") {
			e.IOMMU = IOMMUPresent
		}
	case "Capabilities":
		e.parseCapability(value)
	case "Bus":
		first, _ := strconv.ParseUint(wordAfter(value, "secondary="), 16, 8)
		last, _ := strconv.ParseUint(wordAfter(value, "subordinate="), 16, 8)
		e.buses.first, e.buses.last = int(first), int(last)
	case "!!! Unknown header type 7f":
		e.Unresponsive = true
	default:
		if !e.parseRegister(key, value) {
			e.parseOther(key, value)
			return false
		}
	}
	e.text.verbose = true
	return true
}

// parseOther reads what lspci -k also prints, and registers' continuation lines.
func (e *entry) parseOther(key, value string) {
	switch {
	case key == "Subsystem":
		e.SubVendor, _, _ = parseDevice(value)
	case key == "NUMA node":
		e.setNUMA(value)
	case key == "IOMMU group":
		e.IOMMU = IOMMUPresent
	case key == "Kernel driver in use":
		e.Driver = strings.Clone(value[:min(len(value), maxNameBytes)])
	case strings.HasPrefix(key, "ECRC") && e.text.continued != nil:
		*e.text.continued |= parseBits(key, uncorrectableNames)
		e.text.continued = nil
	case strings.HasPrefix(key, "TrErr"):
		e.buses.linkUp = strings.Contains(key, "DLActive+")
	case strings.HasPrefix(key, "MaxPayload") && e.MPS == 0:
		e.MPS, e.MRRS = int(parseNumber(wordAfter(key, "MaxPayload"), 10, 16)), int(parseNumber(wordAfter(key, "MaxReadReq"), 10, 16))
	case strings.HasSuffix(key, "CrosslinkRes") && e.Link != nil:
		e.Link.Flit = strings.Contains(value, "FltMode+")
	}
}

func (f *Function) setNUMA(s string) {
	if node, err := strconv.Atoi(s); err == nil && node >= 0 {
		f.NUMA = &node
	}
}

func (e *entry) parseCapability(value string) {
	offset, name, _ := strings.Cut(value, "]")
	name = strings.TrimSpace(name)
	switch {
	case !strings.HasPrefix(value, "["):
		e.text.denied = true // "<access denied>"
		return
	case strings.HasPrefix(name, "<chain"):
		e.text.partial = true
	case strings.HasPrefix(name, "Express"):
		e.text.express = true
		for _, t := range typeNames {
			if strings.Contains(name, t.name) {
				e.Type = t.role
				break
			}
		}
	case strings.HasPrefix(name, "Subsystem: "):
		e.SubVendor, _, _ = parseDevice(strings.TrimPrefix(name, "Subsystem: "))
	case strings.HasPrefix(name, "Access Control"):
		e.text.listsACS = true
	}
	e.text.conventional = true
	if digits, _ := cutField(offset[min(1, len(offset)):]); len(digits) == 3 {
		e.text.extended = true
	}
}

func (e *entry) parseRegister(key, value string) bool {
	switch key {
	case "LnkCap":
		e.link().MaxSpeed, e.link().MaxWidth = parseMode(value)
	case "LnkSta":
		e.link().Speed, e.link().Width = parseMode(value)
	case "LnkCtl2":
		if e.facesDown() {
			e.link().Target = parseGen(wordAfter(value, "Speed:"))
		}
	case "ACSCap":
		e.text.acsSupported = ACSBits(parseBits(value, acsNames) & uint32(allACSBits))
	case "ACSCtl":
		// A line that was wrapped or cut before the last redirect bit proves nothing clear.
		enabled := ACSBits(parseBits(value, acsNames) & uint32(allACSBits))
		e.text.listsACS = true
		if enabled.Redirecting() != 0 || strings.Contains(value, "EgressCtrl-") {
			e.ACS = &ACS{Supported: e.text.acsSupported, Enabled: enabled}
		}
	case "ATSCtl":
		e.ATS = new(strings.HasPrefix(value, "Enable+"))
	case "UESta":
		e.text.continued = &e.aer().Uncorrectable
		e.AER.Uncorrectable = parseBits(value, uncorrectableNames)
	case "UEMsk":
		e.text.continued = &e.aer().UncorrectableMask
		e.AER.UncorrectableMask = parseBits(value, uncorrectableNames)
	case "UESvrt":
		e.text.continued = nil
	case "CESta":
		e.aer().Correctable = parseBits(value, correctableNames)
	default:
		return false
	}
	return true
}

func (e *entry) link() *Link {
	if e.Link == nil {
		e.Link = &Link{}
	}
	return e.Link
}

func (e *entry) aer() *AER {
	if e.AER == nil {
		e.AER = &AER{}
	}
	return e.AER
}

func (e *entry) finishText() {
	switch t := e.text; {
	case e.Unresponsive || !t.verbose:
	case t.denied:
		e.Extent = HeaderOnly
	case !t.registers || t.partial || t.express && !t.extended || t.listsACS && e.ACS == nil,
		!t.express && !t.conventional: // its capabilities are cut off or filtered out
		e.Extent = Standard
	default:
		e.Extent = Full
	}
	if e.Type == Integrated {
		e.Link = nil
	}
	// A function that answers over a link of no lanes is a VF, whose link registers are blank.
	if e.Type == Endpoint && e.Link != nil && e.Link.MaxWidth > 0 && e.Link.Width == 0 && e.AER == nil {
		e.VF = true
	}
}

func parseMode(value string) (Gen, int) {
	width, _ := strconv.ParseUint(strings.TrimPrefix(wordAfter(value, "Width"), "x"), 10, 6)
	return parseGen(wordAfter(value, "Speed")), int(width)
}

// parseBits reads flags such as "SrcValid+ TransBlk-", whose names are listed by bit.
func parseBits(value string, names []string) (bits uint32) {
	for flag := range strings.FieldsSeq(value) {
		if name, set := strings.CutSuffix(flag, "+"); set && name != "" {
			if bit := slices.Index(names, name); bit >= 0 {
				bits |= 1 << bit
			}
		}
	}
	return bits
}

// wordAfter returns what follows label, up to a space or comma.
func wordAfter(s, label string) string {
	_, rest, _ := strings.Cut(s, label)
	word, _ := cutField(strings.TrimLeft(rest, " \t"))
	word, _, _ = strings.Cut(word, ",")
	return word
}
