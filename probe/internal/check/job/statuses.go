package jobcheck

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts/joblog"
)

// otherStatuses judges the completions that say more than that a peer was out of reach.
func (v *view) otherStatuses() {
	bad := lists.Filter(v.of(joblog.BadCompletion), func(e *joblog.Event) bool { return e.Number != joblog.RetriesExceeded })
	with := func(numbers ...int) []*joblog.Event {
		return lists.Filter(bad, func(e *joblog.Event) bool { return slices.Contains(numbers, e.Number) })
	}
	const remoteOperation = 11
	switch local, unready := with(joblog.LocalProtection, remoteOperation), with(joblog.ReceiverNotReady); {
	case len(bad) == 0:
	case len(local) > 0:
		v.claim(v.suspectACS(blame(pciecheck.ACSRedirect, path, probe.Likely, local,
			"the job died because a NIC could not reach registered memory for %s, as when ACS or the IOMMU stands between it and "+
				"the GPU.")))
	case len(unready) > 0:
		peer := unready[0].Peer
		v.claim(propose(RankMissing, absent, probe.Likely, onHost(peer), "the job died because a rank on %s stopped receiving.",
			cmp.Or(peer, "another node")).
			cite(unready, nil).advise(whatWasItDoing).settle(peer, lookNow))
	case len(with(joblog.Flushed)) == len(bad):
		v.claim(v.suspectACS(blame(pciecheck.ACSRedirect, suspected, probe.Possible, bad,
			"the queue pairs of %s failed with no first error in the log, which ACS often causes.")))
	default:
		first, _ := lists.Find(bad, func(e *joblog.Event) bool { return e.Number != joblog.Flushed })
		d := blame(PathFailed, unreached, probe.Possible, with(first.Number), "the job died because a transfer of %s ended with status %d.",
			first.Number)
		v.claim(d.advise("%s", cmp.Or(joblog.StatusOf(first.Number).Meaning, "Read the kernel log of both ends.")).
			settle(first.Host, pairCommand(first.Peer, first.Device)))
	}
}

func (v *view) suspectACS(d *draft) *draft {
	return d.advise("`sudo fabricprobe node` names the PCIe ports that redirect, and prints the commands that stop it.").settle(d.Host,
		probeNode)
}
