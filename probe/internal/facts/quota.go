package facts

import (
	"cmp"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/internal/lists"
)

// MostThrottled returns the quota that has held its cgroup back most often, or else the tightest, or nil if there is none.
func MostThrottled(quotas []affinity.Quota) *affinity.Quota {
	if len(quotas) == 0 {
		return nil
	}
	return new(slices.MaxFunc(quotas, func(a, b affinity.Quota) int {
		return cmp.Or(cmp.Compare(a.Throttled, b.Throttled), cmp.Compare(b.CPUs, a.CPUs))
	}))
}

// QuotasSince returns what each cgroup has counted since an earlier look. One that was not seen then has counted nothing yet.
func QuotasSince(now, earlier []affinity.Quota) []affinity.Quota {
	return lists.Map(now, func(q affinity.Quota) affinity.Quota {
		then, seen := lists.Find(earlier, func(old affinity.Quota) bool { return old.Cgroup == q.Cgroup })
		if !seen {
			then = q
		}
		q.Periods, q.Throttled, q.ThrottledFor = q.Periods-then.Periods, q.Throttled-then.Throttled, q.ThrottledFor-then.ThrottledFor
		return q
	})
}
