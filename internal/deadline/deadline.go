// Package deadline lets a test shorten the wait for what is stuck, while the command keeps all its time for the rest.
package deadline

import (
	"os"
	"time"
)

// Variable holds a duration, such as 2s.
const Variable = "FABRICPROBE_TEST_STALL_LIMIT"

// Shorten returns wait, or the time in Variable if that is less. Any time under a second is ignored,
// so the variable allows nothing that a short --timeout does not.
func Shorten(wait time.Duration) time.Duration {
	if limit, err := time.ParseDuration(os.Getenv(Variable)); err == nil && limit >= time.Second {
		return min(wait, limit)
	}
	return wait
}
