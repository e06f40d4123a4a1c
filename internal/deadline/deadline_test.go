package deadline

import (
	"testing"
	"time"
)

func TestAWaitOnlyShortensAndNotBelowASecond(t *testing.T) {
	const wait = 10 * time.Second
	for value, want := range map[string]time.Duration{
		"2s": 2 * time.Second, "1s": time.Second, "": wait, "1h": wait, "999ms": wait, "-5s": wait, "soon": wait,
	} {
		t.Setenv(Variable, value)
		if got := Shorten(wait); got != want {
			t.Errorf("%q gives %v, want %v", value, got, want)
		}
	}
}
