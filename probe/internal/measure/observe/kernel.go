// Package observe reads the machine for the binding audit: the kernel's events, directly or
// through a privileged helper, and what only /proc and /sys can tell.
package observe

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
)

const (
	// Batch is how many events are read at a time.
	Batch = 1024

	// startTimeout leaves time to type a password.
	startTimeout = 5 * time.Minute
	replyTimeout = 10 * time.Second
)

// Kernel is a source of the kernel's events, as bpf.Tracer is.
type Kernel interface {
	Method() string
	Follow(pid int) error
	Read(events []affinity.Event) ([]affinity.Event, error)
	Close() error
}

// request is all that a user can ask of the helper. It names no file and no user.
type request struct {
	All    bool   `json:"all,omitempty"`
	Cgroup uint64 `json:"cgroup,omitempty"`
	Follow int    `json:"follow,omitempty"`
}

type reply struct {
	Error  string           `json:"error,omitempty"`
	Method string           `json:"method,omitempty"`
	Events []affinity.Event `json:"events,omitempty"`
}

// helper is a Kernel in a process that runs Serve.
type helper struct {
	method   string
	requests io.WriteCloser
	pipe     *os.File
	replies  *bufio.Reader
	ended    chan struct{}
}

// StartHelper runs a command that runs Serve with the privileges that this process lacks.
func StartHelper(ctx context.Context, command []string, options bpf.Options) (Kernel, error) {
	cmd := exec.Command(command[0], command[1:]...) //nolint:noctx // closing its input ends it, which works on root's processes too
	var complaints bytes.Buffer
	fromHelper, helperOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = helperOut, &complaints, time.Second
	toHelper, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err := errors.Join(err, helperOut.Close()); err != nil {
		return nil, errors.Join(err, fromHelper.Close())
	}
	h := &helper{requests: toHelper, pipe: fromHelper, replies: bufio.NewReader(fromHelper), ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // its complaints say more than its status
		close(h.ended)
	}()

	defer context.AfterFunc(ctx, func() { _ = fromHelper.Close() })()
	answer, err := h.exchange(request{All: options.All, Cgroup: options.Cgroup}, startTimeout)
	if err == nil {
		h.method = answer.Method + ", through " + command[0]
		return h, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
		_ = cmd.Process.Signal(os.Interrupt) // it may be asking for a password
	}
	if h.Close() == nil && complaints.Len() > 0 {
		err = fmt.Errorf("%.300s", strings.Join(strings.Fields(complaints.String()), " "))
	}
	return nil, err
}

func (h *helper) exchange(ask request, timeout time.Duration) (reply, error) {
	var answer reply
	if err := json.NewEncoder(h.requests).Encode(ask); err != nil {
		return answer, fmt.Errorf("the tracer has gone: %w", err)
	}
	// The wait goes a second at a time, so that time stopped by Ctrl-Z does not use it up.
	var line []byte
	for waited := time.Duration(0); ; waited += time.Second {
		_ = h.pipe.SetReadDeadline(time.Now().Add(time.Second)) // a closed pipe fails the read as well
		part, err := h.replies.ReadBytes('\n')
		line = append(line, part...)
		if err == nil {
			break
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || waited > timeout {
			return answer, fmt.Errorf("the tracer did not answer: %w", err)
		}
	}
	if err := json.Unmarshal(line, &answer); err != nil {
		return answer, fmt.Errorf("the tracer's answer is garbled: %w", err)
	}
	if answer.Error != "" {
		return answer, errors.New(answer.Error)
	}
	return answer, nil
}

func (h *helper) Method() string { return h.method }

func (h *helper) Follow(pid int) error {
	_, err := h.exchange(request{Follow: pid}, replyTimeout)
	return err
}

func (h *helper) Read(events []affinity.Event) ([]affinity.Event, error) {
	answer, err := h.exchange(request{}, replyTimeout)
	return append(events, answer.Events...), err
}

// Close waits for the helper to end, so that nothing is attached once the audit has.
func (h *helper) Close() error {
	_, _ = h.requests.Close(), h.pipe.Close() // either may be closed already
	select {
	case <-h.ended:
		return nil
	case <-time.After(replyTimeout):
		return errors.New("the tracer did not end")
	}
}
