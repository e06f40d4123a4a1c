// Package fleetcheck judges the record of a fleet test.
package fleetcheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	BadPort = check.Define(check.Rule{
		Name:  "fleet.bad-port",
		Title: "one port fails with every partner, or drops out",
		Checks: "Fails if a port passed no pair test, and failed against ports of at least two other nodes that work with others, " +
			"once in a retest. Where sound ports fail now and then too, it takes more failures. " +
			"Also fails if a port took part in one test, and was down or could not be opened in a later one.",
		Why: "A collective runs at the pace of its slowest link, so one port slows or hangs every job that is given its node.",
		Fix: "Keep jobs off the node. Reseat or replace the port's cable, then try another switch port, then replace the card.",
	})
	BadNode = check.Define(check.Rule{
		Name:   "fleet.bad-node",
		Title:  "every port of a node fails with every partner",
		Checks: "Fails if a node has several active fabric ports, and each is bad as fleet.bad-port judges it.",
		Why:    "Cables do not all fail at once, so the cause is the node's own: its driver, limits, memory, CPUs or firewall.",
		Fix:    "Keep jobs off the node. Run `fabricprobe node` on it as root, and read its kernel log.",
	})
	MissingNode = check.Define(check.Rule{
		Name:  "fleet.missing-node",
		Title: "a node never joined the test, died or froze",
		Checks: "Fails if a rank does not reach rank 0 within --join-wait, hangs up, or answers no heartbeat for 20 seconds. The others go on without it. " +
			"A rank that came late, or in another protocol version, is not excluded.",
		Why: "A job would wait for that rank for ever.",
		Fix: "Read the launcher's output for that rank, and the node's kernel log. If most ranks are missing, check --coordinator, the secret and the firewall.",
	})
	BadPath = check.Define(check.Rule{
		Name:  "fleet.bad-path",
		Title: "a link fails, and neither of its ports can be blamed",
		Checks: "Reports two ports that fail together in every try though each works with others, and links whose blame could not be settled " +
			"for want of rounds or of a third node. A dead or damaging link is a failure, and a slow or lossy one a warning. " +
			"A link that failed once and passed when tried again is an info, unless it damaged data.",
		Why: "The fault lies between the switches, or comes and goes. Draining nodes does not cure it.",
		Fix: "Look for errors and congestion on the switch links that these pairs share. --all-pairs shows the whole pattern.",
	})
	Fabric = check.Define(check.Rule{
		Name:  "fleet.fabric",
		Title: "most nodes fail in the same way",
		Checks: "Fails if, on one rail, the ports of more than half of the nodes, and of at least three, pass no test and fail for one cause. " +
			"It only warns if every pair test did. No node is blamed, and a port that is worse off than the rest is still found.",
		Why: "So many ports do not break at once. The cause is a switch, or a setting that all nodes share.",
		Fix: "Run the pair test between two of the nodes, which names the cause and its fix.",
	})
)
