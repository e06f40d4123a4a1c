package affinity

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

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
	if err != nil {
		return 0, 0, err
	}
	if last < first {
		return 0, 0, fmt.Errorf("the range %d-%d runs backwards", first, last)
	}
	return first, last, nil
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
	if err != nil {
		return err
	}
	*s = parsed
	return nil
}
