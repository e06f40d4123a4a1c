package live

import (
	"slices"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// mergeSurvey adds what libibverbs said, in process surveyorPID, to what the files did.
func mergeSurvey(node *facts.Node, survey facts.VerbsInventory, surveyorPID int) {
	if fault := survey.Fault; fault != nil {
		// On a kernel without RDMA, a library that lists nothing is right, whatever error it gives.
		if !noteStuck(node, "", fault) && (fault.Kind != facts.FaultCallFailed || len(node.RDMA) > 0) {
			node.Access.LibraryError = fault.Message
		}
		return
	}
	for _, device := range node.RDMA {
		if !slices.ContainsFunc(survey.Devices, func(d facts.VerbsDevice) bool { return d.Name == device.Name }) {
			block(node, device.Name, facts.NoProvider, "libibverbs does not list it")
		}
	}
	userOpened := slices.ContainsFunc(node.Processes, func(p facts.Process) bool { return p.Role == facts.RoleUser && p.PID == surveyorPID })
	for _, device := range survey.Devices {
		if !slices.ContainsFunc(node.RDMA, func(d rdma.Device) bool { return d.Name == device.Name }) {
			addWithoutSysfs(node, device)
		}
		switch fault := device.Fault; {
		case fault == nil && userOpened: // an ACL can let in a user whom the mode keeps out
			node.Access.Blocked = slices.DeleteFunc(node.Access.Blocked, func(b facts.Blocked) bool { return b.Device == device.Name })
		case fault == nil || noteStuck(node, device.Name, fault):
		case fault.Kind == facts.FaultRefused:
			node.Access.LibraryError = "libibverbs was not asked in full: " + fault.Message
		default:
			block(node, device.Name, facts.OpenFailed, fault.Message)
		}
	}
	slices.SortFunc(node.RDMA, func(a, b rdma.Device) int { return rdma.CompareNames(a.Name, b.Name) })
}

// noteStuck records a call that hung or crashed, and reports whether the fault was one.
func noteStuck(node *facts.Node, device string, fault *facts.Fault) bool {
	if fault.Kind != facts.FaultStuck && fault.Kind != facts.FaultCrashed {
		return false
	}
	node.Access.StuckCalls = append(node.Access.StuckCalls, facts.Stuck{Device: device, Action: fault.Message})
	return true
}

// block keeps an obstacle that the files have shown, since that names the cause better.
func block(node *facts.Node, device string, obstacle facts.Obstacle, detail string) {
	if !node.Blocked(device) {
		node.Access.Blocked = append(node.Access.Blocked, facts.Blocked{Device: device, Obstacle: obstacle, Detail: detail})
	}
}

// addWithoutSysfs adds a device that only libibverbs knows. It lists only the slots in use.
func addWithoutSysfs(node *facts.Node, surveyed facts.VerbsDevice) {
	device := rdma.Device{Name: surveyed.Name, Place: surveyed.Place, Model: surveyed.Model}
	for _, port := range surveyed.Ports {
		port.GIDSlots, port.PKeySlots = max(len(port.GIDs), 1), max(len(port.PKeys), 1)
		device.Ports = append(device.Ports, port.Port)
		if gid, ok := port.BestGID(); ok && gid.Routable() && gid.Netdev == "" {
			node.Network.PrefixesAssumed, node.Network.Complete = true, false
		}
	}
	node.RDMA = append(node.RDMA, device)
}
