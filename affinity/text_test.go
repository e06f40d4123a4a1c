package affinity

import (
	"strings"
	"testing"
)

func TestMasks(t *testing.T) {
	for text, want := range map[string]string{
		"3\n": "0-1", "000f,c0000000": "30-35", "0000,00000000": "",
		"80000000" + strings.Repeat(",00000000", 255): "8191",
	} {
		if got, err := parseMask(text); err != nil || got.String() != want {
			t.Errorf("%.20q: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{"", "fg", "100000000", "1" + strings.Repeat(",0", 256)} {
		if got, err := parseMask(text); err == nil {
			t.Errorf("%.20q was read as %q", text, got)
		}
	}
}
