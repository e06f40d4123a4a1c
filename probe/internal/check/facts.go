package check

import (
	"fabricprobe/probe/internal/facts"
)

// Facts is all that a run of checks may read. Any part may be absent.
type Facts struct {
	// Node is the machine under judgement, and Fabric the choice of its ports.
	Node   *facts.Node
	Fabric facts.Fabric
	// Earlier is the same node at an earlier time.
	Earlier *facts.Node
}

// Need is a part of the facts that a check cannot do without. If it is not met, why is the reason
// to list the check's rules as unchecked. With no reason the part was never asked for, and the check does not apply.
type Need func(*Facts) (met bool, why string)

// OrSilent returns the same need for a check that does not apply without it.
func (need Need) OrSilent() Need {
	return func(f *Facts) (bool, string) {
		met, _ := need(f)
		return met, ""
	}
}

// Given returns the need for a part that only some commands ask for.
func Given(has func(*Facts) bool) Need {
	return func(f *Facts) (bool, string) { return has(f), "" }
}

// The needs for parts of a node.
var (
	NeedNode    = Given(func(f *Facts) bool { return f.Node != nil })
	NeedPCI     = needRead(func(n *facts.Node) string { return n.PCIUnread })
	NeedRDMA    = needRead(func(n *facts.Node) string { return n.RDMAUnread })
	NeedEarlier = Given(func(f *Facts) bool { return f.Node != nil && f.Earlier != nil })
)

func needRead(unread func(*facts.Node) string) Need {
	return func(f *Facts) (bool, string) {
		if f.Node == nil {
			return false, ""
		}
		return unread(f.Node) == "", unread(f.Node)
	}
}
