package live

import (
	"slices"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// withSurvey merges what libibverbs said, in process surveyorPID, into what the files did. The files lead,
// since they tell more of a device, and name an obstacle's cause better.
func withSurvey(files *facts.Node, survey facts.VerbsInventory, surveyorPID int) *facts.Node {
	node := facts.Merge(files, surveyFacts(survey, files.RDMA))
	if survey.Fault != nil {
		return node
	}
	byUser := slices.ContainsFunc(node.Processes, func(p facts.Process) bool { return p.Role == facts.RoleUser && p.PID == surveyorPID })
	for _, device := range survey.Devices {
		if device.Fault == nil && byUser { // an ACL can let in a user whom the mode keeps out
			node.Access.Blocked = slices.DeleteFunc(node.Access.Blocked, func(b facts.Blocked) bool { return b.Device == device.Name })
		}
		inSysfs := slices.ContainsFunc(files.RDMA, func(d rdma.Device) bool { return d.Name == device.Name })
		if !inSysfs && slices.ContainsFunc(device.Ports, lacksNetdev) {
			node.Network.PrefixesAssumed, node.Network.Complete = true, false
		}
	}
	return node
}

func lacksNetdev(port facts.VerbsPort) bool {
	gid, ok := port.BestGID()
	return ok && gid.Routable() && gid.Netdev == ""
}

// surveyFacts returns the devices that libibverbs lists, and what keeps it from those and from the kernel's.
func surveyFacts(survey facts.VerbsInventory, inSysfs []rdma.Device) *facts.Node {
	node := &facts.Node{RDMAUnread: "libibverbs lists only the devices that it has a provider for"}
	access := &node.Access
	switch fault := survey.Fault; {
	case fault == nil:
		for _, device := range inSysfs {
			if !slices.ContainsFunc(survey.Devices, func(d facts.VerbsDevice) bool { return d.Name == device.Name }) {
				block(access, device.Name, facts.NoProvider, "libibverbs does not list it")
			}
		}
		for _, device := range survey.Devices {
			node.RDMA = append(node.RDMA, deviceFacts(device))
			noteFault(access, device)
		}
	case facts.Hung(fault):
		access.StuckCalls = []facts.Stuck{{Action: fault.Message}}
	// On a kernel without RDMA, a library that lists nothing is right, whatever error it gives.
	case fault.Kind != facts.FaultCallFailed || len(inSysfs) > 0:
		access.LibraryError, access.NoLibrary = fault.Message, fault.Kind == facts.FaultNoLibrary
	}
	return node.From(facts.OnThisMachine("libibverbs"), facts.PartRDMA|facts.PartAccess)
}

func noteFault(access *facts.Access, device facts.VerbsDevice) {
	switch fault := device.Fault; {
	case fault == nil:
	case facts.Hung(fault):
		access.StuckCalls = append(access.StuckCalls, facts.Stuck{Device: device.Name, Action: fault.Message})
	case fault.Kind == facts.FaultRefused:
		access.LibraryError = "libibverbs was not asked in full: " + fault.Message
	default:
		block(access, device.Name, facts.OpenFailed, fault.Message)
	}
}

func block(access *facts.Access, device string, obstacle facts.Obstacle, detail string) {
	access.Blocked = append(access.Blocked, facts.Blocked{Device: device, Obstacle: obstacle, Detail: detail})
}

// deviceFacts sizes the tables by the slots in use, which are all that libibverbs lists.
func deviceFacts(surveyed facts.VerbsDevice) rdma.Device {
	device := rdma.Device{Name: surveyed.Name, Place: surveyed.Place, Model: surveyed.Model}
	for _, port := range surveyed.Ports {
		port.GIDSlots, port.PKeySlots = max(len(port.GIDs), 1), max(len(port.PKeys), 1)
		device.Ports = append(device.Ports, port.Port)
	}
	return device
}
