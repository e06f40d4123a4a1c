package describe

import (
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/safetext"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/fleetrun"
)

// podNotes say what is hidden from the pod that read the node, and what would show it.
func podNotes(node *facts.Node, fabric facts.Fabric) (notes []string) {
	pod := node.Host.Pod
	if pod == nil {
		return nil
	}
	var hidden []string
	if pod.OwnNetwork && !pod.HostFiles && slices.ContainsFunc(fabric.Ports, func(p facts.Port) bool { return len(p.Counters) == 0 }) {
		hidden = append(hidden, "the ports' counters (hostNetwork, or the host's /sys under $FABRICPROBE_HOST_ROOT)")
	}
	switch {
	case pod.OwnNetwork && pod.HostFiles:
		hidden = append(hidden, "the node's ARP settings, routing rules, QoS and transceivers, and perhaps its GIDs (hostNetwork)")
	case pod.OwnNetwork:
		hidden = append(hidden, "the node's interfaces and routes, and perhaps their GIDs (hostNetwork)")
	}
	if pod.OwnProcesses {
		hidden = append(hidden, "other pods' processes (hostPID)")
	}
	if node.KernelLog.Unread != "" {
		hidden = append(hidden, "the kernel log (the capability SYSLOG)")
	}
	if len(hidden) > 0 {
		notes = append(notes, "Hidden from the pod, each with what would show it: "+strings.Join(hidden, "; ")+".")
	}
	if pod.Node == "" && pod.Schedules() {
		notes = append(notes, "The pod was not told its node, so the host name stands for that. Set NODE_NAME from spec.nodeName.")
	}
	return notes
}

// cordon returns the command that would keep new pods off the bad nodes. It leaves out one that goes by its pod's name.
func cordon(nodes []*fleetrun.Node, bad []string) []string {
	named := lists.Filter(nodes, func(n *fleetrun.Node) bool {
		return n.Pod != nil && n.Pod.Node == n.Host && slices.Contains(bad, n.Host)
	})
	if len(named) == 0 {
		return nil
	}
	words := lists.Map(named, func(n *fleetrun.Node) string { return safetext.Shell(n.Host) })
	return []string{"kubectl cordon " + strings.Join(lists.AddNew(nil, words...), " ")}
}
