// The limit for a loop of writes, reads or sends: it only posts and polls, on one QP connected to itself.
//
//   bare SIZE INLINE DEPTH POST_LIST CQ_MOD SECONDS write|read|send
//
// prints millions of messages a second. CQ_MOD must be a multiple of POST_LIST, and at most DEPTH.
// It posts no receives, so sends work only on the instant device.
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { MAX_LIST = 128, GID_INDEX = 3, ROUNDS_PER_CLOCK = 4096, POLL_BATCH = 16 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

struct list {
	struct ibv_send_wr wr[MAX_LIST];
	struct ibv_sge sge;
};

static double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static struct ibv_qp *looped_qp(struct ibv_pd *pd, unsigned depth, unsigned max_inline)
{
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	MUST(cq = ibv_create_cq(pd->context, depth, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = depth, .max_send_sge = 1, .max_inline_data = max_inline},
	};
	MUST(qp = ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = qp->qp_num,
		.timeout = 14,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}},
	};
	MUST(ibv_query_gid(pd->context, 1, GID_INDEX, &attr.ah_attr.grh.dgid) == 0);
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]) == 0);
	return qp;
}

// Writes go from the first half of the region to the second.
static void build(struct list *list, const struct ibv_mr *mr, int length, enum ibv_wr_opcode opcode, unsigned flags)
{
	list->sge = (struct ibv_sge){(uintptr_t)mr->addr, mr->length / 2, mr->lkey};
	for (int i = 0; i < length; i++)
		list->wr[i] = (struct ibv_send_wr){
			.next = i + 1 < length ? &list->wr[i + 1] : NULL,
			.sg_list = &list->sge,
			.num_sge = 1,
			.opcode = opcode,
			.send_flags = flags,
			.wr.rdma = {list->sge.addr + list->sge.length, mr->rkey},
		};
}

static struct list quiet, signalled;

// A burst is some quiet lists, then one that ends in a signalled write. run returns bursts a second.
static __attribute__((noinline)) double run(struct ibv_qp *qp, int quiet_lists, int window, double duration)
{
	struct ibv_send_wr *bad;
	struct ibv_wc wc[POLL_BATCH];
	struct ibv_cq *cq = qp->send_cq;
	uint64_t completed = 0;
	int room = window;
	double start = seconds(), elapsed;
	do {
		for (int round = 0; round < ROUNDS_PER_CLOCK; round++) {
			for (; room > 0; room--) {
				for (int i = quiet_lists; i > 0; i--)
					MUST(ibv_post_send(qp, quiet.wr, &bad) == 0);
				MUST(ibv_post_send(qp, signalled.wr, &bad) == 0);
			}
			MUST((room = ibv_poll_cq(cq, POLL_BATCH, wc)) >= 0);
			completed += room;
		}
	} while ((elapsed = seconds() - start) < duration);
	MUST(completed > 0 && wc[0].status == IBV_WC_SUCCESS);
	return completed / elapsed;
}

int main(int argc, char **argv)
{
	MUST(argc == 8);
	int size = atoi(argv[1]), is_inline = atoi(argv[2]), depth = atoi(argv[3]), length = atoi(argv[4]), cq_mod = atoi(argv[5]);
	MUST(length >= 1 && length <= MAX_LIST && cq_mod % length == 0 && cq_mod <= depth);
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	MUST((devices = ibv_get_device_list(NULL)) && devices[0]);
	MUST(context = ibv_open_device(devices[0]));
	MUST(pd = ibv_alloc_pd(context));
	MUST(mr = ibv_reg_mr(pd, calloc(2, size), 2 * size, ACCESS));
	enum ibv_wr_opcode opcode = !strcmp(argv[7], "read") ? IBV_WR_RDMA_READ : !strcmp(argv[7], "send") ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
	build(&quiet, mr, length, opcode, is_inline ? IBV_SEND_INLINE : 0);
	build(&signalled, mr, length, opcode, is_inline ? IBV_SEND_INLINE : 0);
	signalled.wr[length - 1].send_flags |= IBV_SEND_SIGNALED;
	struct ibv_qp *qp = looped_qp(pd, depth, is_inline ? size : 0);
	printf("%.6f\n", run(qp, cq_mod / length - 1, depth / cq_mod, atof(argv[6])) * cq_mod / 1e6);
	return 0;
}
