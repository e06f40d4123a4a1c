package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/internal/lists"
)

// Tap keeps what a job writes to one stream, or to two that go to one place.
type Tap struct {
	// Name is the file's, or the stream's.
	Name string
	// file is set where the job writes straight to a regular file, from start on.
	file  *os.File
	start int64

	// Otherwise it writes to near, and that is passed on from far.
	near, far  *os.File
	passed     chan struct{}
	ended      atomic.Bool
	mutex      sync.Mutex
	total      int64
	keep       int
	head, tail []byte
}

// Listen has the job's output kept, or at most keep bytes of each end. It must come before Start.
// A file is left to the job. A terminal is stood in for by another, so that the job still colours and flushes its lines.
func (j *Job) Listen(keep int) (taps []*Tap, _ error) {
	out, err := newTap(os.Stdout, "standard output", keep)
	if err != nil {
		return nil, err
	}
	errs := out
	first, _ := os.Stdout.Stat()
	if second, _ := os.Stderr.Stat(); first == nil || second == nil || !os.SameFile(first, second) {
		if errs, err = newTap(os.Stderr, "standard error", keep); err != nil {
			return nil, err
		}
	}
	j.cmd.Stdout, j.cmd.Stderr = cmp.Or(out.near, os.Stdout), cmp.Or(errs.near, os.Stderr)
	j.taps = lists.AddNew(nil, out, errs)
	return j.taps, nil
}

func newTap(stream *os.File, name string, keep int) (t *Tap, err error) {
	t = &Tap{Name: name, keep: keep, passed: make(chan struct{})}
	link := fmt.Sprint("/proc/self/fd/", stream.Fd())
	if info, err := stream.Stat(); err == nil && info.Mode().IsRegular() {
		if t.file, err = os.Open(link); err == nil {
			t.Name, _ = os.Readlink(link)
			t.start = info.Size()
			return t, nil
		}
	}
	if size, notTerminal := unix.IoctlGetWinsize(int(stream.Fd()), unix.TIOCGWINSZ); notTerminal == nil {
		t.far, t.near, err = openTerminal(size)
	} else {
		t.far, t.near, err = os.Pipe()
	}
	if err != nil {
		return nil, fmt.Errorf("listen to the job's %s: %w", name, err)
	}
	// A write to this copy fails where one to the stream itself would end the process with SIGPIPE.
	copied, err := unix.FcntlInt(stream.Fd(), unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		go t.pass(os.NewFile(uintptr(copied), name))
	}
	return t, err
}

func openTerminal(size *unix.Winsize) (far, near *os.File, _ error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	number, numberErr := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	modes, modesErr := unix.IoctlGetTermios(master, unix.TCGETS)
	if err := errors.Join(numberErr, modesErr); err != nil {
		return nil, nil, err
	}
	modes.Oflag &^= unix.OPOST // The real terminal does that.
	err = errors.Join(unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), unix.IoctlSetTermios(master, unix.TCSETS, modes),
		unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, size))
	near, openErr := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	return os.NewFile(uintptr(master), "terminal"), near, errors.Join(err, openErr)
}

// What the job has left running may keep the stream open. It is passed on until it pauses, or has written this much more.
const lastPause, lastBytes = 200 * time.Millisecond, 4 << 20

// Waking a reader for each line would slow the job, so after a short read its next lines may gather for a moment.
const fewBytes, gathering = 1 << 10, 2 * time.Millisecond

func (t *Tap) pass(to *os.File) {
	defer close(t.passed)
	defer to.Close()
	defer t.far.Close() // If the reader has gone, the job finds that out as it would have.
	const lastReads = 1000
	buffer := make([]byte, 256<<10)
	for late, reads := 0, 0; late < lastBytes && reads < lastReads; {
		if t.ended.Load() {
			_ = t.far.SetReadDeadline(time.Now().Add(lastPause))
		}
		n, err := t.far.Read(buffer)
		t.add(buffer[:n])
		if _, writeErr := to.Write(buffer[:n]); cmp.Or(err, writeErr) != nil {
			return
		}
		if t.ended.Load() {
			late, reads = late+n, reads+1
		} else if n < fewBytes {
			time.Sleep(gathering)
		}
	}
}

func (t *Tap) add(data []byte) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	room := min(t.keep-len(t.head), len(data))
	t.head, data, t.total = append(t.head, data[:room]...), data[room:], t.total+int64(room)
	if len(data) > 0 && t.tail == nil {
		t.tail = make([]byte, t.keep)
	}
	for len(data) > 0 {
		n := copy(t.tail[t.total%int64(t.keep):], data)
		data, t.total = data[n:], t.total+int64(n)
	}
}

// drain returns once all that the ended job wrote has been passed on.
func (t *Tap) drain() {
	if t.file == nil {
		t.ended.Store(true)
		_ = errors.Join(t.near.Close(), t.far.SetReadDeadline(time.Now().Add(lastPause)))
		<-t.passed
	}
}

// Written counts the bytes so far.
func (t *Tap) Written() int64 {
	if t.file != nil {
		info, err := t.file.Stat()
		if err != nil {
			return 0
		}
		return max(info.Size()-t.start, 0)
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.total
}

// Text returns what was kept. end is nil unless a part was lost between the two.
func (t *Tap) Text() (start, end io.Reader) {
	if t.file != nil {
		// Empty lines stand for what the file held before, so that the job's keep their numbers.
		before, _ := io.ReadAll(io.NewSectionReader(t.file, 0, min(t.start, int64(t.keep))))
		return io.MultiReader(strings.NewReader(strings.Repeat("\n", bytes.Count(before, []byte("\n")))),
			io.NewSectionReader(t.file, t.start, t.Written())), nil
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.total < 2*int64(t.keep) {
		return bytes.NewReader(slices.Concat(t.head, t.tail[:t.total-int64(len(t.head))])), nil
	}
	seam := t.total % int64(t.keep)
	return bytes.NewReader(t.head), bytes.NewReader(slices.Concat(t.tail[seam:], t.tail[:seam]))
}
