package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/test/lab/internal/control"
)

// Guest holds the calls that the lab makes. A job is known by its shell's process ID.
type Guest struct {
	// stdin is a pipe that stays open and silent, as under harness.Command.
	stdin uintptr

	mu   sync.Mutex
	jobs map[int]*job
}

type job struct {
	stdout, stderr *stream
	status         int
	done           chan struct{}
}

func newGuest() (*Guest, error) {
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return nil, err
	}
	g := &Guest{stdin: uintptr(pipe[0]), jobs: map[int]*job{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			g.reap()
		}
	}()
	return g, nil
}

// reap collects jobs, and the orphans that fall to init.
func (g *Guest) reap() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if j := g.jobs[pid]; j != nil && !j.ended() {
			j.status = status.ExitStatus()
			if status.Signaled() {
				j.status = 128 + int(status.Signal())
			}
			close(j.done)
		}
	}
}

func (j *job) ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// Go's runtime keeps house by the clock: it collects, preempts, and wakes a thread every 20 µs. Emulated, that is
// a large part of a short run, so the last two variables and timerSlack make it do so less often.
var environment = []string{
	"PATH=" + control.Path, "HOME=" + control.Home, "USER=root", "SHELL=/bin/sh", "GOGC=400", "GODEBUG=asyncpreemptoff=1",
}

// timerSlack is how late a job's sleep may end.
const timerSlack = 10 * time.Millisecond

// Start runs a bash script in a session of its own.
func (g *Guest) Start(script string, id *int) error {
	runtime.LockOSThread() // The job inherits this thread's slack.
	defer runtime.UnlockOSThread()
	slackErr := unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0)
	stdout, stdoutErr := newStream()
	stderr, stderrErr := newStream()
	if err := errors.Join(slackErr, stdoutErr, stderrErr); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	pid, err := syscall.ForkExec("/bin/bash", []string{"bash", "-c", script}, &syscall.ProcAttr{
		Dir:   control.Home,
		Env:   environment,
		Files: []uintptr{g.stdin, stdout.writer.Fd(), stderr.writer.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err == nil {
		*id, g.jobs[pid] = pid, &job{stdout: stdout, stderr: stderr, done: make(chan struct{})}
	}
	return errors.Join(err, stdout.writer.Close(), stderr.writer.Close())
}

func (g *Guest) job(id int) (*job, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if j := g.jobs[id]; j != nil {
		return j, nil
	}
	return nil, fmt.Errorf("no job %d", id)
}

// Wait replies with a job's exit status.
func (g *Guest) Wait(id int, status *int) error {
	j, err := g.job(id)
	if err == nil {
		<-j.done
		*status = j.status
	}
	return err
}

// Output replies with all that a job has written.
func (g *Guest) Output(id int, output *control.Output) error {
	j, err := g.job(id)
	if err == nil {
		*output = control.Output{Stdout: j.stdout.text(), Stderr: j.stderr.text()}
	}
	return err
}

// Signal signals what is left of a job's process group.
func (*Guest) Signal(s control.Signal, _ *bool) error {
	if err := syscall.Kill(-s.Job, s.Signal); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}
