// The route sweep: one write on each of many QPs, any of which may fail. Meanwhile a QP that works, the
// witness, writes again and again, so that an outage of the whole path is not taken for some bad routes.
#ifndef FP_SWEEP_H
#define FP_SWEEP_H

#include "loop.h"

struct fp_attempt {
	struct fp_write write;
	uint64_t posted_ns, took_ns; // took_ns is 0 until the write has completed or failed
	int status;
};

struct fp_sweep {
	struct fp_progress progress;
	uint64_t patience_ns;
	uint32_t count, posted;
	struct fp_attempt *witness;
	bool witness_busy, witness_failed;
	uint64_t witness_ns, longest_wait_ns; // when its latest write was posted, and the longest that one took
	struct fp_attempt *attempts;
};

void fp_sweep_run(struct fp_sweep *sweep, uint64_t slice_ns);

#endif
