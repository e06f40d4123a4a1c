package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/facts/watched"
)

// end is a QP that stood still, and whose it is.
type end struct {
	rdma.QP
	who joblog.Who
	// retries is what its port counted meanwhile, while no receiver was merely late.
	retries []string
}

// undelivered returns an event for each rank whose packets do not arrive.
func undelivered(job *watched.Whole) (events []*joblog.Event) {
	if job.Moves() {
		return nil
	}
	add := func(who joblog.Who, device, peer, format string, args ...any) {
		detail := fmt.Sprintf(format, args...)
		events = append(events, &joblog.Event{Kind: joblog.Undelivered, Who: who, Device: device, Peer: peer, Detail: detail, Text: detail})
	}
	var ends []end
	for _, part := range job.Parts {
		retries := retriesByDevice(part.Node)
		for _, r := range part.Ranks {
			for _, qp := range r.StillQPs {
				ends = append(ends, end{qp, r.Who, retries[qp.Device]})
			}
			for _, address := range r.Unacknowledged {
				add(r.Who, "", address, "TCP keeps sending, and nothing is acknowledged")
			}
		}
	}
	for _, pair := range unequalPairs(ends) {
		if from, to := pair[0], pair[1]; len(from.retries) > 0 || from.Failed {
			add(from.who, from.Device, to.who.Host, "%s sent on %s and not received on %s; %s",
				prose.Count(max(rdma.PSNsBetween(to.Received, from.Sent), 1), "packet"),
				from.Device, to.Device, cmp.Or(strings.Join(from.retries, ", "), "the QP has failed"))
			events[len(events)-1].PeerDevice = to.Device
		}
	}
	if len(events) > 0 || job.GetsOn() {
		return events
	}
	// With the far end out of sight, or no QP listed, a port that only retries still tells.
	for _, part := range job.Parts {
		holder, holds := lists.Find(part.Ranks, func(r watched.Rank) bool { return r.HoldsNIC })
		retries := retriesByDevice(part.Node)
		for _, port := range part.Node.Ports {
			if holds && len(retries[port.Device]) > 0 && port.Received < port.Sent {
				add(onHost(holder.Host), port.Device, "", "%s sends and gets no answer; %s", port.Device,
					strings.Join(retries[port.Device], ", "))
			}
		}
	}
	return events
}

func retriesByDevice(node *watched.Node) map[string][]string {
	retries := map[string][]string{}
	for _, port := range node.Ports {
		if port.Trouble.Largest(rdma.NotReady) == 0 {
			retries[port.Device] = append(retries[port.Device], port.Trouble.Describe(rdma.Resent|rdma.Dropped)...)
		}
	}
	return retries
}

// unequalPairs returns each sender that is ahead of its receiver. The kernel gives only the peer's number, which QPs on many
// nodes share, so those whose sequence numbers agree are paired off first, and then the nearest of the rest.
func unequalPairs(ends []end) (pairs [][2]end) {
	type numbers struct{ own, peer, sent, received int }
	unpaired, paired := map[numbers][]int{}, make([]bool, len(ends))
	for i, e := range ends {
		mirror := numbers{e.Peer, e.Number, e.Received, e.Sent}
		if others := unpaired[mirror]; len(others) > 0 {
			paired[i], paired[others[0]], unpaired[mirror] = true, true, others[1:]
		} else {
			own := numbers{e.Number, e.Peer, e.Sent, e.Received}
			unpaired[own] = append(unpaired[own], i)
		}
	}
	rest := map[[2]int][]end{}
	for i, e := range ends {
		if !paired[i] && len(rest[[2]int{e.Number, e.Peer}]) < mostCandidates {
			rest[[2]int{e.Number, e.Peer}] = append(rest[[2]int{e.Number, e.Peer}], e)
		}
	}
	for i, from := range ends {
		if paired[i] {
			continue
		}
		apart := func(to end) int {
			return max(rdma.PSNsBetween(to.Received, from.Sent), rdma.PSNsBetween(from.Received, to.Sent))
		}
		candidates := lists.Filter(rest[[2]int{from.Peer, from.Number}], func(to end) bool {
			return to.who != from.who && rdma.PSNsBetween(to.Received, from.Sent) > 0 && rdma.PSNsBetween(from.Received, to.Sent) >= 0 &&
				apart(to) < mostInFlight
		})
		if len(candidates) > 0 {
			pairs = append(pairs, [2]end{from, slices.MinFunc(candidates, func(a, b end) int { return apart(a) - apart(b) })})
		}
	}
	return pairs
}

const mostCandidates, mostInFlight = 64, 1 << 16
