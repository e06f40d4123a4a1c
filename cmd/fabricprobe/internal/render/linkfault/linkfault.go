// Package linkfault lets every format agree on which links have a fault.
package linkfault

import "fabricprobe/probe"

// First returns the rule of a link's first fault that is more than a remark. A link whose status is ok may have one.
func First(link probe.Link) (rule string, found bool) {
	for _, fault := range link.Faults {
		if fault.Severity != probe.Info {
			return fault.Rule, true
		}
	}
	return "", false
}
