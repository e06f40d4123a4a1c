// Scenarios within one process.
#include <sys/mman.h>

#include "provoke.h"

static struct end near, far;
static struct ibv_wc wc;
static struct ibv_async_event event;

static int first_difference(size_t length)
{
	for (size_t i = 0; i < length; i++)
		if (near.buffer[i] != far.buffer[i])
			return i;
	return -1;
}

// One write, and after a failure a second, which must be flushed.
static void one_write(void)
{
	open_pair(&near, &far);
	long size = knob("size", 2048);
	memset(knob("opcode", 0) == IBV_WR_RDMA_READ ? far.buffer : near.buffer, 0x5a, BUFFER_SIZE);
	near.mr->lkey += knob("lkey_error", 0);
	near.peer.rkey += knob("rkey_error", 0);
	near.peer.buffer += knob("target_offset", 0);
	near.buffer += knob("source_offset", 0);
	if (knob("unreadable_source", 0))
		near.buffer = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (knob("unmap_target", 0))
		munmap(far.buffer, BUFFER_SIZE), size = 8, far.buffer = near.buffer;
	usleep(knob("pause_ms", 0) * 1000);
	if (post_write(&near, size, IBV_SEND_SIGNALED | knob("flags", 0)))
		give_up("ibv_post_send");
	int status = await(&near, &wc);
	if (status > 0) {
		MUST(post_write(&near, 1, 0) == 0 && await(&near, &wc) == IBV_WC_WR_FLUSH_ERR);
		printf("status %d\n", status);
		if (status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_INV_REQ_ERR)
			printf("far event %d\n", next_event(&far, &event));
	} else if (status < 0) {
		puts("no completion");
	} else if (first_difference(size) >= 0) {
		printf("differs at %d\n", first_difference(size));
	} else {
		close_end(&near);
		close_end(&far);
		puts("delivered");
	}
}

// Unsignalled writes keep their slots until a later completion is polled.
static void fill_send_queue(void)
{
	open_pair(&near, &far);
	int accepted = 0;
	while (accepted < 100 && post_write(&near, 8, 0) == 0)
		accepted++, usleep(300);
	printf("%d accepted, errno %d\n", accepted, errno);
}

static void overrun_cq(void)
{
	open_pair(&near, &far);
	for (int i = 0; i < 3; i++)
		MUST(post_write(&near, 8, IBV_SEND_SIGNALED) == 0);
	printf("event %d\n", next_event(&near, &event));
	printf("poll %s\n", ibv_poll_cq(near.cq, 1, &wc) < 0 ? "fails" : "works");
	MUST(ibv_destroy_qp(near.qp) == 0);
	printf("destroy %d\n", ibv_destroy_cq(near.cq));
	ibv_ack_async_event(&event);
	printf("destroy %d\n", ibv_destroy_cq(near.cq));
}

static void free_parent(void)
{
	near = open_end(NEAR);
	MUST(!knob("free_pd", 0) || ibv_dealloc_pd(near.pd) == 0);
	MUST(!knob("free_cq", 0) || ibv_destroy_cq(near.cq) == 0);
	MUST(ibv_close_device(near.context) == 0);
}

static void register_dmabuf(void)
{
	near = open_end(NEAR);
	MUST(ibv_reg_dmabuf_mr(near.pd, knob("offset", 0), 4096, 0, -1, IBV_ACCESS_LOCAL_WRITE));
}

static void write_with_immediate(void)
{
	open_pair(&near, &far);
	struct ibv_recv_wr *bad, receive = {0};
	long count = knob("receives", 40);
	for (; (long)receive.wr_id < count; receive.wr_id++)
		MUST((errno = ibv_post_recv(far.qp, &receive, &bad)) == 0);
	memset(near.buffer, 0x5a, BUFFER_SIZE);
	for (long i = 0; i < count; i++)
		MUST(post_write(&near, 5000 + i, 0) == 0);
	for (long i = 0; i < count; i++) {
		MUST(await(&far, &wc) == 0 && wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && (long)wc.wr_id == i);
		MUST(wc.byte_len == 5000 + i && wc.imm_data == wc.byte_len + 1 && first_difference(wc.byte_len) < 0);
	}
	printf("%ld received\n", count);
}

// Each send lands in a receive of its own, and there are more than an inbox shows.
static void send_to_receives(void)
{
	enum { COUNT = 600, ROOM = 128 };
	open_pair(&near, &far);
	for (long i = 0; i < COUNT; i++) {
		struct ibv_sge target = {(uintptr_t)far.buffer + i * ROOM, ROOM, far.mr->lkey + knob("lkey_error", 0)};
		struct ibv_recv_wr *bad, receive = {.wr_id = i, .sg_list = &target, .num_sge = 1};
		MUST((errno = ibv_post_recv(far.qp, &receive, &bad)) == 0);
	}
	long size = knob("size", 100);
	for (long i = 0; i < COUNT; i++) {
		memset(near.buffer, i % 255 + 1, size);
		MUST(post_write(&near, size, IBV_SEND_SIGNALED) == 0);
		if (await(&near, &wc)) {
			printf("status %d\n", wc.status);
			return;
		}
		MUST(wc.opcode == IBV_WC_SEND);
	}
	for (long i = 0; i < COUNT; i++) {
		MUST(await(&far, &wc) == 0 && wc.opcode == IBV_WC_RECV && (long)wc.wr_id == i && wc.byte_len == size);
		MUST(far.buffer[i * ROOM + size - 1] == i % 255 + 1 && far.buffer[i * ROOM + size] == 0);
	}
	puts("received");
}

// With relaxed ordering, a poller sees the last byte before the first.
static void poll_last_byte(void)
{
	open_pair(&near, &far);
	volatile unsigned char *target = far.buffer;
	int torn = 0;
	for (int round = 1; round <= 50; round++) {
		memset(near.buffer, round, 256);
		MUST(post_write(&near, 256, IBV_SEND_SIGNALED) == 0);
		while (target[255] != round)
			;
		torn += target[0] != round;
		MUST(await(&near, &wc) == 0 && target[0] == round);
	}
	puts(torn ? "torn" : "whole");
}

// A write that the device holds up is not complete straight after it is posted.
static void count_late(void)
{
	open_pair(&near, &far);
	int late = 0;
	for (int i = 0; i < 2000; i++) {
		MUST(post_write(&near, 8, IBV_SEND_SIGNALED) == 0);
		if (ibv_poll_cq(near.cq, 1, &wc) == 0)
			late++, MUST(await(&near, &wc) == 0);
	}
	puts(late == 0 ? "never late" : late < 500 ? "late at times" : "mostly late");
}

static void list_gids(void)
{
	near = open_end(NEAR);
	struct ibv_gid_entry table[16], one;
	ssize_t count = ibv_query_gid_table(near.context, table, 16, 0);
	errno = -count;
	if (count < 0)
		give_up("ibv_query_gid_table");
	for (int i = 0; i < count; i++) {
		MUST(ibv_query_gid_ex(near.context, 1, table[i].gid_index, &one, 0) == 0 && !memcmp(&one, &table[i], sizeof one));
		printf("%u:%u:%02x ", one.gid_index, one.gid_type, one.gid.raw[15]);
	}
	printf("empty %d\n", ibv_query_gid_ex(near.context, 1, 200, &one, 0));
}

static void hold(void)
{
	open_pair(&near, &far);
	puts("holding");
	pause();
}

const struct scenario misuse_scenarios[] = {
	{"write", one_write},
	{"fill-send-queue", fill_send_queue},
	{"overrun-cq", overrun_cq},
	{"free-parent", free_parent},
	{"dmabuf", register_dmabuf},
	{"immediate", write_with_immediate},
	{"send", send_to_receives},
	{"poll-last-byte", poll_last_byte},
	{"late", count_late},
	{"gids", list_gids},
	{"hold", hold},
	{0},
};
