package facts

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/facts/rdma"
)

// Merge joins what several sources say of one machine, the most trusted first. It changes none of
// them, and the result shares their lists.
//
// For each part, the first source that has it leads. If none has, the part stays absent, with the
// reason of the first that failed to read it. The others add only what the leader lacks: fields of the
// host, RDMA devices by name, processes by role, obstacles by device, kernel events, and the flavour of NVIDIA's module.
// The name, origin, time and label are the first that are given, and every stuck read is kept.
func Merge(first *Node, others ...*Node) *Node {
	merged := first.Only(AllParts)
	for _, other := range others {
		merged = mergeTwo(merged, other)
	}
	return merged
}

func mergeTwo(first, second *Node) *Node {
	merged := &Node{
		Name: cmp.Or(first.Name, second.Name), Origin: cmp.Or(first.Origin, second.Origin),
		Taken: cmp.Or(first.Taken, second.Taken), Label: cmp.Or(first.Label, second.Label),
		Stuck: withNew(first.Stuck, second.Stuck, itself), Sources: map[Part][]Source{},
	}
	for _, row := range partTable {
		leader, other := first, second
		if row.knowledge(second) > row.knowledge(first) {
			leader, other = second, first
		}
		merged.take(row, leader)
		if row.fill == nil {
			continue
		}
		before := *merged
		row.fill(merged, other)
		if sources := other.Sources[row.part]; len(sources) > 0 && !reflect.DeepEqual(&before, merged) {
			merged.Sources[row.part] = withNew(leader.Sources[row.part], sources, itself)
		}
	}
	// A guest's bus is the hypervisor's invention, even where it does not show it.
	if merged.Host.Platform == VM && merged.Has(PartPCI) {
		merged.PCI.Emulated = true
	}
	return merged
}

// MergeByHost merges two sets of facts, in the order in which their hosts first appear. A node with
// no name could be any machine, so it stays by itself.
func MergeByHost(first, second []*Node) (merged []*Node) {
	index := map[string]int{}
	for _, node := range slices.Concat(first, second) {
		if i, seen := index[node.Name]; seen && node.Name != "" {
			merged[i] = Merge(merged[i], node)
			continue
		}
		index[node.Name] = len(merged)
		merged = append(merged, node)
	}
	return merged
}

// knowledge ranks what a node can tell of the part.
func (row partRow) knowledge(n *Node) int {
	const notAsked, silent, failed, there = 0, 1, 2, 3
	switch known, why := row.state(n); {
	case known:
		return there
	case n.Omitted&row.part != 0:
		return notAsked
	case why != "":
		return failed
	}
	return silent
}

func fillHost(to, from *Node) {
	if len(from.Host.Versions) > 0 {
		versions := maps.Clone(from.Host.Versions)
		maps.Copy(versions, to.Host.Versions)
		to.Host.Versions = versions
	}
	fillEmptyFields(&to.Host, from.Host)
}

func fillRDMA(to, from *Node) {
	devices := withNew(to.RDMA, from.RDMA, func(d rdma.Device) string { return d.Name })
	if len(devices) > len(to.RDMA) {
		slices.SortFunc(devices, func(a, b rdma.Device) int { return rdma.CompareNames(a.Name, b.Name) })
		to.RDMA = devices
	}
	if to.Origin == Pasted {
		to.RDMA = lists.Map(to.RDMA, func(d rdma.Device) rdma.Device { return withDetails(d, from.RDMA) })
	}
}

// withDetails pieces a device together from several tools, each of which shows a few of its fields.
func withDetails(device rdma.Device, others []rdma.Device) rdma.Device {
	other, found := lists.Find(others, func(d rdma.Device) bool { return d.Name == device.Name })
	if !found {
		return device
	}
	device.Ports = slices.Clone(withNew(device.Ports, other.Ports, func(p rdma.Port) int { return p.Number }))
	for i := range device.Ports {
		port, _ := lists.Find(other.Ports, func(p rdma.Port) bool { return p.Number == device.Ports[i].Number })
		fillEmptyFields(&device.Ports[i], port)
	}
	if device.PCI == "" {
		device.Place = other.Place
	}
	fillEmptyFields(&device, other)
	return device
}

func fillProcesses(to, from *Node) {
	to.Processes = withNew(to.Processes, from.Processes, func(p Process) Role { return p.Role })
}

func fillAccess(to, from *Node) {
	to.Access.Blocked = withNew(to.Access.Blocked, from.Access.Blocked, func(b Blocked) string { return b.Device })
	to.Access.StuckCalls = withNew(to.Access.StuckCalls, from.Access.StuckCalls, itself)
	fillEmptyFields(&to.Access, from.Access)
}

func fillKernelLog(to, from *Node) {
	type identity struct {
		kind   kernlog.Kind
		device pcie.Address
		code   int
		past   bool
	}
	to.KernelLog.NVIDIAVersion = cmp.Or(to.KernelLog.NVIDIAVersion, from.KernelLog.NVIDIAVersion)
	to.KernelLog.Events = withNew(to.KernelLog.Events, from.KernelLog.Events, func(e kernlog.Event) identity {
		return identity{e.Kind, e.Device, e.Code, e.Ended != ""}
	})
	to.KernelLog.Events = to.KernelLog.Events[:min(len(to.KernelLog.Events), kernlog.MaxEvents)]
	to.KernelLog.Booted = to.KernelLog.Booted.Later(from.KernelLog.Booted)
	to.KernelLog.Loaded = to.KernelLog.Loaded.Later(from.KernelLog.Loaded)
	to.KernelLog.EndByClock()
}

// fillEmptyFields goes by reflection, so that a new field merges with no code of its own.
func fillEmptyFields[T any](to *T, from T) {
	for field, value := range reflect.ValueOf(to).Elem().Fields() {
		if value.IsZero() {
			value.Set(reflect.ValueOf(from).FieldByIndex(field.Index))
		}
	}
}

// withNew returns the list and the others whose keys it lacks. It never writes to the list's array.
func withNew[T any, K comparable](list, others []T, key func(T) K) []T {
	listed := map[K]bool{}
	for _, item := range list {
		listed[key(item)] = true
	}
	return append(slices.Clip(list), lists.Filter(others, func(item T) bool { return !listed[key(item)] })...)
}

func itself[T any](item T) T { return item }
