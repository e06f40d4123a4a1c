package proc

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"fabricprobe/affinity"
)

func files(namesAndTexts ...string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for pair := range slices.Chunk(namesAndTexts, 2) {
		fsys[pair[0]] = &fstest.MapFile{Data: []byte(pair[1])}
	}
	return fsys
}

func TestQuotasOfEitherVersion(t *testing.T) {
	want := []affinity.Quota{{Cgroup: "/pod", CPUs: 0.5, Periods: 10, Throttled: 9, ThrottledFor: time.Second}}
	for _, fsys := range []fstest.MapFS{
		files("proc/7/cgroup", "0::/pod/app\n", "sys/fs/cgroup/pod/app/cpu.max", "max 100000\n", "sys/fs/cgroup/pod/cpu.max", "50000 100000\n",
			"sys/fs/cgroup/pod/cpu.stat", "usage_usec 5\nnr_periods 10\nnr_throttled 9\nthrottled_usec 1000000\n"),
		files("proc/7/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/pod\n0::/\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n",
			"sys/fs/cgroup/cpu/pod/cpu.cfs_quota_us", "50000\n", "sys/fs/cgroup/cpu/pod/cpu.cfs_period_us", "100000\n",
			"sys/fs/cgroup/cpu/pod/cpu.stat", "nr_periods 10\nnr_throttled 9\nthrottled_time 1000000000\n"),
	} {
		if got := Of(fsys, 7).CPUQuotas(); !slices.Equal(got, want) {
			t.Errorf("got %+v", got)
		}
	}
}

func TestNodeBytesCountOnlyTheProcessesOwnMemory(t *testing.T) {
	fsys := files("proc/7/numa_maps", `5500 default file=/usr/lib/libbig.so mapped=900 N1=900 kernelpagesize_kB=4
5600 default heap anon=30 dirty=30 N0=10 N1=20 kernelpagesize_kB=4
5700 interleave:0-1 anon=800 dirty=800 N0=400 N1=400 kernelpagesize_kB=4
5800 bind:1 file=/anon_hugepage\040(deleted) huge anon=1 dirty=1 N1=1 kernelpagesize_kB=2048
5900 default
`)
	if got := Of(fsys, 7).NodeBytes(); !maps.Equal(got, map[int]int64{0: 40 << 10, 1: 80<<10 + 2<<20}) {
		t.Error(got)
	}
}

func TestRunnersShareTheirTimeAmongRunningThreads(t *testing.T) {
	stat := func(state string, ticks, cpu int) string {
		return fmt.Sprintf("7 (a) b) %s 1 0 0 0 0 0 0 0 0 0 %d 0 %s%d 0", state, ticks, strings.Repeat("0 ", 23), cpu)
	}
	fsys := files("proc/7/stat", stat("S", 140, 0), "proc/7/task/7/stat", stat("S", 0, 0), "proc/7/task/8/stat", stat("R", 0, 2),
		"proc/7/task/9/stat", stat("R", 0, 3), "proc/5/stat", stat("S", 900, 2))
	runners, now := Runners(fsys, CPUUse{7: time.Second, 5: 9 * time.Second})
	rival := affinity.Rival{PID: 7, Name: "a) b", Ran: 200 * time.Millisecond}
	if !slices.Equal(runners, []Runner{{rival, 2}, {rival, 3}}) || now[7] != 1400*time.Millisecond {
		t.Error(runners, now)
	}
}

func TestQueueTimeIsThatOfAllThreads(t *testing.T) {
	fsys := files("proc/7/task/7/schedstat", "100 20 3\n", "proc/7/task/8/schedstat", "1 2 3\n")
	if ran, waited := Of(fsys, 7).QueueTime(); ran != 101 || waited != 22 {
		t.Error(ran, waited)
	}
}
