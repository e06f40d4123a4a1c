package pair

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
)

// The two ends of a test, as indices.
const (
	local  = 0
	remote = 1
)

// maxPorts bounds the ports tested at each end, since each is tried against all of the other's.
const maxPorts = 32

// end is one node of a test, and what it said of itself.
type end struct {
	wire.End
	inventory facts.VerbsInventory
	node      *facts.Node
	tree      *pcie.Tree
	// chosen names the ports to test, and named is set if a flag chose them for this end alone.
	chosen []string
	named  bool
	// ports are those of them that can be tested, by PCI address as NCCL orders them.
	ports []port
}

func (e *end) host() string { return e.inventory.Host }

// port is an active port that libibverbs can open.
type port struct {
	*facts.VerbsPort
	end    *end
	device *facts.VerbsDevice
}

func (p port) name() string { return rdma.PortName(p.device.Name, p.Number) }

// String returns such as "n1 mlx5_0:1".
func (p port) String() string { return p.end.host() + " " + p.name() }

func (p port) request() wire.PortRequest {
	return wire.PortRequest{Device: p.device.Name, Port: p.Number}
}

// function returns nil if the port's place in the PCIe tree is unknown.
func (p port) function() *pcie.Function { return p.end.tree.Function(pcie.Address(p.device.PCI)) }

// software reports whether the CPU does the NIC's work, so that the port's rate means nothing.
func (p port) software() bool { return p.device.Parent != "" }

func meet(ctx context.Context, with wire.End) (*end, error) {
	e := &end{End: with}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if e.inventory, err = wire.Survey.Ask(ctx, with, wire.Nothing{}); err != nil {
			return err
		}
		return e.inventory.Usable()
	})
	group.Go(func() error {
		snapshot, err := wire.Facts.Ask(ctx, with, wire.Nothing{})
		if err == nil {
			e.node, err = source.DecodeSnapshot(snapshot)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	e.tree = e.node.Tree()
	return e, nil
}

// choosePorts takes the named ports, or else the node's fabric ports.
func (e *end) choosePorts(flag string, names []string, number int, fabricNames []string) error {
	fabric := e.fabric(fabricNames)
	if e.named = len(names) > 0 || number != 0; len(names) > 0 {
		fabric = e.node.Fabric(names)
	}
	if missing := slices.DeleteFunc(fabric.Missing, e.isBroken); len(names) > 0 && len(missing) > 0 {
		return fmt.Errorf("%s: %s has no %s; its ports are %s", flag, e.host(), prose.List(missing), e.allPorts())
	}
	chosen := fabric.Ports
	if number != 0 {
		if len(names) == 0 {
			chosen = slices.Concat(fabric.Ports, fabric.Others)
		}
		if chosen = slices.DeleteFunc(slices.Clone(chosen), func(p facts.Port) bool { return p.Number != number }); len(chosen) == 0 {
			return fmt.Errorf("--port: no chosen device has a port %d; the ports of %s are %s", number, e.host(), e.allPorts())
		}
	}
	e.chosen = facts.PortNames(chosen)
	return e.usePorts()
}

// fabric falls back on the default choice where a site's names fit none of this node's ports.
func (e *end) fabric(names []string) facts.Fabric {
	if fabric := e.node.Fabric(names); len(fabric.Ports) > 0 {
		return fabric
	}
	return e.node.Fabric(nil)
}

// isBroken reports whether the name is that of a device whose ports could not be listed.
func (e *end) isBroken(name string) bool {
	device, _, _ := strings.Cut(name, ":")
	return e.inventory.Fault != nil || slices.ContainsFunc(e.inventory.Devices, func(d facts.VerbsDevice) bool { return d.Name == device && d.Fault != nil })
}

func (e *end) allPorts() string { return prose.List(facts.PortNames(e.node.Ports(e.tree))) }

// widen offers every port, for when the other end's were named and may be on any network.
func (e *end) widen() error {
	e.chosen = facts.PortNames(e.node.Ports(e.tree))
	return e.usePorts()
}

func (e *end) usePorts() error {
	e.ports = nil
	for i := range e.inventory.Devices {
		device := &e.inventory.Devices[i]
		for j := range device.Ports {
			if p := (port{VerbsPort: &device.Ports[j], end: e, device: device}); p.Active() && slices.Contains(e.chosen, p.name()) {
				e.ports = append(e.ports, p)
			}
		}
	}
	if len(e.ports) > maxPorts {
		return fmt.Errorf("%s has %d ports to test, and the limit is %d: name some with --fabric", e.host(), len(e.ports), maxPorts)
	}
	slices.SortStableFunc(e.ports, func(a, b port) int { return pcie.Address(a.device.PCI).Compare(pcie.Address(b.device.PCI)) })
	return nil
}

// sameNode reports whether two ends have the same NICs, as when a caller dials its own node.
func sameNode(a, b *end) bool {
	return a.inventory.Kernel == b.inventory.Kernel && slices.EqualFunc(a.inventory.Devices, b.inventory.Devices, func(x, y facts.VerbsDevice) bool {
		return x.Name == y.Name && slices.EqualFunc(x.Ports, y.Ports, func(p, q facts.VerbsPort) bool { return p.LID == q.LID && slices.Equal(p.GIDs, q.GIDs) })
	})
}

// position is the port's place among those of its end.
func (p port) position() int { return slices.Index(p.end.ports, p) }
