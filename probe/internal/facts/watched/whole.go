package watched

import (
	"slices"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
)

// Whole is one job, over all the nodes that were asked.
type Whole struct {
	// Job has the ranks of all nodes, and their logs joined.
	Job
	Parts []Part
	// Empty holds the nodes that answered with no job at all, and Silent those that did not answer.
	Empty, Silent []*Node
	// StillFor is how long the job is known to have stood still before.
	StillFor time.Duration
}

// Part is a job on a node.
type Part struct {
	*Job
	Node *Node
}

// Wholes returns each job. If any is that Slurm job's, the others are left out.
func Wholes(nodes []*Node, slurmJob string) []*Whole {
	var parts []Part
	for _, node := range nodes {
		for i := range node.Jobs {
			parts = append(parts, Part{&node.Jobs[i], node})
		}
	}
	if own := lists.Filter(parts, func(p Part) bool { return slurmJob != "" && p.SlurmJob == slurmJob }); len(own) > 0 {
		parts = own
	}
	silent := lists.Filter(nodes, func(n *Node) bool { return n.Silence != "" })
	empty := lists.Filter(nodes, func(n *Node) bool { return n.Silence+n.Unasked == "" && len(n.Jobs) == 0 })
	if len(parts) == 0 && len(silent) > 0 {
		return []*Whole{{Job: Job{Title: "the job", Log: &joblog.Log{}}, Silent: silent}}
	}
	return lists.Map(lists.GroupBy(parts, func(p Part) string { return p.Key }), func(same []Part) *Whole {
		w := &Whole{Job: *same[0].Job, Parts: same, Empty: empty, Silent: silent}
		w.Ranks = nil
		for _, part := range same {
			w.Ranks, w.RAS = append(w.Ranks, part.Ranks...), w.RAS || part.RAS
		}
		slices.SortStableFunc(w.Ranks, func(a, b Rank) int { return a.Rank - b.Rank })
		w.Log = joblog.Join(lists.Map(same, func(p Part) *joblog.Log { return p.Log })...)
		return w
	})
}

// Unseen counts the ranks that no node showed.
func (w *Whole) Unseen() int { return max(w.Size-len(w.Ranks), 0) }

// Moves reports whether the job's data went anywhere.
func (w *Whole) Moves() bool {
	const heartbeatBytes, heartbeatPackets = 16 << 10, 20
	// One packet is a keep-alive, unless a rank woke up to send it.
	woke := slices.ContainsFunc(w.Ranks, func(r Rank) bool { return r.Wakeups > 0 && r.OnTimer() })
	for _, part := range w.Parts {
		for _, r := range part.Ranks {
			// The kernel does not list the QPs that are made through DevX, so there the port's counters speak for them.
			onPort := r.HoldsNIC && r.ListedQPs == 0 && slices.ContainsFunc(part.Node.Ports, func(p Port) bool {
				return min(p.Sent, p.Received) > heartbeatPackets && p.Trouble.Largest(rdma.NotReady) == 0
			})
			if onPort || r.Packets > 1 || r.Packets == 1 && woke || r.TCPBytes > heartbeatBytes {
				return true
			}
		}
	}
	return false
}

// Doing returns the ranks that do one of those things.
func (w *Whole) Doing(activities ...Activity) []Rank {
	return lists.Filter(w.Ranks, func(r Rank) bool { return slices.Contains(activities, r.Activity()) })
}

// GetsOn reports whether anything of the job was seen to make progress.
func (w *Whole) GetsOn() bool {
	return w.Moves() || len(w.Doing(Transferring, Computing)) > 0 || slices.ContainsFunc(w.Parts, func(p Part) bool { return p.Ended > 0 })
}
