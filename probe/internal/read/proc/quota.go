package proc

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"fabricprobe/affinity"
)

const cgroupMount = "sys/fs/cgroup"

// CPUCgroup returns the cgroup that controls the process's CPU time, and the folder that its hierarchy is mounted on.
func (p Process) CPUCgroup() (cgroup, mount string) {
	text, _ := p.read("cgroup")
	for line := range strings.Lines(text) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), "cpu"):
			return fields[2], cgroupMount + "/cpu"
		case fields[1] == "":
			cgroup, mount = fields[2], cgroupMount
		}
	}
	return cgroup, mount
}

// CPUQuotas returns the limits on CPU time of the process's cgroup and of those above it, each with its totals.
// facts.QuotasSince gives their growth between two calls.
func (p Process) CPUQuotas() (quotas []affinity.Quota) {
	cgroup, mount := p.CPUCgroup()
	// A cgroup outside our namespace starts with "/..", and none that can be seen is above it.
	if mount == "" || strings.HasPrefix(cgroup, "/..") {
		return nil
	}
	// In a container, the top of the mount may be the container's own cgroup.
	for cgroup = path.Clean("/" + cgroup); ; cgroup = path.Dir(cgroup) {
		if quota, limited := readQuota(p.fsys, path.Join(mount, cgroup)); limited {
			quota.Cgroup = cgroup
			quotas = append(quotas, quota)
		}
		if cgroup == "/" {
			return quotas
		}
	}
}

func readQuota(fsys fs.FS, dir string) (quota affinity.Quota, limited bool) {
	read := func(name string) string {
		data, _ := fs.ReadFile(fsys, dir+"/"+name)
		return string(data)
	}
	limit := read("cpu.max")
	if limit == "" {
		limit = read("cpu.cfs_quota_us") + " " + read("cpu.cfs_period_us")
	}
	// No limit is "max" in version 2, and -1 in version 1.
	numbers := Numbers(limit)
	if len(numbers) != 2 || numbers[0] <= 0 || numbers[1] <= 0 {
		return quota, false
	}
	quota.CPUs = float64(numbers[0]) / float64(numbers[1])
	for line := range strings.Lines(read("cpu.stat")) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch value, _ := strconv.ParseInt(text, 10, 64); name {
		case "nr_periods":
			quota.Periods = value
		case "nr_throttled":
			quota.Throttled = value
		case "throttled_usec":
			quota.ThrottledFor = time.Duration(value) * time.Microsecond
		case "throttled_time":
			quota.ThrottledFor = time.Duration(value)
		}
	}
	return quota, true
}
