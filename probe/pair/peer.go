package pair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/sudo"
	"fabricprobe/probe/internal/remote/peer"
	"fabricprobe/probe/internal/remote/wire"
)

// Peer says where the far end of a test is. Set exactly one of Address, SSH, Via and Self.
type Peer struct {
	// Address is the HOST[:PORT] of a running server, with which the caller shares Secret.
	Address, Secret string
	// SSH is a host to start the far end on with ssh.
	SSH string
	// Via is a command that runs the words after it on the far node, such as kubectl exec -i POD --.
	Via []string
	// Program is the far node's fabricprobe, for SSH and Via. By default it is found on the PATH there.
	Program string
	// Copy is the path of a fabricprobe binary on this node. For SSH and Via, it is sent to the far node, run there and removed.
	// Program then names the folder for it, if that is not the temporary one.
	Copy string
	// Self tests between this node's own NICs.
	Self bool
}

func (p Peer) check() error {
	ways := lists.Filter([]bool{p.Address != "", p.SSH != "", len(p.Via) > 0, p.Self}, func(given bool) bool { return given })
	switch {
	case len(p.Via) > 0 && p.Address != "":
		return fmt.Errorf("name one far end: if %q belongs to the command of --via, put quotes around that command", p.Address)
	case len(ways) != 1:
		return errors.New("name one far end: HOST, --ssh HOST, --via CMD or --self")
	case p.SSH != "":
		return peer.CheckHost(p.SSH)
	case p.Program != "" && len(p.Via) == 0:
		return errors.New("--remote-path goes with --ssh or --via")
	case p.Copy != "" && len(p.Via) == 0:
		return errors.New("--copy goes with --ssh or --via")
	case p.Address == "":
		return nil
	}
	if _, err := peer.HostPort(p.Address); err != nil {
		return err
	}
	if p.Secret == "" {
		err := errors.New("no secret: set FABRICPROBE_TOKEN as `fabricprobe serve` printed it, give --token-file, or use --ssh")
		return sudo.Explain(err, sudo.DropsSecret)
	}
	_, err := wire.NewSecret(p.Secret)
	return err
}

func (p Peer) connect(ctx context.Context, stallLimit time.Duration) (*wire.Client, error) {
	if p.Address == "" {
		command := peer.SSH(p.SSH)
		if len(p.Via) > 0 {
			command = peer.Command{Name: p.Via[0], Prefix: p.Via}
		}
		command.Program, command.Copy = p.Program, p.Copy
		return peer.Start(ctx, command, stallLimit)
	}
	secret, err := wire.NewSecret(p.Secret)
	if err != nil {
		return nil, err
	}
	return peer.Dial(ctx, p.Address, secret, stallLimit)
}
