// One end of a connection. With no knobs everything here is right; a knob makes one thing wrong.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "provoke.h"

static long side_knob(const struct end *end, const char *name, long otherwise)
{
	char own[64];
	snprintf(own, sizeof own, "%s.%s", end->side == NEAR ? "near" : "far", name);
	return knob(own, knob(name, otherwise));
}

struct end another_qp(struct end end)
{
	long depth = side_knob(&end, "depth", 8);
	MUST(end.cq = ibv_create_cq(end.context, side_knob(&end, "cq", depth), NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = end.cq,
		.recv_cq = end.cq,
		.qp_type = knob("qp_type", IBV_QPT_RC),
		.cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = knob("inline", 64)},
	};
	MUST(end.qp = ibv_create_qp(end.pd, &init));
	end.own.qpn = end.qp->qp_num;
	return end;
}

struct end open_end(int side)
{
	struct end end = {.side = side};
	struct ibv_device **devices;
	MUST(devices = ibv_get_device_list(NULL));
	MUST(end.context = ibv_open_device(devices[side]));
	ibv_free_device_list(devices);
	MUST(fcntl(end.context->async_fd, F_SETFL, O_NONBLOCK) == 0);
	MUST(end.pd = ibv_alloc_pd(end.context));
	end.buffer = mmap(NULL, BUFFER_SIZE, knob("protection", PROT_READ | PROT_WRITE), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (side_knob(&end, "dirty", 0))
		end.buffer[BUFFER_SIZE - 1] = 1;
	unsigned access = side_knob(&end, "mr_access", IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	MUST(end.mr = ibv_reg_mr(end.pd, end.buffer, BUFFER_SIZE, access));
	struct ibv_port_attr port;
	MUST(ibv_query_port(end.context, 1, &port) == 0);
	MUST(ibv_query_gid(end.context, 1, side_knob(&end, "gid", port.lid ? 0 : 3), &end.own.gid) == 0);
	end.own.lid = port.lid;
	end.own.buffer = (uintptr_t)end.buffer;
	end.own.rkey = end.mr->rkey;
	return another_qp(end);
}

void close_end(struct end *end)
{
	MUST(ibv_destroy_qp(end->qp) == 0);
	MUST(ibv_destroy_cq(end->cq) == 0);
	MUST(ibv_dereg_mr(end->mr) == 0);
	MUST(ibv_dealloc_pd(end->pd) == 0);
	MUST(ibv_close_device(end->context) == 0);
}

void connect_end(struct end *end, struct address peer)
{
	end->peer = peer;
	struct ibv_qp_attr attr = {
		.port_num = knob("port", 1),
		.pkey_index = side_knob(end, "pkey", 0),
		.qp_access_flags = side_knob(end, "qp_access", IBV_ACCESS_REMOTE_WRITE),
		.path_mtu = side_knob(end, "mtu", IBV_MTU_1024),
		.dest_qp_num = peer.qpn + side_knob(end, "qpn_error", 0),
		.rq_psn = FIRST_PSN + side_knob(end, "psn_error", 0),
		.sq_psn = FIRST_PSN,
		.max_rd_atomic = side_knob(end, "reads", 1),
		.max_dest_rd_atomic = side_knob(end, "reads", 1),
		.min_rnr_timer = 12,
		.timeout = knob("timeout", 8),
		.retry_cnt = knob("retries", 7),
		.rnr_retry = knob("rnr_retries", 7),
		.ah_attr = {
			.grh = {.dgid = peer.gid, .sgid_index = side_knob(end, "gid", 3), .hop_limit = knob("hops", 64),
				.traffic_class = knob("tclass", 0)},
			.dlid = peer.lid + side_knob(end, "lid_error", 0),
			.sl = knob("sl", 0),
			.is_global = knob("global", !peer.lid),
			.port_num = knob("address_port", 1),
		},
	};
	attr.ah_attr.grh.dgid.raw[15] += side_knob(end, "gid_error", 0);
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				 IBV_QP_MIN_RNR_TIMER) ^ knob("rtr_mask_error", 0),
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	for (long state = IBV_QPS_INIT; state <= side_knob(end, "last_state", IBV_QPS_RTS); state++) {
		attr.qp_state = state;
		if (state != knob("skip_state", 0))
			MUST(ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | masks[state]) == 0);
	}
}

void open_pair(struct end *near, struct end *far)
{
	*near = open_end(NEAR);
	*far = open_end(FAR);
	connect_end(near, far->own);
	connect_end(far, near->own);
}

// post_write sends the start of the buffer to the start of the peer's.
int post_write(struct end *end, uint32_t length, unsigned flags)
{
	struct ibv_sge source = {(uintptr_t)end->buffer, length, end->mr->lkey};
	struct ibv_send_wr *bad, wr = {
		.sg_list = &source,
		.num_sge = 1,
		.opcode = knob("opcode", IBV_WR_RDMA_WRITE),
		.send_flags = flags,
		.imm_data = length + 1,
		.wr.rdma = {end->peer.buffer, end->peer.rkey},
	};
	return errno = ibv_post_send(end->qp, &wr, &bad);
}

// await gives the next completion's status, or -1 if none comes in time.
int await(struct end *end, struct ibv_wc *wc)
{
	for (double deadline = seconds() + knob("patience_ms", 20000) / 1e3;; usleep(50)) {
		bool last_try = seconds() > deadline;
		int count = ibv_poll_cq(end->cq, 1, wc);
		errno = -count;
		if (count < 0)
			give_up("ibv_poll_cq");
		if (count || last_try)
			return count ? (int)wc->status : -1;
	}
}

int next_event(struct end *end, struct ibv_async_event *event)
{
	struct pollfd ready = {.fd = end->context->async_fd, .events = POLLIN};
	MUST(poll(&ready, 1, 20000) == 1);
	MUST(ibv_get_async_event(end->context, event) == 0);
	return event->event_type;
}
