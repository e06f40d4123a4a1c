package observe

// This file is all that runs as root for a user whom sudoers allows only the tracer.

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
)

const (
	maxRequestBytes = 4096

	// Each tracer holds kernel memory, and its hooks run for every user's processes.
	maxTracersPerUser = 16
	// slotsFile stays empty. Each tracer locks one of its user's bytes in it.
	slotsFile = "/run/fabricprobe-bind-tracer.lock"
)

// Serve is the privileged helper. The first request starts the tracer; each later one follows a
// process or reads events. It ends when its input does. The kernel shows it only the processes of
// the user who called sudo.
func Serve(in io.Reader, out io.Writer) error {
	user, err := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	if err != nil || user == math.MaxUint32 {
		return errors.New("this command is for bind --sudo to start, and SUDO_UID names no user")
	}
	if user != 0 {
		slot, err := takeSlot(slotsFile, uint32(user))
		if err != nil {
			return err
		}
		defer slot.Close()
	}
	return serve(in, out, uint32(user))
}

func serve(in io.Reader, out io.Writer, user uint32) error {
	var tracer *bpf.Tracer
	events := make([]affinity.Event, 0, Batch)
	requests, replies := bufio.NewScanner(in), json.NewEncoder(out)
	requests.Buffer(nil, maxRequestBytes)
	for requests.Scan() {
		var ask request
		var answer reply
		err := json.Unmarshal(requests.Bytes(), &ask)
		switch {
		case err != nil:
			return errors.New("this command is for bind --sudo to start, and did not understand its input")
		case tracer == nil:
			tracer, err = bpf.Start(bpf.Options{All: ask.All, Cgroup: ask.Cgroup, User: user})
			if err != nil {
				return replies.Encode(reply{Error: err.Error()})
			}
			defer tracer.Close()
			answer.Method = tracer.Method()
		case ask.Follow != 0:
			err = tracer.Follow(ask.Follow)
		default:
			answer.Events, err = tracer.Read(events)
			hideAddresses(answer.Events, user)
		}
		if err != nil {
			answer.Error = err.Error()
		}
		if err := replies.Encode(answer); err != nil {
			return err
		}
	}
	return requests.Err()
}

// takeSlot counts this tracer among the user's, until the file is closed or the process ends.
func takeSlot(path string, user uint32) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, fmt.Errorf("count this user's tracers: %w", err)
	}
	for slot := range int64(maxTracersPerUser) {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(user)*maxTracersPerUser + slot, Len: 1}
		if unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock) == nil {
			return file, nil
		}
	}
	_ = file.Close()
	return nil, fmt.Errorf("one user may run %d tracers on a node, and that many are running", maxTracersPerUser)
}

// hideAddresses keeps a program's layout from a user who may not read it in /proc. Such are
// programs that are setgid or have file capabilities, whose files there belong to root.
func hideAddresses(events []affinity.Event, user uint32) {
	for i := range events {
		if e := &events[i]; e.Address != 0 && user != 0 {
			if owner, ok := Process(e.By.PID).Owner("maps"); !ok || owner != int(user) {
				e.Address = 0
			}
		}
	}
}
