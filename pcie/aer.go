package pcie

// AER is the sticky status of Advanced Error Reporting. A bit stays set until
// software clears it, so it tells neither when nor how often.
type AER struct {
	Uncorrectable     uint32 `json:"uncorrectable,omitempty"`
	UncorrectableMask uint32 `json:"uncorrectable_mask,omitempty"`
	Correctable       uint32 `json:"correctable,omitempty"`
}

const unsupportedRequestBit = 20

// The status bits, by position, under lspci's names.
var (
	uncorrectableNames = []string{
		4: "DLP", 5: "SDES", 12: "TLP", 13: "FCP", 14: "CmpltTO", 15: "CmpltAbrt", 16: "UnxCmplt",
		17: "RxOF", 18: "MalfTLP", 19: "ECRC", unsupportedRequestBit: "UnsupReq", 21: "ACSViol",
	}
	correctableNames = []string{
		0: "RxErr", 6: "BadTLP", 7: "BadDLLP", 8: "Rollover", 12: "Timeout", 13: "AdvNonFatalErr",
	}
)

// Faults names the uncorrectable errors on record. It leaves out masked ones,
// and unsupported requests, which enumeration causes on healthy machines.
func (a *AER) Faults() []string {
	if a == nil {
		return nil
	}
	var names []string
	for bit, name := range uncorrectableNames {
		if name != "" && bit != unsupportedRequestBit && a.Uncorrectable&^a.UncorrectableMask&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// namedBits selects the bits that have a name, which are those that every lspci prints.
func namedBits(value uint32, names []string) (bits uint32) {
	for bit, name := range names {
		if name != "" {
			bits |= value & (1 << bit)
		}
	}
	return bits
}
