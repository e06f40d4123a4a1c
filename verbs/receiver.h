// The far side of a stream of sends: one thread keeps several QPs full of receives.
#ifndef FP_RECEIVER_H
#define FP_RECEIVER_H

#include "loop.h"

enum { FP_RECEIVE_BATCH = 64 };

// Every receive of a QP names the same place, so the tail of one list serves for any number of them.
struct fp_inbox {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_sge place;
	struct ibv_recv_wr list[FP_RECEIVE_BATCH];
};

// Posts the first receives. Returns 0 or an errno value.
int fp_inbox_fill(struct fp_inbox *inbox, uint32_t receives);

void fp_receive(struct fp_inbox *inboxes, uint32_t count, bool shares_cpu, struct fp_progress *progress, uint64_t slice_ns);

#endif
