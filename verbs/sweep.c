#include "sweep.h"

enum {
	// So few writes are in flight that the slowest link has no queue to speak of. One this old has left it.
	IN_FLIGHT = 4,
	IN_FLIGHT_NS = 50000000,
	WITNESS_PAUSE_NS = 20000000,
};

static bool post(struct fp_sweep *sweep, const struct fp_write *write)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	fp_build(write, 0, &wr, &sge);
	fp_signal(&wr, 1);
	return fp_post(write->qp, &wr, &sweep->progress);
}

// Returns whether the QP's write has ended, and if so sets its status.
static bool ended(struct fp_sweep *sweep, const struct fp_write *write, int *status)
{
	struct ibv_wc completion;
	int count = ibv_poll_cq(write->cq, 1, &completion);
	if (count <= 0)
		return count < 0 && fp_fail(&sweep->progress, FP_POLL_FAILED, count);
	*status = (int)completion.status;
	sweep->progress.moved_ns = fp_now_ns();
	return true;
}

// Returns whether the witness is still to be waited for.
static bool watch_witness(struct fp_sweep *sweep, bool needed, uint64_t now)
{
	int status;
	if (!sweep->witness || sweep->witness_failed)
		return false;
	if (!sweep->witness_busy) {
		if (needed && now > sweep->witness_ns + WITNESS_PAUSE_NS) {
			sweep->witness_ns = now;
			sweep->witness_busy = post(sweep, &sweep->witness->write);
		}
		return sweep->witness_busy;
	}
	if (now - sweep->witness_ns > sweep->longest_wait_ns)
		sweep->longest_wait_ns = now - sweep->witness_ns;
	if (ended(sweep, &sweep->witness->write, &status)) {
		sweep->witness_busy = false;
		sweep->witness_failed = status != IBV_WC_SUCCESS;
	}
	return sweep->witness_busy && now - sweep->witness_ns < sweep->patience_ns;
}

// Returns whether any write is still to be posted or waited for.
static bool watch_attempts(struct fp_sweep *sweep, uint64_t now)
{
	uint32_t in_flight = 0, awaited = 0;
	for (struct fp_attempt *a = sweep->attempts; a < sweep->attempts + sweep->posted; a++) {
		if (a->took_ns)
			continue;
		if (ended(sweep, &a->write, &a->status)) {
			a->took_ns = sweep->progress.moved_ns - a->posted_ns + 1;
			if (!sweep->witness && a->status == IBV_WC_SUCCESS)
				sweep->witness = a, sweep->witness_ns = now;
			continue;
		}
		in_flight += now - a->posted_ns < IN_FLIGHT_NS;
		awaited += now - a->posted_ns < sweep->patience_ns;
	}
	for (; in_flight < IN_FLIGHT && sweep->posted < sweep->count; in_flight++, awaited++) {
		sweep->attempts[sweep->posted].posted_ns = now;
		if (!post(sweep, &sweep->attempts[sweep->posted++].write))
			break;
	}
	return awaited > 0;
}

void fp_sweep_run(struct fp_sweep *sweep, uint64_t slice_ns)
{
	for (uint64_t now = fp_now_ns(), slice_end = now + slice_ns; now < slice_end; now = fp_now_ns()) {
		bool waiting = watch_attempts(sweep, now);
		waiting |= watch_witness(sweep, waiting, now);
		if (sweep->progress.outcome != FP_RUNNING)
			return;
		if (!waiting) {
			sweep->progress.outcome = FP_DONE;
			return;
		}
		if (sweep->progress.moved_ns < now)
			fp_idle(now - sweep->progress.moved_ns, true);
	}
}
