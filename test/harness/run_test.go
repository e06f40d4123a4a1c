package harness

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestRunKeepsStreamsAndStatusApart(t *testing.T) {
	for script, want := range map[string]Result{
		`cat; echo "$WORD" >&2; exit 3`: {Stdout: "in", Stderr: "err\n", Status: 3},
		`kill -TERM $$`:                 {Status: 143},
	} {
		got := Command{Path: "sh", Args: []string{"-c", script}, Env: []string{"WORD=err"}, Stdin: "in"}.Run(t)
		if got != want {
			t.Errorf("%s: got %v, want %v", script, got, want)
		}
	}
}

func TestStandardInputStaysOpenIfNoneIsGiven(t *testing.T) {
	const timedOut = 124
	if got := (Command{Path: "timeout", Args: []string{"0.1", "cat"}}).Run(t); got.Status != timedOut {
		t.Errorf("cat saw the end of its input: %v", got)
	}
}

func TestRunEndsAtItsDeadline(t *testing.T) {
	hang := Command{Path: "sh", Args: []string{"-c", "sleep 600 & wait"}, Timeout: 50 * time.Millisecond}
	if _, err := hang.run(t.Context()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want a missed deadline", err)
	}
}
