// The bandwidth loop: one thread keeps several QPs full of writes, reads or sends.
#ifndef FP_STREAM_H
#define FP_STREAM_H

#include "loop.h"

struct fp_shape {
	uint32_t window;    // writes outstanding on a QP
	uint32_t post_list; // writes in one post
	uint32_t cq_mod;    // writes for one completion; above post_list, a multiple of it
	uint32_t cells, cell_stride;
	uint64_t cover_ns; // how long a full window keeps the link busy; 0 if unknown
	uint64_t outage_ns; // the shortest silence that is an outage; 0 for none
	bool shares_cpu;   // another loop shares this CPU
};

struct fp_flow {
	struct fp_write write;
	// A burst is some posts of the quiet list, which asks for no completion, then one of the loud list.
	struct ibv_send_wr *quiet, *loud;
	uint64_t posted, completed, limit;
	uint64_t done_ns;
};

enum { FP_MAX_OUTAGES = 32 };

struct fp_outage {
	uint64_t start_ns, length_ns;
};

struct fp_stream {
	struct fp_progress progress;
	struct fp_shape shape;
	uint64_t duration_ns, start_ns;
	uint64_t clock_ns, starved_ns;
	uint32_t flow_count, flows_left;
	struct fp_flow *flows;
	uint64_t away_ns; // how much of the present silence the thread spent off its CPU
	uint32_t outage_count;
	struct fp_outage outages[FP_MAX_OUTAGES];
};

// Each QP posts count writes, or as many as duration_ns allows. Release the stream with free.
struct fp_stream *fp_stream_new(const struct fp_write *writes, uint32_t flow_count, struct fp_shape shape,
				uint64_t count, uint64_t duration_ns);
void fp_stream_run(struct fp_stream *stream, uint64_t slice_ns);

#endif
