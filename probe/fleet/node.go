package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/check/suite"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/launcher/hostlist"
	"fabricprobe/probe/internal/read/source"
)

// node is what rank 0 keeps of one node. It keeps no snapshot, so that thousands fit in memory.
type node struct {
	rank int
	// name is unique in the fleet. host is the one that a scheduler knows, or empty if there is none.
	name, host string
	absence    *absence
	// unread is why the node could not be probed, and unsaved why its snapshot was not written.
	unread, unsaved error

	// own holds the node probe's findings.
	own     probe.Report
	profile *profile.Node
	stock   stock
	// ports are the fabric ports, and active the indices of those that take part in tests.
	ports  []probe.FleetPort
	active []int
	// attendance goes with active.
	attendance []attendance
	// cpus counts those that the rank may use, of online.
	cpus, online int
	// obstacle is why its latest test without a result gave none.
	obstacle string
}

// stock counts a node's GPUs and active fabric ports.
type stock struct{ gpus, ports int }

func stockOf(fabric facts.Fabric) stock {
	return stock{gpus: len(fabric.Tree().GPUs()), ports: len(lists.Filter(fabric.Ports, func(p facts.Port) bool { return p.Active() }))}
}

// absence is how a rank was lost.
type absence struct {
	kind   absenceKind
	detail string
	// round is the one that was under way, or 0.
	round int
}

type absenceKind int

const (
	neverJoined absenceKind = iota
	// turnedAway called, but too late or in another protocol version.
	turnedAway
	died
	froze
	toldToStop
	// notAwaited had not joined when the whole run was stopped.
	notAwaited
)

func (n *node) missing() bool {
	return n.absence != nil && n.absence.kind != toldToStop && n.absence.kind != notAwaited
}

// enrol makes one node of the ranks that share a name and hardware, and counts the ranks left over.
// joined is nil for a rank that did not come. expected names each rank's node, if the launcher does.
func enrol(joined []*introduction, expected []string) (nodes []*node, extraRanks int) {
	seen, uses := map[[2]string]bool{}, map[string]int{}
	for number, rank := range joined {
		if rank == nil {
			nodes = append(nodes, &node{rank: number})
		} else if identity := [2]string{rank.Name, rank.Hardware}; seen[identity] {
			extraRanks++
		} else {
			seen[identity] = true
			uses[rank.Name]++
			nodes = append(nodes, &node{rank: number, host: rank.Name})
		}
	}
	for _, n := range nodes {
		// A name that another rank has claimed shows that ranks were not placed in the list's order.
		if joined[n.rank] == nil && n.rank < len(expected) && uses[expected[n.rank]] == 0 {
			n.host = expected[n.rank]
		}
		switch n.name = n.host; {
		case n.host == "":
			n.name = fmt.Sprint("rank ", n.rank)
		case uses[n.host] > 1:
			n.name = fmt.Sprintf("%s.rank%d", n.host, n.rank)
		}
		if !hostlist.Plain(n.host) {
			n.host = ""
		}
	}
	return nodes, extraRanks
}

func (n *node) fileName() string {
	if n.host == "" {
		return fmt.Sprintf("rank%d.json", n.rank)
	}
	return n.name + ".json"
}

// fabricOf falls back on the default choice where the names fit none of the node's ports, as the pair test does.
func fabricOf(read *facts.Node, names []string) facts.Fabric {
	if fabric := read.Fabric(names); len(fabric.Ports) > 0 {
		return fabric
	}
	return read.Fabric(nil)
}

// learn judges a node's facts here, so that no fix is a peer's.
func (n *node) learn(described description, options Options) error {
	read, err := source.DecodeSnapshot(described.Snapshot)
	if err != nil {
		return err
	}
	read.Name = n.name
	fabric := fabricOf(read, options.Fabric)
	n.profile, n.cpus, n.online = profile.New(read, fabric), described.CPUs, read.CPU.Online.Len()
	n.stock = stockOf(fabric)
	known := check.Facts{Node: read, Fabric: fabric, Profile: n.profile, ExpectGPUs: options.ExpectGPUs, ExpectPorts: options.ExpectPorts}
	check.Run(&known, suite.Node, diffcheck.Expected).AddTo(&n.own)
	n.own.Notes = describe.Notes(read, fabric)
	if len(options.Fabric) > 0 && !fabric.Named {
		n.own.Notes = append(n.own.Notes, "None of the fabric ports named is there, so the default choice was tested.")
	}
	for i, port := range fabric.Ports {
		described := probe.FleetPort{
			Device: port.Device.Name, Port: port.Number, Rail: i, Status: probe.StandingDown,
			GUID: guidOf(port), PCI: port.Device.PCI, Slot: slotOf(port, fabric, described.Slots),
		}
		if port.Active() {
			described.Status, n.active = probe.StandingUntested, append(n.active, i)
		}
		n.ports = append(n.ports, described)
	}
	n.attendance = make([]attendance, len(n.active))
	return nil
}

// guidOf returns the port's own GUID, as ibstat and a subnet manager show it, or else its device's.
func guidOf(port facts.Port) string {
	for _, gid := range port.GIDs {
		if gid.Index == 0 && gid.Address.Is6() && (port.IsInfiniBand() || gid.Address.IsLinkLocalUnicast()) {
			bytes := gid.Address.As16()
			return fmt.Sprintf("0x%x", bytes[8:])
		}
	}
	if port.Device.GUID == "" {
		return ""
	}
	return "0x" + strings.ReplaceAll(port.Device.GUID, ":", "")
}

// slotOf takes the slot nearest to the NIC, which may be behind a switch on its own card.
func slotOf(port facts.Port, fabric facts.Fabric, slots map[string]string) string {
	for function := port.Function; function != nil; function = fabric.Tree().Parent(function) {
		device, _, _ := strings.Cut(string(function.Address), ".")
		if slot := slots[device]; slot != "" {
			return slot
		}
	}
	return ""
}

// takeRails numbers the ports as the reference's in the same role are. The others follow those.
func (n *node) takeRails(rails []probe.Rail, unmatched int) {
	for i := range n.ports {
		at := slices.IndexFunc(rails, func(r probe.Rail) bool { return r.Port == n.ports[i].PortName() })
		if at >= 0 && rails[at].Rail != nil {
			n.ports[i].Rail = *rails[at].Rail
		} else {
			n.ports[i].Rail, unmatched = unmatched, unmatched+1
		}
	}
}

func (n *node) activePort(index int) probe.FleetPort { return n.ports[n.active[index]] }

// activeIndex returns the port's index in the tournament, or -1.
func (n *node) activeIndex(end probe.LinkEnd) int {
	return slices.IndexFunc(n.active, func(i int) bool { return n.ports[i].Device == end.Device && n.ports[i].Port == end.Port })
}

// listOf names nodes in a sentence: as a hostlist, cut short if it is long.
func listOf(nodes []*node) string {
	const longest = 60
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.name
	}
	list := hostlist.Compress(names)
	if cut := strings.LastIndex(list[:min(len(list), longest)], ","); len(list) > longest && cut > 0 {
		return list[:cut] + ",..."
	}
	return cmp.Or(list, "none")
}
