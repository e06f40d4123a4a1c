package pcie

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Address is a function's full address as the kernel spells it, such as
// "0000:8d:10.0". The empty Address means none.
type Address string

// ParseAddress accepts an address in either case, with a domain of four to
// eight digits (VMD uses five, NVML eight) or with none.
func ParseAddress(s string) (Address, error) {
	domain, rest := "0000", s
	if n := len(s) - len(":00:00.0"); n >= 4 && n <= 8 && s[n] == ':' {
		domain, rest = s[:n], s[n+1:]
	}
	if len(rest) != len("00:00.0") || rest[2] != ':' || rest[5] != '.' ||
		!isHex(domain) || !isHex(rest[:2]) || !isHex(rest[3:5]) ||
		rest[3] > '1' || rest[6] < '0' || rest[6] > '7' {
		return "", fmt.Errorf("%.40q is not a PCI address such as 0000:8d:10.0", s)
	}
	for len(domain) > 4 && domain[0] == '0' {
		domain = domain[1:]
	}
	return Address(strings.ToLower(domain + ":" + rest)), nil
}

// UnmarshalText refuses anything but an address, since addresses read from a
// file end up in commands that people paste.
func (a *Address) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*a = ""
		return nil
	}
	*a, err = ParseAddress(string(text))
	return err
}

// Compare orders addresses numerically.
func (a Address) Compare(b Address) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// bus returns the domain and bus, such as "0000:8d".
func (a Address) bus() string { return a.without(":00.0") }

func (a Address) busNumber() int {
	bus := a.bus()
	return int(parseID(bus[max(0, len(bus)-2):]))
}

// domain returns the domain, such as "0000".
func (a Address) domain() string { return a.without(":00:00.0") }

// device returns the address without its function number.
func (a Address) device() string { return a.without(".0") }

func (a Address) without(tail string) string { return string(a[:max(0, len(a)-len(tail))]) }

// ID is a 16-bit vendor, device or class code, written as four hex digits.
// Zero means unknown.
type ID uint16

func (id ID) String() string { return fmt.Sprintf("%04x", uint16(id)) }

// MarshalText writes the code as lspci does.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads up to four hex digits.
func (id *ID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 16)
	if err != nil {
		return fmt.Errorf("%.40q is not a PCI ID of four hex digits", text)
	}
	*id = ID(n)
	return nil
}

func parseID(s string) ID { return ID(parseNumber(s, 16, 16)) }

// parseNumber returns 0 for anything but a number that fits in size bits.
func parseNumber(s string, base, size int) uint64 {
	n, err := strconv.ParseUint(s, base, size)
	if err != nil {
		return 0
	}
	return n
}

func isHex(s string) bool {
	for _, c := range []byte(s) {
		if (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'f') {
			return false
		}
	}
	return s != ""
}
