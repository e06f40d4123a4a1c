package simdev_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/test/simdev"
)

func TestPathFaultsHitFromEitherEnd(t *testing.T) {
	for _, device := range []string{"near", "far"} {
		for _, c := range []struct {
			fault simdev.Fault
			outcome
		}{
			{simdev.DeadPath{Device: device}, outcome{args: "write", prints: retryExceeded, loss: "dead"}},
			{simdev.DeadPath{Device: device, Silent: true}, outcome{args: "write patience_ms=50", prints: "no completion", loss: "dead"}},
			{simdev.DeadPath{Device: device, After: time.Hour}, outcome{args: "write", prints: "delivered"}},
			{simdev.DeadPath{Device: device, After: 10 * time.Millisecond},
				outcome{args: "write pause_ms=11", prints: retryExceeded, loss: "dead"}},
			{simdev.DeadPath{Device: device, Port: 2}, outcome{args: "write", prints: "delivered"}},
			{simdev.DeadPath{Device: device, QP: 2}, outcome{args: "write", prints: "delivered"}},
			{simdev.DropAbove{Device: device, Bytes: 1000}, outcome{args: "write size=1000", prints: "delivered"}},
			{simdev.DropAbove{Device: device, Bytes: 1000}, outcome{args: "write size=1001", prints: retryExceeded, loss: "drops writes"}},
			{simdev.FlipByte{Device: device, Offset: 9000}, outcome{args: "write size=9000", prints: "delivered"}},
			{simdev.FlipByte{Device: device, Offset: 9000}, outcome{args: "write size=20000", prints: "differs at 9000"}},
		} {
			c.check(t, roceNode(simdev.Strict, c.fault))
			c.check(t, roceNode(simdev.Paced, c.fault))
		}
	}
}

func TestAVerbFails(t *testing.T) {
	for verb := range strings.FieldsSeq(`ibv_get_device_list ibv_open_device ibv_alloc_pd ibv_reg_mr ibv_query_port
		ibv_query_gid ibv_create_cq ibv_create_qp ibv_modify_qp ibv_post_send ibv_poll_cq ibv_destroy_qp ibv_destroy_cq
		ibv_dereg_mr ibv_dealloc_pd ibv_close_device`) {
		outcome{args: "write", prints: "errno 5 from " + verb}.
			check(t, roceNode(simdev.Strict, simdev.Fail{Verb: verb, Errno: syscall.EIO}))
	}
}

func TestAVerbFaultWaitsForItsDeviceAndCount(t *testing.T) {
	post := simdev.Fail{Verb: "ibv_post_send", Device: "near", After: 3, Errno: syscall.EIO}
	outcome{args: "fill-send-queue", prints: "3 accepted, errno 5"}.check(t, roceNode(simdev.Strict, post))
	outcome{args: "fill-send-queue", prints: "3 accepted, errno 5"}.check(t, roceNode(simdev.Instant, post))
	post.Device, post.After = "far", 0
	outcome{args: "write", prints: "delivered"}.check(t, roceNode(simdev.Strict, post))
}

func TestOptionalFeaturesCanBeRefused(t *testing.T) {
	node := roceNode(simdev.Strict, simdev.NoRelaxedOrdering{}, simdev.Fail{Verb: "ibv_query_gid_table", Errno: syscall.EOPNOTSUPP})
	outcome{args: "write mr_access=0x100003", prints: "errno 22 from ibv_reg_mr"}.check(t, node)
	outcome{args: "gids", prints: "errno 95 from ibv_query_gid_table"}.check(t, node)
	outcome{args: "write", prints: "delivered"}.check(t, node)
}

func TestAVerbCrashes(t *testing.T) {
	command := provokeCommand(t, simdev.NewFabric(t), roceNode(simdev.Strict, simdev.Crash{Verb: "ibv_poll_cq"}), "write")
	if err := command.Run(); err == nil || !strings.Contains(err.Error(), "segmentation fault") {
		t.Errorf("ended with %v, want a segmentation fault", err)
	}
}

func TestAVerbHangs(t *testing.T) {
	fabric := simdev.NewFabric(t)
	command := provokeCommand(t, fabric, roceNode(simdev.Strict, simdev.Hang{Verb: "ibv_create_qp", Device: "far"}), "write")
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	stuck := simdev.Counts{Contexts: 2, PDs: 2, MRs: 2, CQs: 2, QPs: 1}
	eventually(t, "the far end's CQ", func() bool { return fabric.Live("n1") == stuck })
	time.Sleep(100 * time.Millisecond)
	if got := fabric.Live("n1"); got != stuck {
		t.Errorf("went on to %+v", got)
	}
	_ = command.Process.Kill()
	_ = command.Wait()
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
