package hostcheck_test

import (
	"testing"
	"time"

	"fabricprobe/affinity"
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

func TestQuota(t *testing.T) {
	judge := func(quota *affinity.Quota) *check.Result {
		return check.Run(&check.Facts{Node: &facts.Node{Processes: []facts.Process{{Role: facts.RoleJob, PID: 7, Quota: quota}}}}, hostcheck.Jobs)
	}
	checktest.Want(t, judge(nil))
	checktest.Want(t, judge(&affinity.Quota{CPUs: 8, Periods: 1000, Throttled: 20}))
	tight := judge(&affinity.Quota{Cgroup: "/pod", CPUs: 0.5, Periods: 100, Throttled: 90})
	checktest.Want(t, tight, "warn host.cpu-quota pid 7")
	checktest.Says(t, tight, "/pod may use 0.5 CPUs", "90 of 100")
}
