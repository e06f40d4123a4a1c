package rdmacheck_test

import (
	"testing"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/machine"
)

func inPod(pod facts.Pod, more ...func(*facts.Node)) func(*facts.Node) {
	return func(n *facts.Node) {
		n.Host.Pod = &pod
		for _, change := range more {
			change(n)
		}
	}
}

func TestInAPodTheFixIsKubernetess(t *testing.T) {
	named, isolated := facts.Pod{Name: "train-0", Namespace: "ml", Node: "g7"}, facts.Pod{Name: "train-0", OwnNetwork: true}
	lowLimit := as(facts.RoleUser, 8<<20, false)
	down := func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoCable }
	runRuleCases(t, machine.RoCEHGX, []ruleCase{
		{name: "healthy", live: inPod(named), says: list("!Hidden", "!NODE_NAME")},
		{name: "a low limit", live: inPod(named, lowLimit), want: list("fail rdma.memlock job"),
			says: list("The pod may lock only", "pod ml/train-0 on node g7", "IPC_LOCK", "!limits.conf", "!cordon")},
		{name: "a low limit, with IPC_LOCK", live: inPod(named, as(facts.RoleUser, 8<<20, true))},
		{name: "a node of Slurm", live: inPod(facts.Pod{Name: "slurmd-0", UnderSlurm: true}, lowLimit), want: list("warn rdma.memlock user"),
			says: list("pod slurmd-0", "limits.d", "!IPC_LOCK")},
		{name: "no resource", want: list("fail rdma.no-access " + allRails), says: list("rdma/NAME", "\nkubectl describe node g7", "!mknod", "!cordon"),
			live: inPod(named, func(n *facts.Node) {
				for _, device := range n.RDMA {
					n.Access.Blocked = append(n.Access.Blocked, facts.Blocked{Device: device.Name, Obstacle: facts.FileMissing})
				}
			})},
		{name: "a port is down", plant: down, live: inPod(named), want: list("fail rdma.port-down mlx5_3:1"),
			says: list("\nkubectl cordon g7\n", "for g7 itself")},
		{name: "and the node is not known", plant: down, live: inPod(isolated), want: list("fail rdma.port-down mlx5_3:1"),
			says: list(`kubectl cordon "$(kubectl get pod train-0 --output jsonpath={.spec.nodeName})"`, "Set NODE_NAME", "the node's interfaces and routes")},
		{name: "or has an odd name", plant: down, live: inPod(facts.Pod{Node: "a;b"}), want: list("fail rdma.port-down mlx5_3:1"),
			says: list("kubectl cordon 'a;b'")},
		{name: "or looks like an option", plant: down, live: inPod(facts.Pod{Node: "--all"}), want: list("fail rdma.port-down mlx5_3:1"),
			says: list("# kubectl cordon NODE")},
		{name: "no interface", plant: func(n *machine.Node) { n.NIC("mlx5_3").Address = "" }, live: inPod(isolated),
			want: list("warn rdma.gid-unroutable mlx5_3:1"), says: list("Multus", "!ip addr add")},
	})
}
