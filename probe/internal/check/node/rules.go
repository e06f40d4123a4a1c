// Package nodecheck judges the node as a whole.
package nodecheck

import "fabricprobe/probe/internal/check"

// The rules.
var (
	Unresponsive = check.Define(check.Rule{
		Name:  "node.unresponsive",
		Title: "a device does not answer the kernel",
		Checks: "Fails if a read of a device's sysfs files has not returned after 5 s (less under a short --timeout, down to 0.5 s). " +
			"The rest of the node is still read.",
		Why: "Those reads are firmware commands or config-space accesses. A job that touches the device hangs too, often where it cannot be killed.",
		Fix: "Read the kernel log for the driver's time-outs. Drain the node, then reset the device or reboot.",
	})
)
