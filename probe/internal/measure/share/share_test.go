package share

import (
	"fmt"
	"os"
	"testing"

	"fabricprobe/probe/internal/launcher"
)

func TestAFollowerWaitsToBeTraced(t *testing.T) {
	step := launcher.Step{ID: fmt.Sprint("test-", os.Getpid())}
	leader, _, err := Meet(t.Context(), step)
	if err != nil || leader == nil {
		t.Fatalf("the first copy does not lead: %v", err)
	}
	defer leader.Close()

	released := make(chan error, 1)
	go func() {
		_, link, err := Meet(t.Context(), step)
		if released <- err; link != nil {
			_ = link.Close()
		}
	}()
	follower := <-leader.Joined
	if follower.PID != os.Getpid() || len(released) > 0 {
		t.Errorf("process %d joined, and was released %d times before it was traced", follower.PID, len(released))
	}
	follower.Run(t.Context())
	if err := <-released; err != nil {
		t.Error(err)
	}
}
