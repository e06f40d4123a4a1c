package simdev_test

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"fabricprobe/test/simdev"
)

const (
	badModify     = "errno 22 from ibv_modify_qp"
	retryExceeded = "status 12"
	accessError   = "status 10; far event 3"
)

func TestEveryModeRefusesABadSetUp(t *testing.T) {
	for _, o := range []outcome{
		{args: "write skip_state=1", prints: badModify, refusal: "illegal transition from RESET to RTR"},
		{args: "write skip_state=2", prints: badModify, refusal: "illegal transition from INIT to RTS"},
		{args: "write rtr_mask_error=0x100", prints: badModify, refusal: "lacks attributes 0x100"},
		{args: "write rtr_mask_error=0x200", prints: badModify, refusal: "surplus attributes 0x200"},
		{args: "write port=2", prints: badModify, refusal: "no such port"},
		{args: "write address_port=0", prints: badModify, refusal: "another port"},
		{args: "write pkey=1", prints: badModify, refusal: "pkey index"},
		{args: "write global=0", prints: badModify, refusal: "global route header"},
		{args: "write gid=9", prints: badModify, refusal: "empty slot"},
		{args: "write hops=0", prints: badModify, refusal: "hop limit"},
		{args: "write sl=16", prints: badModify, refusal: "service level"},
		{args: "write mtu=6", prints: badModify, refusal: "path MTU"},
		{args: "write timeout=32", prints: badModify, refusal: "out of range"},
		{args: "write gid=256", prints: "errno 22 from ibv_query_gid", refusal: "no GID slot 256"},
		{args: "write cq=0", prints: "errno 22 from ibv_create_cq", refusal: "CQ depth"},
		{args: "write depth=40000", prints: "errno 22 from ibv_create_qp", refusal: "deeper than"},
		{args: "write qp_type=4", prints: "errno 95 from ibv_create_qp", refusal: "only RC"},
		{args: "write inline=257", prints: "errno 22 from ibv_create_qp"},
		{args: "write mr_access=2", prints: "errno 22 from ibv_reg_mr", refusal: "needs local write"},
		{args: "write protection=0", prints: "errno 14 from ibv_reg_mr", refusal: "not host memory"},
		{args: "dmabuf offset=8", prints: "errno 22 from ibv_reg_dmabuf_mr", refusal: "page offset"},
		{args: "dmabuf", prints: "errno 9 from ibv_reg_dmabuf_mr"},
		{args: "free-parent free_pd=1", prints: "errno 16 from ibv_dealloc_pd", refusal: "still has QPs or MRs"},
		{args: "free-parent free_cq=1", prints: "errno 16 from ibv_destroy_cq", refusal: "still has QPs"},
		{args: "free-parent", prints: "errno 16 from ibv_close_device", refusal: "still has PDs"},
	} {
		o.check(t, roceNode(simdev.Strict))
		o.check(t, roceNode(simdev.Instant))
	}
}

func TestBadWorkIsRefused(t *testing.T) {
	for _, o := range []outcome{
		{args: "write", prints: "delivered"},
		{args: "write size=0", prints: "delivered"},
		{args: "write size=131072", prints: "delivered"},
		{args: "write size=64 flags=8", prints: "delivered"},
		{args: "write size=65 flags=8", prints: "errno 12 from ibv_post_send", refusal: "inline data exceed"},
		{args: "write last_state=2", prints: "errno 22 from ibv_post_send", refusal: "not ready to send"},
		{args: "write opcode=5", prints: "errno 22 from ibv_post_send", refusal: "only writes, sends and reads"},
		{args: "write opcode=4 qp_access=4 mr_access=5 size=100000", prints: "delivered"},
		{args: "write opcode=4 qp_access=4", prints: accessError, refusal: "MR does not allow remote reads"},
		{args: "write opcode=4 mr_access=5", prints: accessError, refusal: "QP does not allow remote reads"},
		{args: "write opcode=4 qp_access=4 mr_access=4", prints: "status 4", refusal: "does not allow local writes"},
		{args: "write opcode=4 qp_access=4 mr_access=5 near.reads=2", prints: "status 9; far event 2", refusal: "more than its peer serves"},
		{args: "write opcode=4 size=8 flags=8", prints: "errno 22 from ibv_post_send", refusal: "cannot be inline"},
		{args: "write opcode=2 rnr_retries=2", prints: "status 13", refusal: "no receive"},
		{args: "send opcode=2 depth=600", prints: "received"},
		{args: "send opcode=2 depth=600 size=129", prints: "status 9", refusal: "longer than the receive"},
		{args: "send opcode=2 depth=600 lkey_error=1", prints: "status 11", refusal: "receive is not within an MR"},
		{args: "fill-send-queue", prints: "8 accepted, errno 12", refusal: "send queue of 8 is full"},
		{args: "write size=0x40000001", prints: "status 1", refusal: "longer than"},
		{args: "write lkey_error=1", prints: "status 4", refusal: "local key"},
		{args: "write source_offset=129025", prints: "status 4", refusal: "source is outside"},
		{args: "write rkey_error=2048", prints: accessError, refusal: "remote key"},
		{args: "write target_offset=129025", prints: accessError, refusal: "target is outside"},
		{args: "write target_offset=-1", prints: accessError, refusal: "target is outside"},
		{args: "write far.mr_access=1", prints: accessError, refusal: "target MR does not allow"},
		{args: "write far.qp_access=0", prints: accessError, refusal: "destination QP does not allow"},
		{args: "write unmap_target=1", prints: "delivered", refusal: "unmapped"},
		{args: "write far.mtu=2", prints: "status 9; far event 2", refusal: "different path MTUs"},
		{args: "write far.mtu=2 size=512", prints: "delivered"},
		{args: "write opcode=1 rnr_retries=2", prints: "status 13", refusal: "no receive"},
		{args: "immediate opcode=1 depth=40", prints: "40 received"},
		{args: "immediate opcode=1 depth=39", prints: "errno 12 from ibv_post_recv", refusal: "receive queue of 39 is full"},
	} {
		o.check(t, roceNode(simdev.Strict))
		o.check(t, roceNode(simdev.Paced))
	}
}

func TestOnlyStrictModeIsAwkward(t *testing.T) {
	for _, o := range []outcome{
		{args: "write size=8 flags=8 unreadable_source=1", prints: "errno 14 from ibv_post_send", refusal: "not in host memory"},
		{args: "poll-last-byte", prints: "whole"},
		{args: "poll-last-byte mr_access=0x100003", prints: "torn"},
		{args: "late", prints: "late at times"},
	} {
		o.check(t, roceNode(simdev.Strict))
	}
	outcome{args: "late", prints: "never late"}.check(t, roceNode(simdev.Paced))
}

func TestOverrunCQRaisesAnEventThatMustBeAcknowledged(t *testing.T) {
	fabric := simdev.NewFabric(t)
	got := provoke(t, fabric, roceNode(simdev.Strict), "overrun-cq cq=2")
	if want := "event 0; poll fails; destroy 16; destroy 0"; got != want {
		t.Errorf("printed %q, want %q", got, want)
	}
	refusals := fabric.Refusals()
	if len(refusals) != 2 {
		t.Fatalf("refusals: %v, want two", refusals)
	}
	wantReason(t, "first refusal", refusals[:1], "CQ overrun")
	wantReason(t, "second refusal", refusals[1:], "not acknowledged")
}

func TestRoCEAddressing(t *testing.T) {
	for _, o := range []outcome{
		{args: "write gid=0", prints: "delivered"},
		{args: "write gid=5", prints: "delivered"},
		{args: "write near.gid_error=1", prints: retryExceeded, refusal: "destination GID"},
		{args: "write far.gid_error=1", prints: retryExceeded, refusal: "destination GID"},
		{args: "write far.gid=2", prints: retryExceeded, refusal: "GID types"},
		{args: "write far.gid=5", prints: retryExceeded, refusal: "address families"},
		{args: "write far.psn_error=1", prints: retryExceeded, refusal: "PSN"},
		{args: "write far.qpn_error=5", prints: retryExceeded, refusal: "another QP"},
		{args: "write near.qpn_error=5", prints: retryExceeded, loss: "does not exist"},
		{args: "write far.last_state=1", prints: retryExceeded, loss: "not ready to receive"},
		{args: "write far.last_state=1 timeout=0 patience_ms=50", prints: "no completion", loss: "not ready to receive"},
	} {
		o.check(t, roceNode(simdev.Strict))
	}
}

func TestInfiniBandAddressing(t *testing.T) {
	for _, o := range []outcome{
		{args: "write", prints: "delivered"},
		{args: "write global=1 gid=0", prints: "delivered"},
		{args: "write near.pkey=1 far.pkey=2", prints: "delivered"},
		{args: "write near.lid_error=1", prints: retryExceeded, refusal: "destination LID"},
		{args: "write far.pkey=1", prints: retryExceeded, refusal: "pkeys"},
		{args: "write pkey=2", prints: retryExceeded, refusal: "pkeys"},
		{args: "write pkey=3", prints: retryExceeded, refusal: "pkeys"},
	} {
		o.check(t, infiniBandNode(simdev.Strict))
	}
}

func TestCabling(t *testing.T) {
	apart, down := roceNode(simdev.Strict), roceNode(simdev.Paced)
	apart.Devices[1].Ports[0].Segment = "rail1"
	down.Devices[1].Ports[0].State = simdev.Down
	outcome{args: "write", prints: retryExceeded, loss: "different segments"}.check(t, apart)
	outcome{args: "write", prints: retryExceeded, loss: "not active"}.check(t, down)
}

func TestMemlockLimitCoversTheWholeProcess(t *testing.T) {
	const twoBuffers = 2 << 17
	enough, short := roceNode(simdev.Strict), roceNode(simdev.Strict)
	enough.Memlock, short.Memlock = twoBuffers, twoBuffers-1
	outcome{args: "write", prints: "delivered"}.check(t, enough)
	outcome{args: "write", prints: "errno 12 from ibv_reg_mr", refusal: "memlock limit"}.check(t, short)

	byRlimit := roceNode(simdev.Strict)
	byRlimit.Memlock = 0
	onePageEach := fmt.Sprintf("write buffer=%d rlimit_memlock=", os.Getpagesize())
	outcome{args: onePageEach + strconv.Itoa(2*os.Getpagesize()), prints: "delivered"}.check(t, byRlimit)
	outcome{args: onePageEach + strconv.Itoa(2*os.Getpagesize()-1), prints: "errno 12 from ibv_reg_mr",
		refusal: "memlock limit"}.check(t, byRlimit)
}
