// Package hostcheck judges what the kernel did to a job's processes for want of memory or CPU time.
package hostcheck

import (
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

// Events holds the checks of the kernel log. They say what happened, and no more than the log holds, so without one they do not apply.
var Events = &check.Group[*check.Pass]{
	Needs: []check.Need{check.NeedPart(facts.PartKernelLog).OrSilent()}, View: check.Plain, NamesHost: true,
}
