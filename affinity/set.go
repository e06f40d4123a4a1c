// Package affinity models sets of CPUs, a machine's CPU topology, and the mask
// of CPUs that a thread may run on.
package affinity

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// MaxCPUs is the most CPUs that Linux can be built for.
const MaxCPUs = 8192

// Set is an immutable set of CPU numbers below MaxCPUs. The zero value is
// empty. Sets can be compared with == and used as map keys.
type Set struct {
	// bitmap holds CPU n in bit n%8 of byte n/8. It never ends in a zero byte,
	// so equal sets have equal strings.
	bitmap string
}

// Of returns the set of the given CPUs. It panics on a number that is negative
// or not below MaxCPUs; input from outside goes through ParseList.
func Of(cpus ...int) Set {
	var bitmap [MaxCPUs / 8]byte
	for _, cpu := range cpus {
		if cpu < 0 || cpu >= MaxCPUs {
			panic(fmt.Sprintf("affinity: CPU %d is out of range", cpu))
		}
		bitmap[cpu/8] |= 1 << (cpu % 8)
	}
	return FromBitmap(bitmap[:])
}

// FromBitmap returns the set that holds CPU n if bit n%8 of byte n/8 is set,
// which is a little-endian kernel's layout. Bits from MaxCPUs on are ignored.
func FromBitmap(bitmap []byte) Set {
	bitmap = bitmap[:min(len(bitmap), MaxCPUs/8)]
	return Set{string(bytes.TrimRight(bitmap, "\x00"))}
}

// IsZero reports whether the set is empty. JSON's omitzero option calls it.
func (s Set) IsZero() bool { return s.bitmap == "" }

// Equal reports whether both sets hold the same CPUs, as == does.
func (s Set) Equal(other Set) bool { return s == other }

// Len returns the number of CPUs in the set.
func (s Set) Len() int {
	n := 0
	for i := range len(s.bitmap) {
		n += bits.OnesCount8(s.bitmap[i])
	}
	return n
}

// Has reports whether cpu is in the set.
func (s Set) Has(cpu int) bool {
	return cpu >= 0 && s.byteAt(cpu/8)&(1<<(cpu%8)) != 0
}

// First returns the lowest CPU, or -1 if the set is empty.
func (s Set) First() int {
	for cpu := range s.All() {
		return cpu
	}
	return -1
}

// Last returns the highest CPU, or -1 if the set is empty.
func (s Set) Last() int {
	if s.IsZero() {
		return -1
	}
	top := len(s.bitmap) - 1
	return top*8 + bits.Len8(s.bitmap[top]) - 1
}

// All yields the CPUs in ascending order.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range len(s.bitmap) {
			for b := s.bitmap[i]; b != 0; b &= b - 1 {
				if !yield(i*8 + bits.TrailingZeros8(b)) {
					return
				}
			}
		}
	}
}

// Union returns the CPUs in either set.
func (s Set) Union(other Set) Set {
	return s.combine(other, func(a, b byte) byte { return a | b })
}

// Intersect returns the CPUs in both sets.
func (s Set) Intersect(other Set) Set {
	if s.SubsetOf(other) {
		return s
	}
	return s.combine(other, func(a, b byte) byte { return a & b })
}

// Minus returns the CPUs of s that other lacks.
func (s Set) Minus(other Set) Set {
	return s.combine(other, func(a, b byte) byte { return a &^ b })
}

// Overlaps reports whether the sets share a CPU.
func (s Set) Overlaps(other Set) bool {
	for i := range min(len(s.bitmap), len(other.bitmap)) {
		if s.bitmap[i]&other.bitmap[i] != 0 {
			return true
		}
	}
	return false
}

// SubsetOf reports whether other holds every CPU of s.
func (s Set) SubsetOf(other Set) bool {
	for i := range len(s.bitmap) {
		if s.bitmap[i]&^other.byteAt(i) != 0 {
			return false
		}
	}
	return true
}

func (s Set) byteAt(i int) byte {
	if i >= len(s.bitmap) {
		return 0
	}
	return s.bitmap[i]
}

func (s Set) combine(other Set, op func(a, b byte) byte) Set {
	bitmap := make([]byte, max(len(s.bitmap), len(other.bitmap)))
	for i := range bitmap {
		bitmap[i] = op(s.byteAt(i), other.byteAt(i))
	}
	return FromBitmap(bitmap)
}

// ParseList reads a list of CPUs and ranges such as "0-15,32". Blank text is
// the empty set.
func ParseList(text string) (Set, error) {
	text = trimSysfs(text)
	if text == "" {
		return Set{}, nil
	}
	var bitmap [MaxCPUs / 8]byte
	for item := range strings.SplitSeq(text, ",") {
		first, last, err := parseRange(item)
		if err != nil {
			return Set{}, fmt.Errorf("CPU list %.40q: %w", text, err)
		}
		for cpu := first; cpu <= last; cpu++ {
			bitmap[cpu/8] |= 1 << (cpu % 8)
		}
	}
	return FromBitmap(bitmap[:]), nil
}

func parseRange(item string) (first, last int, err error) {
	from, to, isRange := strings.Cut(item, "-")
	first, err = parseCPU(from)
	if err != nil || !isRange {
		return first, first, err
	}
	last, err = parseCPU(to)
	if err == nil && last < first {
		err = fmt.Errorf("the range %d-%d runs backwards", first, last)
	}
	return first, last, err
}

func parseCPU(text string) (int, error) {
	cpu, err := strconv.ParseUint(text, 10, 16)
	if err != nil || cpu >= MaxCPUs {
		return 0, fmt.Errorf("%.20q is not a CPU number from 0 to %d", text, MaxCPUs-1)
	}
	return int(cpu), nil
}

// parseMask reads a hexadecimal mask as sysfs prints it: groups of 32 bits,
// the highest first, such as "00ff,00000000".
func parseMask(text string) (Set, error) {
	text = trimSysfs(text)
	if strings.Count(text, ",") >= MaxCPUs/32 {
		return Set{}, fmt.Errorf("CPU mask %.40q is wider than %d CPUs", text, MaxCPUs)
	}
	var bitmap []byte
	for _, group := range slices.Backward(strings.Split(text, ",")) {
		word, err := strconv.ParseUint(group, 16, 32)
		if err != nil {
			return Set{}, fmt.Errorf("CPU mask %.40q: %.20q is not 32 bits in hexadecimal", text, group)
		}
		bitmap = binary.LittleEndian.AppendUint32(bitmap, uint32(word))
	}
	return FromBitmap(bitmap), nil
}

// trimSysfs drops white space, and the NUL that some kernels put after a list.
func trimSysfs(text string) string { return strings.Trim(text, " \t\r\n\x00") }

// String prints the set as the kernel prints a list, such as "0-15,32". The
// empty set is the empty string.
func (s Set) String() string {
	var list []byte
	for cpu := range s.All() {
		opens, closes := !s.Has(cpu-1), !s.Has(cpu+1)
		switch {
		case opens && len(list) > 0:
			list = append(list, ',')
		case opens:
		case closes:
			list = append(list, '-')
		default:
			continue
		}
		list = strconv.AppendInt(list, int64(cpu), 10)
	}
	return string(list)
}

// MarshalText returns the list that String prints.
func (s Set) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a list as ParseList does.
func (s *Set) UnmarshalText(text []byte) error {
	parsed, err := ParseList(string(text))
	if err == nil {
		*s = parsed
	}
	return err
}
