package check

import (
	"cmp"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
)

// InPods makes each finding name the pods that it was seen from, and gives it the fix for Kubernetes.
// Checks word their fixes for a host, and the engine does this to all that they raise.
func (r *Result) InPods(known *Facts) *Result {
	for i := range r.Findings {
		f := &r.Findings[i]
		nodes := known.readInPods(f.Host)
		for _, node := range nodes {
			f.Pod = cmp.Or(f.Pod, node.Host.Pod.ID())
			f.Evidence = lists.AddNew(slices.Clip(f.Evidence), "Seen from "+node.Host.Pod.String()+".")
		}
		switch {
		case len(nodes) > 0 && !nodes[0].Host.Pod.Schedules():
		case len(nodes) > 0 && (f.Host != "" || known.Node != nil):
			f.Fix = podFix(*f, nodes[0])
		case len(nodes) > 0 || known.jobInPods(): // It is about no one node, so none is to be cordoned.
			f.Fix = reworded(f.Fix, &facts.Pod{})
		}
	}
	for i, u := range r.Unchecked {
		if nodes := known.readInPods(u.Host); len(nodes) > 0 && nodes[0].Host.Pod.Schedules() || known.jobInPods() {
			r.Unchecked[i].Reason = podReasons.Replace(u.Reason)
		}
	}
	return r
}

// NextInPods words the commands that would settle a cause for Kubernetes, if that ran the job.
func (f *Facts) NextInPods(commands []string) []string {
	if !f.jobInPods() {
		return commands
	}
	return lists.Map(commands, podCommand)
}

// readInPods returns those of a finding's nodes that were read in a pod. Without a host, a pair test's finding is about both ends.
func (f *Facts) readInPods(host string) (nodes []*facts.Node) {
	add := func(node *facts.Node) {
		if node != nil && node.Host.Pod != nil {
			nodes = append(nodes, node)
		}
	}
	switch {
	case f.Node != nil:
		add(f.Node)
	case f.PairRun != nil:
		for _, end := range f.PairRun.Ends {
			if end != nil && (host == "" || host == end.Host) {
				add(end.Node)
			}
		}
	case f.Fleet != nil:
		for _, n := range f.Fleet.Nodes {
			if n.Name == host {
				add(&facts.Node{Host: facts.Host{Pod: n.Pod}})
			}
		}
	case f.Log != nil && f.Log.Pods[host]:
		add(&facts.Node{Host: facts.Host{Pod: &facts.Pod{Name: host}}})
	}
	return nodes
}

// jobInPods reports whether Kubernetes ran the ranks of a fleet test or of a log.
func (f *Facts) jobInPods() bool {
	return f.Fleet != nil && len(f.Fleet.Nodes) > 0 && f.Fleet.Nodes[0].Pod.Schedules() || f.Log != nil && len(f.Log.Pods) > 0
}
