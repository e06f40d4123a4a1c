// What the loops share. Each runs for a slice of time, then returns to Go
// with its state kept, so that Go can stop it and can tell a slow link from a stuck call.
#ifndef FP_LOOP_H
#define FP_LOOP_H

#include <infiniband/verbs.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum fp_outcome { FP_RUNNING, FP_DONE, FP_POST_FAILED, FP_RECEIVE_FAILED, FP_POLL_FAILED, FP_COMPLETION_FAILED };

struct fp_progress {
	enum fp_outcome outcome;
	uint64_t moved_ns; // when something last completed or arrived
	int error;         // an errno value, or a completion status
	uint32_t vendor_error;
};

// One write, as Go describes it. A read fills source from target, and a send has no target.
struct fp_write {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	uint64_t source, target;
	uint32_t lkey, rkey;
	uint32_t size;
	enum ibv_wr_opcode opcode;
	bool inlined;
};

static inline uint64_t fp_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

// Called when a loop finds nothing to do. A link this quiet is software, which needs the CPU more than the loop does.
static inline void fp_idle(uint64_t silence_ns, bool shares_cpu)
{
	enum { QUIET_NS = 2000000, NAP_NS = 100000 };
	if (silence_ns > QUIET_NS)
		nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
	else if (shares_cpu)
		sched_yield();
}

// Builds an unsignalled request for the write, moved along by offset at both ends.
static inline void fp_build(const struct fp_write *write, uint32_t offset, struct ibv_send_wr *wr, struct ibv_sge *sge)
{
	*sge = (struct ibv_sge){.addr = write->source + offset, .length = write->size, .lkey = write->lkey};
	*wr = (struct ibv_send_wr){
		.sg_list = sge,
		.num_sge = 1,
		.opcode = write->opcode,
		.send_flags = write->inlined ? IBV_SEND_INLINE : 0,
		.wr.rdma = {.remote_addr = write->target + offset, .rkey = write->rkey},
	};
}

// Asks for a completion, whose ID is the number of writes that it stands for.
static inline void fp_signal(struct ibv_send_wr *wr, uint64_t writes)
{
	wr->send_flags |= IBV_SEND_SIGNALED;
	wr->wr_id = writes;
}

static inline bool fp_fail(struct fp_progress *progress, enum fp_outcome outcome, int error)
{
	progress->outcome = outcome;
	progress->error = error;
	return false;
}

static inline bool fp_post(struct ibv_qp *qp, struct ibv_send_wr *list, struct fp_progress *progress)
{
	struct ibv_send_wr *bad;
	int error = ibv_post_send(qp, list, &bad);

	return __builtin_expect(error == 0, 1) || fp_fail(progress, FP_POST_FAILED, error);
}

enum { FP_POLL_BATCH = 16 };

// Takes a batch of completions, and adds the writes that they stand for to *completed. Returns
// how many it took, or -1 on failure.
static inline int fp_reap(const struct fp_write *write, struct ibv_wc completions[FP_POLL_BATCH], uint64_t *completed,
			  struct fp_progress *progress)
{
	int count = ibv_poll_cq(write->cq, FP_POLL_BATCH, completions);

	if (__builtin_expect(count < 0, 0)) {
		fp_fail(progress, FP_POLL_FAILED, count);
		return -1;
	}
	for (int i = 0; i < count; i++) {
		if (__builtin_expect(completions[i].status != IBV_WC_SUCCESS, 0)) {
			progress->vendor_error = completions[i].vendor_err;
			fp_fail(progress, FP_COMPLETION_FAILED, (int)completions[i].status);
			return -1;
		}
		*completed += completions[i].wr_id;
	}
	return count;
}

#endif
