//go:build lab

package general_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/lab"
)

const node = "fabricprobe node --json"

var nodeCases = []labCase{
	{"port down", portDown}, {"addresses", addresses}, {"user", user},
	{"job", job}, {"no library", noLibrary}, {"no provider", noProvider}, {"stuck read", stuckRead}, {"diff", diff},
}

// judge runs a script that ends in a report, and fails unless its rdma, diff, node and verbs
// findings are exactly those wanted. Each is "SEVERITY RULE SUBJECT,SUBJECT".
func judge(t *testing.T, guest *lab.Guest, script string, want ...string) *probe.Report {
	t.Helper()
	result := guest.Run(t, script)
	report := result.Report(t)
	report.Findings = slices.DeleteFunc(report.Findings, func(f probe.Finding) bool { return strings.HasPrefix(f.Rule, "pcie.") })
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprintf("%s %s %s", f.Severity, f.Rule, strings.Join(f.Subjects, ",")))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q\n%s", got, want, result)
	}
	return report
}

// plant runs a script now, and another when the test ends.
func plant(t *testing.T, guest *lab.Guest, fault, undo string) {
	t.Helper()
	guest.MustRun(t, fault)
	t.Cleanup(func() { guest.MustRun(t, undo) })
}

func paste(t *testing.T, guest *lab.Guest, report *probe.Report) {
	t.Helper()
	guest.MustRun(t, strings.Join(report.Findings[0].Fix, "\n"))
}

// awaitState waits for rail 1, whose state follows its interface's a moment later.
func awaitState(state string) string {
	return "until grep -q " + state + " /sys/class/infiniband/rxe1/ports/1/state; do sleep 0.1; done"
}

func awaitGID(comparison string) string {
	return "until [ $(cat /sys/class/infiniband/rxe1/ports/1/gids/{0,1,2,3} | grep -c :ffff:) " + comparison + " 0 ]; do sleep 0.1; done"
}

func inventory(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	report := judge(t, guest, node)
	if len(report.Node.Ports) != 2 || report.Host != "n1" || report.Node.Platform != "vm" {
		t.Fatalf("got %s: %+v", report.Host, report.Node)
	}
	for rail, port := range report.Node.Ports {
		path := guest.MustRun(t, "readlink /sys/class/net/"+lab.Netdev(rail))
		gid := port.GIDs[slices.IndexFunc(port.GIDs, func(g probe.GID) bool { return g.Index == *port.GIDIndex })]
		if port.Device != lab.Device(rail) || !port.Fabric || port.State != "ACTIVE" || port.RateGbps == nil ||
			port.PCI == "" || !strings.Contains(path, "/"+port.PCI+"/") ||
			gid.Address != guest.Address(rail) || gid.Type != "RoCE v2" || gid.Netdev != lab.Netdev(rail) {
			t.Errorf("rail %d, on %s, reads as %+v", rail, path, port)
		}
	}
	if i := slices.IndexFunc(report.Unchecked, func(u probe.Unchecked) bool { return strings.HasPrefix(u.Rule, "rdma.") }); i >= 0 {
		t.Errorf("not checked: %+v", report.Unchecked[i])
	}
}

func portDown(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	judge(t, guest, node+" --save /tmp/before.json")
	plant(t, guest, "ip link set eth2 down; "+awaitState("DOWN"), "ip link set eth2 up")
	report := judge(t, guest, node+" --save /tmp/down.json", "fail rdma.port-down rxe1:1")
	paste(t, guest, report)
	guest.MustRun(t, awaitState("ACTIVE")+"; "+awaitGID("-gt"))
	judge(t, guest, node+" --from /tmp/down.json", "fail rdma.port-down rxe1:1")
	judge(t, guest, node+" --since /tmp/before.json", "warn rdma.link-flap rxe1:1")
}

func addresses(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	plant(t, guest, "ip -4 addr flush dev eth2; "+awaitGID("-eq"),
		"ip rule del table 101; ip rule del table 102; ip -4 addr flush dev eth2; "+
			"ip addr add "+guest.Address(1)+"/24 dev eth2; "+awaitGID("-gt"))
	judge(t, guest, node, "warn rdma.gid-unroutable rxe1:1")

	guest.MustRun(t, "sysctl -qw net.ipv4.conf.{all,eth1,eth2}.arp_{ignore,filter}=0; "+
		"ip addr add 198.18.1.101/24 dev eth2; "+awaitGID("-gt"))
	paste(t, guest, judge(t, guest, node, "warn rdma.subnet-shared rxe0:1,rxe1:1"))
	judge(t, guest, node)
}

func user(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	const low, ample = "prlimit --memlock=65536 ", "prlimit --memlock=unlimited "
	plant(t, guest, "chmod 600 /dev/infiniband/uverbs1", "chmod 666 /dev/infiniband/uverbs1")
	judge(t, guest, low+node) // root is held back by neither
	paste(t, guest, judge(t, guest, low+lab.AsUser+node, "fail rdma.no-access rxe1:1", "warn rdma.memlock user"))
	paste(t, guest, judge(t, guest, "rm /dev/infiniband/uverbs0; "+node, "fail rdma.no-access rxe0:1"))
	judge(t, guest, ample+lab.AsUser+node)
	if result := guest.Run(t, lab.AsUser+"fabricprobe node --pid 1"); result.Status != 2 ||
		!strings.Contains(result.Stderr, "another user's") {
		t.Errorf("--pid of root's process, as a user:\n%s", result)
	}
}

func job(t *testing.T, l *lab.Lab) {
	guest := l.Node(1)
	start := func(namespaces, setUp, memlock string) string {
		job := guest.Start(t, fmt.Sprintf("exec unshare %s bash -ec '%s; "+
			"exec prlimit --memlock=%s %s sleep 600'", namespaces, setUp, memlock, lab.AsUser))
		job.WaitAsleep(t)
		return fmt.Sprintf("%s --pid %d", node, job.PID)
	}
	report := judge(t, guest, start("-m", "mount -t tmpfs none /dev/infiniband; mount -t tmpfs -o size=64m none /dev/shm", "65536"),
		"fail rdma.memlock job", "fail rdma.no-access rxe0:1,rxe1:1")
	if limits := report.Node.Limits; len(limits) != 1 || limits[0].ShmBytes != 64<<20 || *limits[0].MemlockBytes != 65536 {
		t.Errorf("the job's limits read as %+v", limits)
	}
	judge(t, guest, start("-m", "mount -t tmpfs none /sys/class/infiniband", "unlimited"), "fail rdma.no-access rxe0,rxe1")
	// In a network namespace of its own, a job still has the devices, but not their interfaces.
	report = judge(t, guest, start("-mn", "mount -t sysfs none /sys", "unlimited"))
	if ports := report.Node.Ports; len(ports) != 2 || ports[0].NetdevMTU != 0 {
		t.Errorf("the job's ports read as %+v", ports)
	}
	// Its sysctls are its own too, though its /proc shows those of whoever reads it.
	guest.Run(t, start("-mn", "mount -t sysfs none /sys; sysctl -qw net.ipv4.conf.lo.arp_ignore=8", "unlimited")+" --save /tmp/job.json")
	guest.MustRun(t, `grep '"ignore": 8' /tmp/job.json`)
}

func noLibrary(t *testing.T, l *lab.Lab) {
	report := judge(t, l.Node(1), `unshare -m bash -ec 'mount --bind /dev/null $(realpath /usr/lib/*/libibverbs.so.1); `+node+`'`,
		"warn rdma.provider rxe0:1,rxe1:1")
	reported := slices.ContainsFunc(report.Unchecked,
		func(u probe.Unchecked) bool { return strings.Contains(u.Reason, "libibverbs cannot be loaded") })
	if !reported || len(report.Node.Ports) != 2 {
		t.Errorf("got %+v and %+v", report.Unchecked, report.Node.Ports)
	}
}

func noProvider(t *testing.T, l *lab.Lab) {
	judge(t, l.Node(1), `unshare -m bash -ec 'mount -t tmpfs none /etc/libibverbs.d; `+node+`'`, "fail rdma.provider rxe0:1,rxe1:1")
}

// A named pipe is mounted over a counter, so that reading it never returns.
func stuckRead(t *testing.T, l *lab.Lab) {
	report := judge(t, l.Node(1), "mkfifo /dev/shm/pipe; unshare -m bash -ec "+
		"'mount --bind /dev/shm/pipe /sys/class/infiniband/rxe1/ports/1/hw_counters/sent_pkts; "+node+"'",
		"fail node.unresponsive rxe1")
	if report.Node.Ports[0].State != "ACTIVE" {
		t.Errorf("the other device reads as %+v", report.Node.Ports[0])
	}
}

func diff(t *testing.T, l *lab.Lab) {
	save := "fabricprobe node --save " + l.Dir + "/%h.json"
	compare := "fabricprobe diff --json " + l.Dir + "/n[12].json"
	l.RunAll(t, save)
	judge(t, l.Node(1), compare)

	l.Node(2).MustRun(t, "rdma dev set rxe0 name roce7; ip link set eth1 mtu 1500; ip -4 addr flush dev eth2; "+awaitGID("-eq")+
		"; ip addr add 198.18.9.2/24 dev eth2; "+awaitGID("-gt")+"; "+save)
	judge(t, l.Node(1), compare, "fail diff.subnets rxe1:1", "warn diff.nic-names roce7:1", "warn diff.mtu roce7:1")

	l.Node(1).MustRun(t, "ip route add 198.18.9.0/24 via 198.18.2.254; "+save)
	l.Node(2).MustRun(t, "ip route add 198.18.2.0/24 via 198.18.9.254; ip link set eth1 mtu $(< /sys/class/net/eth2/mtu); "+save)
	judge(t, l.Node(1), compare, "warn diff.nic-names roce7:1")
}
