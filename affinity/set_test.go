package affinity_test

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
)

func list(t *testing.T, text string) affinity.Set {
	t.Helper()
	set, err := affinity.ParseList(text)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestListsPrintAsTheKernelDoes(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "\n": "", "0\n\x00": "0", "0,1": "0-1", "32,0-15": "0-15,32",
		"1-5,3-9": "1-9", "7-7,9": "7,9", "0-8191": "0-8191",
	} {
		if got := list(t, text).String(); got != want {
			t.Errorf("%q prints as %q, want %q", text, got, want)
		}
	}
}

func TestBadListsNameTheirFault(t *testing.T) {
	for text, want := range map[string]string{
		"8192": `"8192" is not a CPU number from 0 to 8191`, "3-1": "runs backwards", "1,,2": `"" is not`,
		"-1": `"" is not`, "1-2-3": `"2-3" is not`, "+1": `"+1" is not`, "\x1b[2J": `"\x1b[2J" is not`,
	} {
		if _, err := affinity.ParseList(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestOperationsAgreeWithSlices(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() []int {
		cpus := make([]int, random.IntN(12))
		limit := []int{4, 70, affinity.MaxCPUs}[random.IntN(3)]
		for i := range cpus {
			cpus[i] = random.IntN(limit)
		}
		slices.Sort(cpus)
		return slices.Compact(cpus)
	}
	for range 1000 {
		as, bs := draw(), draw()
		a, b := affinity.Of(as...), affinity.Of(bs...)
		onlyA := slices.DeleteFunc(slices.Clone(as), func(cpu int) bool { return slices.Contains(bs, cpu) })
		both := slices.DeleteFunc(slices.Clone(as), func(cpu int) bool { return !slices.Contains(bs, cpu) })
		for law, holds := range map[string]bool{
			"All":       slices.Equal(slices.Collect(a.All()), as) && a.Len() == len(as),
			"Union":     a.Union(b) == affinity.Of(slices.Concat(as, bs)...),
			"Intersect": a.Intersect(b) == affinity.Of(both...),
			"Minus":     a.Minus(b) == affinity.Of(onlyA...),
			"Overlaps":  a.Overlaps(b) == (len(both) > 0),
			"SubsetOf":  a.SubsetOf(b) == (len(onlyA) == 0),
			"First":     a.IsZero() && a.First() == -1 || a.First() == as[0],
			"Last":      a.IsZero() && a.Last() == -1 || a.Last() == as[len(as)-1],
			"String":    list(t, a.String()) == a,
		} {
			if !holds {
				t.Fatalf("%s is wrong for %q and %q", law, a, b)
			}
		}
	}
}

func TestJSON(t *testing.T) {
	var masks struct {
		Full  affinity.Set `json:"full"`
		Empty affinity.Set `json:"empty,omitzero"`
	}
	if err := json.Unmarshal([]byte(`{"full":"2,0-1","empty":""}`), &masks); err != nil {
		t.Fatal(err)
	}
	if got, err := json.Marshal(masks); err != nil || string(got) != `{"full":"0-2"}` {
		t.Errorf("got %s, %v", got, err)
	}
	if err := json.Unmarshal([]byte(`{"full":"x"}`), &masks); err == nil {
		t.Error("a bad list was accepted")
	}
}

func TestBindThread(t *testing.T) {
	runtime.LockOSThread() // never unlocked, so the bound thread ends with the test
	allowed, err := affinity.OfThread(0)
	if err != nil {
		t.Fatal(err)
	}
	want := affinity.Of(allowed.Last())
	if err := affinity.BindThread(0, want); err != nil {
		t.Fatal(err)
	}
	if got, err := affinity.OfThread(unix.Gettid()); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	if err := affinity.BindThread(0, affinity.Set{}); !errors.Is(err, unix.EINVAL) {
		t.Errorf("binding to no CPU gave %v", err)
	}
}

func FuzzParseList(f *testing.F) {
	f.Add("0-15,32")
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := affinity.ParseList(text); err == nil && list(t, set.String()) != set {
			t.Errorf("%q does not survive printing", text)
		}
	})
}
