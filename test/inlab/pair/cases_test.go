//go:build lab || soak

package pair_test

import (
	"fmt"
	"syscall"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/test/lab"
)

const awaitActive = "until grep -q ACTIVE /sys/class/infiniband/rxe1/ports/1/state && " +
	"grep -qs :ffff: /sys/class/infiniband/rxe1/ports/1/gids/[0-3]; do sleep 0.1; done"

// How much of the pair test a diagnosis needs. The soak runs all of it for each.
const (
	reach     = "--test reach"
	fewWrites = "--test bw -n 10 -s 4096"
	bandwidth = "--test bw"
	wholeTest = ""
)

// diagnoses are the faults that the pair test must name. Each is planted where the product cannot
// see its cause, wherever that can be done.
var diagnoses = []struct {
	name  string
	flags string
	run   func(f *fabric)
}{
	{"healthy", wholeTest, func(f *fabric) {
		report := f.pair("")
		f.wantFindings(report, "info pair.rails-isolated rxe0:1,rxe1:1")
		f.wantRails(report, "rxe0-rxe0 ok", "rxe1-rxe1 ok")
		f.wantText(report, "RoCE v2, MTU 4096, 198.18.1.1 (GID 1) to 198.18.1.2 (GID 1)",
			"NCCL_IB_HCA='=rxe0:1,rxe1:1'", "NCCL_CROSS_NIC=0")
		for _, link := range report.Links[:2] {
			f.wantMeasured(link)
			if link.CeilingGbps != nil || len(link.Latency) != 1 || !link.Latency[0].Verified ||
				link.Bandwidth[0].Gbps > 1.05*railMbps/1000 {
				f.t.Errorf("got %+v", link)
			}
		}
	}},
	{"rails swapped in name", reach, func(f *fabric) {
		const swap = "rdma dev set rxe0 name spare; rdma dev set rxe1 name rxe0; rdma dev set spare name rxe1"
		f.plant(2, swap, swap)
		report := f.pair("")
		f.wantFindings(report)
		f.wantRails(report, "rxe0-rxe1 ok", "rxe1-rxe0 ok")
		f.wantText(report, "Rail 0: n1 rxe0:1 - n2 rxe1:1")
	}},
	{"a job that crosses rails which cannot", reach, func(f *fabric) {
		report := f.pair("--from-env --launch 'mpirun -x NCCL_CROSS_NIC=1 ./train'")
		f.wantFindings(report, "fail pair.rails-isolated NCCL_CROSS_NIC,rxe0:1,rxe1:1")
		f.wantText(report, "export NCCL_CROSS_NIC=0")
	}},
	{"a forced link-local GID without IPv6", reach, func(f *fabric) {
		f.Drop(f.t, lab.IPv6)
		f.RunAll(f.t, "ip -6 neigh flush all")
		report := f.pair("--from-env --launch 'mpirun -x NCCL_IB_GID_INDEX=0 -x NCCL_CROSS_NIC=0 ./train'")
		f.wantFindings(report, "fail pair.unreachable rxe0:1,rxe1:1", "warn env.gid-index NCCL_IB_GID_INDEX,rxe0:1,rxe1:1")
		f.wantText(report, "with the link-local GID that was given", "GID index 1 on n1 and 1 on n2", "Remove NCCL_IB_GID_INDEX")
	}},
	{"UDP 4791 dropped", reach, func(f *fabric) {
		f.Drop(f.t, lab.All(lab.OnRail(1), lab.RoCE))
		report := f.pair("")
		f.wantFindings(report, "fail pair.unreachable rxe1:1")
		f.wantRails(report, "rxe0-rxe0 ok", "rxe1-rxe1 unreachable")
		f.wantText(report, "status 12", "UDP port 4791", "ping -c 3 -I eth2 198.18.2.2")
	}},
	{"large packets dropped", fewWrites, func(f *fabric) {
		f.Drop(f.t, lab.All(lab.OnRail(0), lab.LargerThan(1518)))
		report := f.pair("")
		f.wantFindings(report, "fail pair.mtu-blackhole rxe0:1")
		f.wantText(report, "an MTU of 1024 is the largest that works")
		f.wantMeasured(report.Links[1])
	}},
	{"different MTUs", reach, func(f *fabric) {
		f.plant(2, "ip link set eth2 mtu 1500", "ip link set eth2 mtu 4200")
		report := f.pair("")
		f.wantFindings(report, "warn diff.mtu rxe1:1")
		f.wantRails(report, "rxe0-rxe0 ok", "rxe1-rxe1 ok")
		f.wantText(report, "so the test used 1024")
	}},
	{"2% loss", bandwidth, func(f *fabric) {
		f.Drop(f.t, lab.All(lab.OnRail(1), lab.RoCE, lab.Loss(2, 1)))
		report := f.pair("")
		f.wantFindings(report, "warn pair.packet-loss rxe1:1")
		f.wantText(report, "rcvd_seq_err +")
	}},
	{"one rail at a fifth", bandwidth, func(f *fabric) {
		f.Node(2).Shape(f.t, 1, railMbps/5)
		report := f.pair("")
		f.wantFindings(report, "warn pair.slow rxe1:1")
		f.wantRails(report, "rxe0-rxe0 ok", "rxe1-rxe1 slow")
		f.wantText(report, "n2 rxe1:1 to n1 rxe1:1", "on its sibling rails")
	}},
	{"outages that retries hide", bandwidth, func(f *fabric) {
		wait := f.start("-d rxe1 --remote-device rxe1 -D 8 -t 16")
		f.Node(1).WaitSending(f.t, 1)
		time.Sleep(3 * time.Second) // past the warm-up
		f.Drop(f.t, lab.OnRail(1))
		time.Sleep(3 * time.Second)
		f.Drop(f.t, nil)
		report := wait()
		f.wantFindings(report, "warn pair.intermittent rxe1:1")
		f.wantText(report, "nothing got through for", "completer_retry_err +")
	}},

	{"one bad route in 32", fewWrites + " --test lat" + rail1, func(f *fabric) { f.badRoute(32) }},
	{"a job whose QPs are not listed", fewWrites, func(f *fabric) {
		f.Node(2).Start(f.t, "exec sleep 600 </dev/infiniband/uverbs1").WaitAsleep(f.t)
		report := f.pair("")
		f.wantFindings(report, "info pair.port-busy rxe1:1")
		f.wantText(report, "(sleep) has the device of n2 rxe1:1 open", "not tried against the other rails")
	}},
	{"a link taken down", wholeTest, func(f *fabric) {
		wait := f.start("")
		f.Node(1).WaitSending(f.t, 1)
		f.plant(2, "ip link set eth2 down", "ip link set eth2 up; "+awaitActive)
		report := wait()
		f.wantFindings(report, "fail pair.link-lost rxe1:1")
		f.wantText(report, "On n2 rxe1:1, the link went down")
		f.wantMeasured(report.Links[0])
	}},
	{"the peer killed", bandwidth, func(f *fabric) { f.losePeer(syscall.SIGKILL, "went away") }},
	{"the peer frozen", bandwidth, func(f *fabric) { f.losePeer(syscall.SIGSTOP, "stopped answering", "heartbeats for 10s") }},
	{"memlock too low for any buffer", reach, func(f *fabric) {
		f.serve(fmt.Sprintf(withoutIPCLock, 2048))
		report := f.pair("")
		f.wantFindings(report, "fail rdma.memlock rxe0:1,rxe1:1")
		f.wantText(report, "ports of n2", "limit of 2 KiB", "ulimit -l unlimited")
	}},
}

func (f *fabric) losePeer(signal syscall.Signal, says ...string) {
	server := f.serve("")
	wait := f.start("")
	f.Node(1).WaitSending(f.t, 1)
	server.Signal(f.t, signal)
	report := wait()
	f.wantFindings(report, "fail pair.peer-lost rxe1:1")
	f.wantText(report, says...)
	f.wantMeasured(report.Links[0])
}

func (f *fabric) badRoute(oneIn int) {
	f.Drop(f.t, lab.All(lab.OnRail(1), lab.OneRouteIn(oneIn)))
	report := f.pair("")
	f.wantFindings(report, "fail pair.bad-route rxe1:1")
	f.wantText(report, "flows fail", "UDP source port")
	bad, _ := lists.Find(report.Links, func(link probe.Link) bool { return link.Routes != nil && link.Routes.Failed > 0 })
	f.t.Logf("%d of %d flows failed", bad.Routes.Failed, bad.Routes.Flows)
	for _, flow := range bad.Routes.Bad {
		if lab.Route(flow.SourcePort, oneIn) != 0 {
			f.t.Errorf("the switch passes %+v", flow)
		}
	}
}
