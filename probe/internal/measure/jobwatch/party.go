package jobwatch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
)

// Party is the nodes that one leader asks.
type Party struct {
	// Nodes and ends are in one order. A node that is not there has no end.
	Nodes []*watched.Node
	ends  []wire.End
	names map[string]bool
	// Quiet is how long the last nodes are waited for after another has answered.
	Quiet time.Duration
}

// Add takes a node. Of several with one name, as when a launcher starts a task for each GPU, the first counts.
func (p *Party) Add(node watched.Node, end wire.End) {
	if p.names == nil {
		p.names = map[string]bool{}
	}
	if !p.names[node.Host] {
		p.Nodes, p.ends, p.names[node.Host] = append(p.Nodes, &node), append(p.ends, end), true
	}
}

// answer is one node's reply.
type answer[T any] struct {
	node  int
	reply T
	err   error
}

// askAll asks the nodes at once, and takes each answer in turn. It returns those that it gave up on.
func askAll[T any](ctx context.Context, nodes []int, quiet time.Duration, ask func(context.Context, int) (T, error),
	take func(answer[T])) (late map[int]bool) {
	answers, late := make(chan answer[T], len(nodes)), map[int]bool{}
	for _, node := range nodes {
		late[node] = true
		go func() {
			reply, err := ask(ctx, node)
			answers <- answer[T]{node, reply, err}
		}()
	}
	var giveUp <-chan time.Time
	for len(late) > 0 {
		select {
		case a := <-answers:
			delete(late, a.node)
			if take(a); a.err == nil {
				giveUp = time.After(quiet)
			}
		case <-giveUp:
			return late
		}
	}
	return nil
}

// Look has every node watch at the same time. It fails only if none could.
func (p *Party) Look(ctx context.Context, request LookRequest) (failure error) {
	var present []int
	for i, end := range p.ends {
		if end != nil {
			present = append(present, i)
		}
	}
	answered, seen := false, map[string]bool{}
	late := askAll(ctx, present, p.Quiet+request.Window,
		func(ctx context.Context, i int) (watched.Node, error) { return Look.Ask(ctx, p.ends[i], request) },
		func(a answer[watched.Node]) {
			node := p.Nodes[a.node]
			switch failure = cmp.Or(failure, a.err); {
			case a.err == nil:
				// Two names may lead to one machine.
				if len(a.reply.Jobs) > 0 {
					key := fmt.Sprint(a.reply.Host, a.reply.Jobs[0].Key, a.reply.Jobs[0].Ranks[0].Who)
					if seen[key] {
						node.Unasked = "it is the same machine as another"
						return
					}
					seen[key] = true
				}
				a.reply.Host, a.reply.Silence, a.reply.Unasked = cmp.Or(node.Host, a.reply.Host), "", ""
				*node, answered = a.reply, true
				nameRanks(node)
			case ctx.Err() == nil && (wire.IsLost(a.err) || facts.Hung(a.err)):
				node.Silence = "it joined, and was lost: " + a.err.Error()
			default:
				node.Unasked = a.err.Error()
			}
		})
	for i := range late {
		p.Nodes[i].Silence = "it joined, and then did not answer"
	}
	if answered {
		return nil
	}
	return failure
}

func nameRanks(node *watched.Node) {
	for _, job := range node.Jobs {
		for i := range job.Ranks {
			job.Ranks[i].Host = node.Host
		}
	}
}

// Details gives the jobs of some nodes their logs, and returns those nodes' health. ras says whose RAS each node is to ask.
func (p *Party) Details(ctx context.Context, wanted func(*watched.Node) bool, ras map[*watched.Node][]string) (health []*facts.Node) {
	var asked []int
	for i, node := range p.Nodes {
		if node.Silence+node.Unasked == "" && (wanted(node) || len(ras[node]) > 0) {
			asked = append(asked, i)
		}
	}
	quiet := p.Quiet
	if len(ras) > 0 {
		quiet += 2 * rasWait
	}
	late := askAll(ctx, asked, quiet, func(ctx context.Context, i int) (Details, error) {
		return AskDetails.Ask(ctx, p.ends[i], DetailsRequest{RAS: ras[p.Nodes[i]]})
	}, func(a answer[Details]) {
		node := p.Nodes[a.node]
		for i := range node.Jobs {
			node.Jobs[i].Log = a.reply.Logs[node.Jobs[i].Key]
		}
		if read, err := source.DecodeSnapshot(a.reply.Snapshot); err == nil {
			read.Name, health = node.Host, append(health, read)
		} else {
			node.Gaps = append(node.Gaps, noHealth)
		}
	})
	for i := range late {
		p.Nodes[i].Gaps = append(p.Nodes[i].Gaps, noHealth)
	}
	slices.SortFunc(health, func(a, b *facts.Node) int { return rdma.CompareNames(a.Name, b.Name) })
	return health
}

const noHealth = "the node's health could not be read in time"
