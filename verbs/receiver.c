#include "receiver.h"

enum { VISITS_PER_CLOCK = 16 };

static int post(struct fp_inbox *inbox, uint32_t receives)
{
	struct ibv_recv_wr *bad;
	int error = ibv_post_recv(inbox->qp, &inbox->list[FP_RECEIVE_BATCH - receives], &bad);
	return error < 0 ? -error : error;
}

int fp_inbox_fill(struct fp_inbox *inbox, uint32_t receives)
{
	for (int i = 0; i < FP_RECEIVE_BATCH; i++)
		inbox->list[i] = (struct ibv_recv_wr){
			.next = i + 1 < FP_RECEIVE_BATCH ? &inbox->list[i + 1] : NULL, .sg_list = &inbox->place, .num_sge = 1};
	int error = 0;
	for (uint32_t batch; receives > 0 && !error; receives -= batch) {
		batch = receives < FP_RECEIVE_BATCH ? receives : FP_RECEIVE_BATCH;
		error = post(inbox, batch);
	}
	return error;
}

// Replaces the receives that have completed, and adds their number to *taken.
static bool visit(struct fp_inbox *inbox, uint64_t *taken, struct fp_progress *progress)
{
	struct ibv_wc completions[FP_RECEIVE_BATCH];
	int count = ibv_poll_cq(inbox->cq, FP_RECEIVE_BATCH, completions);
	if (count <= 0)
		return count == 0 || fp_fail(progress, FP_POLL_FAILED, count);
	for (int i = 0; i < count; i++) {
		if (__builtin_expect(completions[i].status != IBV_WC_SUCCESS, 0)) {
			progress->vendor_error = completions[i].vendor_err;
			return fp_fail(progress, FP_COMPLETION_FAILED, (int)completions[i].status);
		}
	}
	*taken += (uint64_t)count;
	int error = post(inbox, (uint32_t)count);
	return !error || fp_fail(progress, FP_RECEIVE_FAILED, error);
}

void fp_receive(struct fp_inbox *inboxes, uint32_t count, bool shares_cpu, struct fp_progress *progress, uint64_t slice_ns)
{
	for (uint64_t now = fp_now_ns(), slice_end = now + slice_ns; now < slice_end;) {
		uint64_t taken = 0;
		for (uint32_t visits = 0; visits < VISITS_PER_CLOCK; visits += count)
			for (uint32_t i = 0; i < count; i++)
				if (!visit(&inboxes[i], &taken, progress))
					return;
		now = fp_now_ns();
		if (taken)
			progress->moved_ns = now;
		else
			fp_idle(now - progress->moved_ns, shares_cpu);
	}
}
