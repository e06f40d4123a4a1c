package live

import (
	"fmt"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

func TestTheFilesLeadAndLibibverbsFillsIn(t *testing.T) {
	const surveyor = 7
	refused := facts.Faultf(facts.FaultNoAccess, "refused")
	survey := facts.VerbsInventory{Devices: []facts.VerbsDevice{
		{Name: "by-acl", Model: "verbs"}, {Name: "denied", Fault: refused}, {Name: "extra", Model: "verbs"}, {Name: "shut", Fault: refused},
	}}
	for _, unread := range []string{"", "time ran out"} {
		files := &facts.Node{
			RDMAUnread: unread,
			RDMA:       []rdma.Device{{Name: "by-acl", Model: "sysfs"}, {Name: "denied"}, {Name: "shut"}, {Name: "unlisted"}},
			Processes:  []facts.Process{{Role: facts.RoleUser, PID: surveyor}},
			Access:     facts.Access{Known: true, Blocked: []facts.Blocked{{Device: "by-acl"}, {Device: "denied", Obstacle: facts.Denied}}},
		}
		node := withSurvey(files.From(facts.OnThisMachine("the kernel"), facts.AllParts), survey, surveyor)
		got := fmt.Sprint(
			lists.Map(node.RDMA, func(d rdma.Device) string { return d.Name + ":" + d.Model }),
			lists.Map(node.Access.Blocked, func(b facts.Blocked) string { return b.Device + ":" + string(b.Obstacle) }),
			lists.Map(node.Sources[facts.PartRDMA], func(s facts.Source) string { return s.Format }))
		want := "[by-acl:sysfs denied: extra:verbs shut: unlisted:] " +
			"[denied:denied unlisted:no-provider shut:open-failed] [the kernel libibverbs]"
		if got != want || node.RDMAUnread != unread {
			t.Errorf("with the reason %q, got %s and %q", unread, got, node.RDMAUnread)
		}
	}
}
