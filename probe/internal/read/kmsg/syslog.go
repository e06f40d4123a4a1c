package kmsg

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/kernlog"
)

// ReadRunning reads the running kernel's log. Only a privileged container gets Device, while syslog(2) takes just CAP_SYSLOG.
// That call comes second, since it leaves out what `dmesg -C` has cleared.
func ReadRunning(ctx context.Context) kernlog.Log {
	log := ReadDevice(ctx, Device)
	if log.Read || ctx.Err() != nil {
		return log
	}
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return log
	}
	text := make([]byte, 2*size) // The lines' prefixes come on top.
	if size, err = unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, text); err != nil {
		return log
	}
	return parseSyslog(string(text[:size]), time.Now(), affinity.Now())
}

// parseSyslog reads lines of <priority>[uptime] text. The uptime is there unless printk.time is off.
func parseSyslog(text string, now time.Time, age time.Duration) kernlog.Log {
	var h host
	for line := range strings.Lines(text) {
		_, line, _ = strings.Cut(line, ">")
		e := entry{text: line, stamped: true}
		if e.cutBrackets(); e.at.Uptime > 0 {
			e.at.Clock = now.Add(e.at.Uptime - age).Truncate(time.Second)
		}
		h.take(entry{text: strings.TrimSpace(e.text), at: e.at}, "")
	}
	log := h.finish()
	log.Age = age
	return log
}
