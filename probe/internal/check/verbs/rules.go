// Package verbscheck judges calls into libibverbs.
package verbscheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	Stuck = check.Define(check.Rule{
		Name:  "verbs.stuck",
		Title: "a libibverbs call never returned, or crashed",
		Checks: "Verbs calls run in a worker process that reports each call as it enters it. " +
			"Fails if the worker dies, or stays in one call past the deadline. The finding names the call and the device.",
		Why: "A job hangs in the same call, often where it cannot be killed. The usual cause is firmware that no longer answers commands.",
		Fix: "Read the kernel log for command time-outs from the NIC's driver. Drain the node, then reset the NIC or reboot.",
	})
)
