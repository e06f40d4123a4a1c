package envnames

import (
	"slices"
	"strings"
)

// spelledOut maps the libraries' abbreviations to what people write for them.
var spelledOut = map[string][]string{
	"CNT": {"COUNT"}, "COUNT": {"CNT"}, "INDEX": {"IDX", "ID"}, "IFNAME": {"IF", "IFACE", "INTERFACE"},
	"NCHANNELS": {"CHANNELS"}, "NTHREADS": {"THREADS"}, "BUFFSIZE": {"BUFSIZE", "BUFFERSIZE"},
}

// nearest returns the name that differs from typed only in its underscores, in the order of its
// words, or by a typo in one word.
func nearest(typed string, names []string) (found string) {
	words := strings.Split(typed, "_")
	joined, sorted := strings.Join(words, ""), slices.Sorted(slices.Values(words))
	for _, name := range names {
		theirs := strings.Split(name, "_")
		if strings.Join(theirs, "") == joined || slices.Equal(slices.Sorted(slices.Values(theirs)), sorted) {
			return name
		}
		if found == "" && oneWordMistyped(words, theirs) {
			found = name
		}
	}
	return found
}

func oneWordMistyped(typed, right []string) bool {
	first := 0
	for first < min(len(typed), len(right)) && typed[first] == right[first] {
		first++
	}
	return len(typed) == len(right) && first < len(typed) &&
		isTypoOf(typed[first], right[first]) && slices.Equal(typed[first+1:], right[first+1:])
}

// isTypoOf is strict with short words, since one letter tells TX from RX, and TC from TM.
func isTypoOf(typed, right string) bool {
	const shortWord, longWord = 4, 9
	shorter := min(len(typed), len(right))
	switch {
	case slices.Contains(spelledOut[right], typed) || typed == right+"S" || typed+"S" == right:
		return true
	case typed == "" || typed[0] != right[0]: // BCOPY is not ZCOPY, nor CACHE RCACHE.
		return false
	case shorter >= shortWord && (strings.HasPrefix(typed, right) || strings.HasPrefix(right, typed)):
		return true
	case len(right) < shortWord:
		return slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(right))))
	case shorter >= longWord:
		return withinEdits(typed, right, 2)
	}
	return withinEdits(typed, right, 1)
}

// withinEdits counts a letter added, dropped, changed, or swapped with the next as one edit.
func withinEdits(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" {
		return len(a)+len(b) <= edits
	}
	if edits == 0 {
		return false
	}
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return withinEdits(a[1:], b, edits-1) || withinEdits(a, b[1:], edits-1) || withinEdits(a[1:], b[1:], edits-1) ||
		swapped && withinEdits(a[2:], b[2:], edits-1)
}
