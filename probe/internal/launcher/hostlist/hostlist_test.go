package hostlist

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestExpand(t *testing.T) {
	for list, want := range map[string]string{
		"":                     "",
		"n1":                   "n1",
		"gpu[08-10,3],login,,": "gpu08 gpu09 gpu10 gpu3 login",
		"n[9-11]":              "n9 n10 n11",
		"r[1-2]n[1,5]-ib":      "r1n1-ib r1n5-ib r2n1-ib r2n5-ib",
	} {
		if got, err := Expand(list); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, %v; want %q", list, got, err, want)
		}
	}
	for _, list := range []string{"n[1", "n1]", "n[]", "n[2-1]", "n[a]", "n[1-]", "n[[1]]", "n[0-99999999999]", "a[1-999]b[1-999]", strings.Repeat("n", 256)} {
		if got, err := Expand(list); err == nil {
			t.Errorf("%q gives %d names, want an error", list, len(got))
		}
	}
}

func TestCompress(t *testing.T) {
	for names, want := range map[string]string{
		"":                          "",
		"n3 n3":                     "n3",
		"n10 n9 n2 n1 login":        "login,n[1-2,9-10]",
		"gpu009 gpu010 gpu7 gpu gp": "gp,gpu,gpu[7,009-010]",
	} {
		if got := Compress(strings.Fields(names)); got != want {
			t.Errorf("%q gives %q, want %q", names, got, want)
		}
	}
}

func TestCompressedNamesExpandToThemselves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		names := make([]string, 1+random.IntN(60))
		for i := range names {
			names[i] = fmt.Sprintf("%s%0*d", []string{"n", "r1n", "a-"}[random.IntN(3)], random.IntN(4), 90+random.IntN(20)-90*random.IntN(2))
		}
		got, err := Expand(Compress(names))
		slices.Sort(got)
		slices.Sort(names)
		if names = slices.Compact(names); err != nil || !slices.Equal(got, names) {
			t.Fatalf("%q came back as %q, %v", names, got, err)
		}
	}
}

func TestPlain(t *testing.T) {
	for name, want := range map[string]bool{"gpu-01.site_a": true, "": false, "a,b": false, "n[1-9]": false, "../x": false, "-x": false, "a b": false, "all": false} {
		if Plain(name) != want {
			t.Errorf("Plain(%q) is %t", name, !want)
		}
	}
}
