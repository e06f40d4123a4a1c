// Package share lets the copies of the audit that a launcher starts on one node share one tracer.
// The first to arrive leads: it traces every copy's job, and alone reports.
package share

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/launcher"
	"fabricprobe/probe/internal/measure/observe"
)

// leaderTimeout is how long a follower holds its job back while the leader starts the tracer.
const leaderTimeout = time.Minute

// Follower is a copy that has joined the leader.
type Follower struct {
	PID  int
	conn net.Conn
}

// Leader accepts the step's other copies.
type Leader struct {
	// Joined yields each follower as it arrives.
	Joined   chan Follower
	listener *net.UnixListener
	closed   chan struct{}
}

// Meet makes this copy the leader, or else returns once the leader traces it. A follower closes
// its link when its job has ended. The socket is abstract, so nothing is left behind.
func Meet(ctx context.Context, step launcher.Step) (leader *Leader, link io.Closer, err error) {
	if step.ID == "" {
		step.ID = fmt.Sprint("launcher-", launcherPID())
	}
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@fabricprobe-bind-%d-%s", os.Getuid(), step.ID)}
	ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
	defer cancel()
	for ctx.Err() == nil {
		listener, err := net.ListenUnix("unix", address)
		if err == nil {
			leader = &Leader{Joined: make(chan Follower), listener: listener, closed: make(chan struct{})}
			go leader.accept()
			return leader, nil, nil
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			return nil, nil, err
		}
		// The leader may not be listening yet, or may have just gone.
		if conn, err := net.DialUnix("unix", nil, address); err == nil {
			err = awaitLeader(ctx, conn)
			if err == nil {
				return nil, conn, nil
			}
			_ = conn.Close()
			if errors.Is(err, os.ErrPermission) {
				return nil, nil, err
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, nil, fmt.Errorf("the copy that leads did not answer: %w", context.Cause(ctx))
}

// launcherPID looks through the shells of any wrapper scripts.
func launcherPID() int {
	pid := os.Getppid()
	for slices.Contains([]string{"sh", "dash", "bash", "zsh"}, observe.Process(pid).Program()) {
		shell, ok := observe.Describe(affinity.Host, pid, pid)
		if !ok {
			break
		}
		pid = shell.Parent
	}
	return pid
}

func awaitLeader(ctx context.Context, conn *net.UnixConn) error {
	if _, err := peerPID(conn); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	_, err := conn.Read(make([]byte, 1))
	return err
}

// peerPID takes the kernel's word for who is at the other end, since anyone may use an abstract socket.
func peerPID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, controlErr); err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() || peer.Pid == 0 {
		return 0, fmt.Errorf("the step's socket is held by another user, or from another container: %w", os.ErrPermission)
	}
	return int(peer.Pid), nil
}

func (l *Leader) accept() {
	for {
		conn, err := l.listener.AcceptUnix()
		if err != nil {
			return
		}
		pid, err := peerPID(conn)
		if err != nil {
			_ = conn.Close()
			continue
		}
		select {
		case l.Joined <- Follower{pid, conn}:
		case <-l.closed:
			_ = conn.Close()
			return
		}
	}
}

// Close admits no more followers. Those that have joined are not affected. It may be called again.
func (l *Leader) Close() {
	if l.listener.Close() == nil {
		close(l.closed)
	}
}

// Run lets the follower start its job, and returns when that has ended or ctx has.
func (f Follower) Run(ctx context.Context) {
	defer f.conn.Close()
	defer context.AfterFunc(ctx, func() { _ = f.conn.Close() })()
	if _, err := f.conn.Write([]byte{1}); err == nil {
		_, _ = io.Copy(io.Discard, f.conn) // however it ends, the follower has gone
	}
}
