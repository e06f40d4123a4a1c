package hostcheck_test

import (
	"testing"
	"time"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	hostcheck "fabricprobe/probe/internal/check/host"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
)

func TestMain(m *testing.M) { checktest.Main(m, "host") }

func TestOOMKills(t *testing.T) {
	judge := func(age time.Duration, events ...kernlog.Event) *check.Result {
		return check.Run(&check.Facts{Node: &facts.Node{KernelLog: kernlog.Log{Read: true, Age: age, Events: events}}}, hostcheck.Events)
	}
	at := kernlog.Moment{Uptime: time.Minute}
	kill := kernlog.Event{Kind: kernlog.OOMKill, Count: 1, First: at, Last: at,
		Processes: []kernlog.Process{{PID: 41, Name: "python", At: at, ResidentBytes: 3 << 30}}}
	checktest.Want(t, judge(time.Hour))
	checktest.Want(t, judge(time.Hour, kill), "warn host.oom-kill pid 41")
	checktest.Says(t, judge(0, kill), "process 41 (python) because the node ran out", "3 GiB", "60 s after boot")
	checktest.Want(t, judge(2*time.Hour, kill), "info host.oom-kill pid 41")

	kill.Kind = kernlog.CgroupOOMKill
	checktest.Want(t, judge(time.Hour, kill), "info host.oom-kill pid 41")
	checktest.Says(t, judge(time.Hour, kill), "--mem")
	checktest.Want(t, check.Run(&check.Facts{Node: &facts.Node{KernelLog: kernlog.Log{Unread: "denied"}}}, hostcheck.Events))
}
