package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"fabricprobe/cmd/fabricprobe/internal/kube"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
)

const (
	// heartbeat is how often a condition is set although it has not changed.
	heartbeat = 5 * time.Minute
	// failuresToCordon lets a link that is just coming up pass.
	failuresToCordon = 2
	// farewellLimit is well within the time that a pod gets to end.
	farewellLimit = 10 * time.Second
)

// nodeCondition keeps one condition of this pod's node. Until connect, it does nothing.
type nodeCondition struct {
	name    string
	cordons bool
	node    *kube.Node

	// failures counts the runs in a row that failed. cordoned is set once they have had their cordon.
	failures int
	cordoned bool

	// mutex is for stop, which does not wait for a run that is stuck.
	mutex  sync.Mutex
	sent   kube.Condition
	sentAt time.Time
}

func (c *nodeCondition) connect(account string) (err error) {
	switch {
	case slices.Contains([]string{"Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"}, c.name):
		return fmt.Errorf("%s is Kubernetes's own: take a name such as FabricProblem", c.name)
	case !regexp.MustCompile(`^([a-z0-9.-]+/)?[A-Za-z][\w.-]*$`).MatchString(c.name):
		return fmt.Errorf("%q is not a name such as FabricProblem", c.name)
	}
	c.node, err = kube.OwnNode(account)
	return err
}

// judged follows node-problem-detector, whose conditions are True while there is a problem.
func (c *nodeCondition) judged(ctx context.Context, report *probe.Report, failed bool) error {
	line, err := reportLine(report)
	if err != nil {
		return err
	}
	status, reason := kube.False, string(report.Verdict)
	if report.Count(probe.Fail)+report.Count(probe.Warn) > 0 {
		reason = report.Findings[0].Rule
	}
	if !failed {
		c.failures, c.cordoned = 0, false
		if report.Verdict == probe.VerdictIncomplete {
			status = kube.Unknown
		}
		return c.set(ctx, status, reason, line)
	}
	c.failures++
	return errors.Join(c.set(ctx, kube.True, reason, line), c.cordon(ctx))
}

// cordon acts once for each spell of failures, so that it does not undo an administrator's uncordon.
func (c *nodeCondition) cordon(ctx context.Context) error {
	if !c.cordons || c.cordoned || c.failures < failuresToCordon {
		return nil
	}
	if err := c.node.Cordon(ctx); err != nil {
		return fmt.Errorf("cordoning the node: %w", err)
	}
	c.cordoned = true
	fmt.Fprintln(os.Stderr, "fabricprobe monitor: cordoned the node; `kubectl uncordon` brings it back")
	return nil
}

func (c *nodeCondition) unjudged(ctx context.Context, cause error) error {
	return c.set(ctx, kube.Unknown, "not-judged", safetext.Terminal(cause.Error()))
}

// stop leaves no verdict behind that nobody keeps up.
func (c *nodeCondition) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, farewellLimit)
	defer cancel()
	if err := c.set(ctx, kube.Unknown, "monitor-stopped", "The monitor has stopped."); err != nil {
		printError(err)
	}
}

func (c *nodeCondition) set(ctx context.Context, status kube.Status, reason, message string) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	next := kube.Condition{Type: c.name, Status: status, Reason: camelCase(reason), Message: message}
	if c.node == nil || next == c.sent && time.Since(c.sentAt) < heartbeat {
		return nil
	}
	c.sent = kube.Condition{} // A call that fails may still have arrived.
	if err := c.node.SetCondition(ctx, next); err != nil {
		return fmt.Errorf("setting the node's condition: %w", err)
	}
	c.sent, c.sentAt = next, time.Now()
	return nil
}

// camelCase turns rdma.port-down into RdmaPortDown, as Kubernetes wants its reasons.
func camelCase(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '.' || r == '-' })
	return strings.Join(lists.Map(words, func(word string) string { return strings.ToUpper(word[:1]) + word[1:] }), "")
}
