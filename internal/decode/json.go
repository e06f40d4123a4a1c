package decode

import "fmt"

// CheckJSON refuses a text whose lists have far more entries than its size accounts for. Each entry
// takes hundreds of bytes once it is decoded, however few it has here.
func CheckJSON(text []byte) error {
	const free, bytesEach, maxDepth = 300_000, 32, 64
	var open []byte
	entries, limit := 0, free+len(text)/bytesEach
	for i := 0; i < len(text) && entries <= limit && len(open) <= maxDepth; i++ {
		switch c := text[i]; c {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			open = append(open, c)
		case ']', '}':
			open = open[:max(len(open)-1, 0)]
		case ',':
			if len(open) > 0 && open[len(open)-1] == '[' {
				entries++
			}
		}
	}
	switch {
	case entries > limit:
		return fmt.Errorf("its lists have more than the %d entries that a file of its size may have", limit)
	case len(open) > maxDepth:
		return fmt.Errorf("it is nested deeper than the limit of %d", maxDepth)
	}
	return nil
}
