package jobwatch

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

// MaxSSH bounds the nodes that are reached over ssh, each of which takes a process.
const MaxSSH = 1024

// unreachable finds what ssh says of a node that is down or frozen, and not of a wrong name or key.
var unreachable = pattern.New(`(?i)timed out|timeout|no route to host|did not start within`)

// AddOverSSH starts `why --stdio` on each host. release ends them.
func (p *Party) AddOverSSH(ctx context.Context, hosts []string, program, binary string) (release func()) {
	ctx, cancel := context.WithCancel(ctx)
	numbers, nodes, ends := make([]int, len(hosts)), make([]watched.Node, len(hosts)), make([]wire.End, len(hosts))
	for i, host := range hosts {
		numbers[i], nodes[i].Host = i, host[strings.LastIndexByte(host, '@')+1:]
	}
	var running sync.WaitGroup
	running.Add(len(hosts))
	late := askAll(ctx, numbers, p.Quiet, func(ctx context.Context, i int) (*wire.Client, error) {
		command := peer.SSH(hosts[i])
		command.Program, command.Copy, command.Args = program, binary, []string{"why", "--stdio"}
		client, err := peer.Start(ctx, command, wire.DefaultStallLimit)
		context.AfterFunc(ctx, func() {
			if err == nil {
				client.Close()
			}
			running.Done()
		})
		return client, err
	}, func(a answer[*wire.Client]) {
		switch {
		case a.err == nil:
			ends[a.node] = a.reply
		case unreachable.In(a.err.Error()) && ctx.Err() == nil:
			nodes[a.node].Silence = a.err.Error()
		default:
			nodes[a.node].Unasked = a.err.Error()
		}
	})
	for i, node := range nodes {
		if late[i] {
			node.Silence = fmt.Sprintf("ssh had not got there %v after it had to the others", p.Quiet)
		}
		p.Add(node, ends[i])
	}
	return func() {
		cancel()
		running.Wait()
	}
}
