// The latency loop. The leader writes, the echo writes back, and each spins on the last byte of
// its own buffer to see the other's write arrive. The CPU cannot watch a GPU's memory, so there the
// mark travels as immediate data and is seen in the CQ.
#ifndef FP_PINGPONG_H
#define FP_PINGPONG_H

#include "loop.h"

enum { FP_PINGPONG_DEPTH = 16, FP_PINGPONG_SAMPLES = 8192 };

struct fp_pingpong {
	struct fp_progress progress;
	struct fp_write write;
	uint8_t *outgoing, *incoming; // the last byte of each message, or NULL for immediate data
	uint8_t received;             // the latest immediate data
	uint8_t mark;                 // that of the latest round
	bool waiting;                 // the leader has written, and has no answer yet
	bool shares_cpu;              // another loop shares this CPU
	uint64_t sent_ns;
	uint64_t posted, completed;
	// The leader stops when either runs out.
	uint64_t rounds_left, stop_ns;
	uint32_t sample_count;
	uint64_t round_trips_ns[FP_PINGPONG_SAMPLES];
};

// Also returns when round_trips_ns is full.
void fp_pingpong_lead(struct fp_pingpong *game, uint64_t slice_ns);
// Tells the echo to stop, and waits for its answer.
void fp_pingpong_finish(struct fp_pingpong *game, uint64_t slice_ns);
void fp_pingpong_echo(struct fp_pingpong *game, uint64_t slice_ns);

#endif
