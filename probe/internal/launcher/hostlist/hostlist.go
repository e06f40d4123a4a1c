// Package hostlist reads and writes Slurm's short form for a list of nodes, such as gpu[01-04,09],login.
package hostlist

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
)

// Limits on what a list may expand to.
const (
	maxHosts     = 1 << 17
	maxNameBytes = 255
)

// Expand returns the names in the order of the list. A name may have several ranges, as in rack[1-2]n[1-8].
func Expand(list string) ([]string, error) {
	var hosts []string
	for rest := list; rest != ""; {
		names, after, err := expandFirst(rest, maxHosts-len(hosts))
		if err != nil {
			return nil, fmt.Errorf("the host list %.80q %w", list, err)
		}
		hosts, rest = append(hosts, names...), after
	}
	return hosts, nil
}

var errTooMany = fmt.Errorf("has more than %d names, or one longer than %d bytes", maxHosts, maxNameBytes)

// expandFirst expands up to the first comma outside brackets.
func expandFirst(list string, room int) (names []string, rest string, err error) {
	names = []string{""}
	for list != "" && list[0] != ',' {
		var parts []string
		parts, list, err = nextPart(list)
		if err != nil {
			return nil, "", err
		}
		if len(names)*len(parts) > room || len(names[0])+len(parts[0]) > maxNameBytes {
			return nil, "", errTooMany
		}
		longer := make([]string, 0, len(names)*len(parts))
		for _, name := range names {
			for _, part := range parts {
				longer = append(longer, name+part)
			}
		}
		names = longer
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" }), strings.TrimPrefix(list, ","), nil
}

// nextPart takes one stretch of plain text, or one pair of brackets.
func nextPart(list string) (parts []string, rest string, err error) {
	switch end := strings.IndexAny(list, "[],"); {
	case end < 0:
		return []string{list}, "", nil
	case end > 0:
		return []string{list[:end]}, list[end:], nil
	}
	ranges, rest, closed := strings.Cut(list[1:], "]")
	if !closed || list[0] != '[' {
		return nil, "", fmt.Errorf("has a %q with no partner", list[0])
	}
	for span := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		low, lowErr := strconv.ParseUint(from, 10, 60)
		high, highErr := strconv.ParseUint(to, 10, 60)
		switch {
		case lowErr != nil || highErr != nil || low > high:
			return nil, "", fmt.Errorf("has %.40q, which is no range of numbers", span)
		case high-low >= uint64(maxHosts-len(parts)) || len(from) > maxNameBytes:
			return nil, "", errTooMany
		}
		for n := low; n <= high; n++ {
			parts = append(parts, fmt.Sprintf("%0*d", len(from), n))
		}
	}
	return parts, rest, nil
}

// host is a name, split before the number that ends it. digits is empty if there is none.
type host struct {
	prefix, digits string
	number         uint64
}

func split(name string) host {
	prefix := strings.TrimRight(name, "0123456789")
	number, err := strconv.ParseUint(name[len(prefix):], 10, 60)
	if err != nil {
		return host{prefix: name}
	}
	return host{prefix, name[len(prefix):], number}
}

// Compress returns the names in natural order, each once.
func Compress(names []string) string {
	hosts := lists.Map(names, split)
	slices.SortFunc(hosts, func(a, b host) int {
		return cmp.Or(strings.Compare(a.prefix, b.prefix), len(a.digits)-len(b.digits), cmp.Compare(a.number, b.number))
	})
	hosts = slices.Compact(hosts)

	var items []string
	for len(hosts) > 0 {
		first, count := hosts[0], 1
		for first.digits != "" && count < len(hosts) && hosts[count].prefix == first.prefix {
			count++
		}
		if count == 1 {
			items = append(items, first.prefix+first.digits)
		} else {
			items = append(items, first.prefix+"["+ranges(hosts[:count])+"]")
		}
		hosts = hosts[count:]
	}
	return strings.Join(items, ",")
}

func ranges(hosts []host) string {
	var spans []string
	for len(hosts) > 0 {
		first, count := hosts[0], 1
		for count < len(hosts) && hosts[count].digits == fmt.Sprintf("%0*d", len(first.digits), first.number+uint64(count)) {
			count++
		}
		if count == 1 {
			spans = append(spans, first.digits)
		} else {
			spans = append(spans, first.digits+"-"+hosts[count-1].digits)
		}
		hosts = hosts[count:]
	}
	return strings.Join(spans, ",")
}

// Plain reports whether a name can stand in a list as one node, and as a file's name.
func Plain(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
	return name != "" && len(name) <= maxNameBytes && strings.Trim(name, allowed) == "" && name[0] != '-' && name[0] != '.' &&
		!strings.EqualFold(name, "ALL") // To scontrol, that is every node.
}
