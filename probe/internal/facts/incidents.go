package facts

import (
	"slices"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/probe/internal/facts/kernlog"
)

// justBooted is how long after boot NVLinks may still be training.
const justBooted = 3 * time.Minute

// JustBooted reports whether the node is known to have started only minutes ago.
func (h Host) JustBooted() bool { return 0 < h.Uptime && h.Uptime < justBooted }

// KernelEvents returns the events of the kernel log. A reset leaves no line there, so what NVML says now can make history of an Xid too.
func (n *Node) KernelEvents() []kernlog.Event {
	events := slices.Clone(n.KernelLog.Events)
	for i, event := range events {
		if event.Kind == kernlog.Xid && event.Ended == "" && n.cleared(event) {
			events[i].Ended = kernlog.Cleared
		}
	}
	return events
}

// Incidents returns the Xids and SXids, folded under their causes.
func (n *Node) Incidents() []kernlog.Incident {
	return kernlog.Incidents((&kernlog.Log{Events: n.KernelEvents()}).Of(kernlog.Xid, kernlog.SXid))
}

func (n *Node) cleared(e kernlog.Event) bool {
	const rebootAction = 2
	gpu, log := n.NVIDIA.GPU(e.Device), &n.KernelLog
	// Of two pasted texts, either may be the later.
	if log.Age == 0 || gpu == nil || gpu.Failure != "" || len(gpu.Health.Repairs) > 0 {
		return false
	}
	switch health := gpu.Health; {
	case health.Recovery == gpuinfo.NoRecovery:
		askedForReset := slices.ContainsFunc(log.Of(kernlog.Xid), func(other kernlog.Event) bool {
			return other.Device == e.Device && other.Ended == "" && other.Action != 0 && other.Action != rebootAction &&
				other.Last.Uptime+time.Minute > e.Last.Uptime
		})
		if askedForReset || log.OlderThan(e, time.Hour) && e.Meaning().Class != kernlog.Application {
			return true
		}
	case health.Recovery != "":
		return false
	}
	// A reset clears the count of the errors that these two report.
	ecc := gpu.Health.ECC
	return (e.Code == kernlog.XidDoubleBit || e.Code == kernlog.XidUncontained) && ecc != nil && ecc.Uncorrected == 0 &&
		ecc.UncorrectedEver > 0
}
