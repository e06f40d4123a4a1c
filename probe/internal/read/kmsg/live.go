package kmsg

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/kernlog"
)

// Device is the running kernel's log.
const Device = "/dev/kmsg"

// ReadDevice reads all that the running kernel's buffer holds. Whatever goes wrong is part of the result.
func ReadDevice(ctx context.Context, path string) kernlog.Log {
	// os.File would poll, and so wait at the end instead of returning EAGAIN.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOENT):
		return kernlog.Log{Unread: "the kernel log needs root, and in a container the capability SYSLOG"}
	case err != nil:
		return kernlog.Log{Unread: "the kernel log cannot be read: " + path + ": " + err.Error()}
	}
	defer unix.Close(fd)

	var h host
	now, age := time.Now(), affinity.Now()
	lines := 0
	err = EachLine(&records{ctx: ctx, fd: fd}, func(line []byte, _ int) {
		// The lines that are no record hold the KEY=value pairs of the one before.
		if uptime, text, ok := splitRecord(string(line)); ok {
			at := kernlog.Moment{Uptime: uptime, Clock: now.Add(uptime - age).Truncate(time.Second)}
			h.take(entry{text: text, at: at}, "")
			lines++
		}
	})
	switch {
	case err != nil:
		return kernlog.Log{Unread: "the kernel log cannot be read: " + err.Error()}
	case lines == 0 && isNull(fd):
		return kernlog.Log{Unread: "the kernel log is masked here, as in a container"}
	}
	log := h.finish()
	log.Age = age
	return log
}

func isNull(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Rdev == unix.Mkdev(1, 3)
}

// records reads the device, which gives one record at a time and loses any that does not fit.
type records struct {
	ctx    context.Context
	fd     int
	buffer [16 << 10]byte
	unread []byte
}

func (r *records) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if r.ctx.Err() != nil {
			return 0, context.Cause(r.ctx)
		}
		switch n, err := unix.Read(r.fd, r.buffer[:]); {
		case errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR): // EPIPE says that records were overwritten meanwhile
		case errors.Is(err, unix.EAGAIN) || n == 0:
			return 0, io.EOF
		case err != nil:
			return 0, err
		default:
			r.unread = r.buffer[:n]
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
