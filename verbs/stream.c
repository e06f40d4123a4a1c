#include "stream.h"

#include <stdlib.h>

enum {
	CACHE_LINE = 64,
	// Reading the clock costs as much as dozens of small writes, so it is read about this often.
	CLOCK_PERIOD_NS = 20000,
	MAX_VISITS_PER_CLOCK = 256,
	AWAY_NS = 100000000,
};

struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};

static struct ibv_send_wr *build_list(struct request *list, const struct fp_write *write, struct fp_shape shape, bool loud)
{
	uint32_t unsignalled = shape.cq_mod > shape.post_list ? shape.cq_mod - shape.post_list : 0;

	for (uint32_t i = 0; i < shape.post_list; i++) {
		bool last = i + 1 == shape.post_list;

		fp_build(write, i % shape.cells * shape.cell_stride, &list[i].wr, &list[i].sge);
		list[i].wr.next = last ? NULL : &list[i + 1].wr;
		if (loud && (++unsignalled == shape.cq_mod || last)) {
			fp_signal(&list[i].wr, unsignalled);
			unsignalled = 0;
		}
	}
	return &list[0].wr;
}

struct fp_stream *fp_stream_new(const struct fp_write *writes, uint32_t flow_count, struct fp_shape shape,
				uint64_t count, uint64_t duration_ns)
{
	bool has_quiet = shape.cq_mod > shape.post_list;
	size_t requests_per_flow = (size_t)shape.post_list * (has_quiet ? 2 : 1);
	size_t size = sizeof(struct fp_stream) + flow_count * (sizeof(struct fp_flow) + requests_per_flow * sizeof(struct request));
	// Whole cache lines, so that two threads' streams share none.
	struct fp_stream *stream = aligned_alloc(CACHE_LINE, (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);

	if (!stream)
		return NULL;
	*stream = (struct fp_stream){
		.shape = shape,
		.duration_ns = duration_ns,
		.flow_count = flow_count,
		.flows_left = flow_count,
		.flows = (struct fp_flow *)(stream + 1),
	};
	struct request *requests = (struct request *)(stream->flows + flow_count);

	for (uint32_t i = 0; i < flow_count; i++, requests += requests_per_flow)
		stream->flows[i] = (struct fp_flow){
			.write = writes[i],
			.loud = build_list(requests, &writes[i], shape, true),
			.quiet = has_quiet ? build_list(requests + shape.post_list, &writes[i], shape, false) : NULL,
			.limit = count,
		};
	return stream;
}

// Posts the last writes of a run, which are fewer than a burst, one by one.
static __attribute__((noinline)) bool post_tail(struct fp_stream *stream, struct fp_flow *flow)
{
	uint32_t writes = (uint32_t)(flow->limit - flow->posted);
	struct request one;

	for (uint32_t i = 0; i < writes; i++) {
		fp_build(&flow->write, i % stream->shape.cells * stream->shape.cell_stride, &one.wr, &one.sge);
		if (i + 1 == writes)
			fp_signal(&one.wr, writes);
		if (!fp_post(flow->write.qp, &one.wr, &stream->progress))
			return false;
	}
	flow->posted = flow->limit;
	return true;
}

// Fills a QP's window, then takes its completions.
static inline bool visit(struct fp_stream *stream, struct fp_flow *flow, uint32_t quiet_posts, uint32_t burst)
{
	struct ibv_qp *qp = flow->write.qp;
	struct ibv_send_wr *quiet = flow->quiet, *loud = flow->loud;
	uint64_t room_until = flow->completed + stream->shape.window;
	bool ending = flow->limit <= room_until;
	struct ibv_wc completions[FP_POLL_BATCH];

	if (ending)
		room_until = flow->limit;
	for (; flow->posted + burst <= room_until; flow->posted += burst) {
		for (uint32_t i = quiet_posts; i > 0; i--)
			if (!fp_post(qp, quiet, &stream->progress))
				return false;
		if (!fp_post(qp, loud, &stream->progress))
			return false;
	}
	if (ending && flow->posted < flow->limit && !post_tail(stream, flow))
		return false;
	if (fp_reap(&flow->write, completions, &flow->completed, &stream->progress) < 0)
		return false;
	if (flow->completed == flow->limit) {
		flow->done_ns = fp_now_ns();
		stream->flows_left--;
	}
	return true;
}

// Lets what is in flight finish, and posts no more.
static void stop_posting(struct fp_stream *stream)
{
	for (uint32_t i = 0; i < stream->flow_count; i++)
		stream->flows[i].limit = stream->flows[i].posted;
}

static uint64_t total_completed(const struct fp_stream *stream)
{
	uint64_t total = 0;

	for (uint32_t i = 0; i < stream->flow_count; i++)
		total += stream->flows[i].completed;
	return total;
}

static bool visit_all(struct fp_stream *stream, uint32_t rounds)
{
	const uint32_t burst = stream->shape.cq_mod > stream->shape.post_list ? stream->shape.cq_mod : stream->shape.post_list;
	const uint32_t quiet_posts = burst / stream->shape.post_list - 1;
	struct fp_flow *const end = stream->flows + stream->flow_count;

	for (; rounds > 0 && stream->flows_left > 0; rounds--)
		for (struct fp_flow *flow = stream->flows; flow < end; flow++)
			if (!flow->done_ns && !visit(stream, flow, quiet_posts, burst))
				return false;
	return true;
}

// Reads the clock, and returns the time since it last did. Whatever of that a full window could not
// cover, the link sat idle for want of this thread.
static uint64_t tick(struct fp_stream *stream)
{
	uint64_t gap = fp_now_ns() - stream->clock_ns;

	stream->clock_ns += gap;
	if (stream->shape.cover_ns && gap > stream->shape.cover_ns + 4 * CLOCK_PERIOD_NS)
		stream->starved_ns += gap - stream->shape.cover_ns;
	return gap;
}

// Notes that writes complete, which may end an outage. Those past the last that fits add to its length.
static void moved(struct fp_stream *stream)
{
	uint64_t since = stream->progress.moved_ns, silence = stream->clock_ns - since;

	if (stream->shape.outage_ns && silence > stream->shape.outage_ns + stream->away_ns) {
		if (stream->outage_count < FP_MAX_OUTAGES)
			stream->outages[stream->outage_count++].start_ns = since;
		stream->outages[stream->outage_count - 1].length_ns += silence;
	}
	stream->progress.moved_ns = stream->clock_ns;
	stream->away_ns = 0;
}

void fp_stream_run(struct fp_stream *stream, uint64_t slice_ns)
{
	uint64_t slice_end = fp_now_ns() + slice_ns;
	uint64_t completed = total_completed(stream);
	uint32_t rounds = 1;

	if (!stream->start_ns)
		stream->start_ns = stream->clock_ns = fp_now_ns();
	do {
		uint64_t completed_before = completed;

		if (!visit_all(stream, rounds))
			return;
		uint64_t gap = tick(stream);

		if (gap > AWAY_NS)
			stream->away_ns += gap;
		if (stream->flows_left == 0) {
			moved(stream);
			stream->progress.outcome = FP_DONE;
			return;
		}
		if (gap > 4 * CLOCK_PERIOD_NS)
			rounds = 1;
		else if (gap < CLOCK_PERIOD_NS && rounds * stream->flow_count < MAX_VISITS_PER_CLOCK)
			rounds *= 2;
		if (stream->clock_ns - stream->start_ns >= stream->duration_ns)
			stop_posting(stream);
		completed = total_completed(stream);
		if (completed != completed_before)
			moved(stream);
		else
			fp_idle(stream->clock_ns - stream->progress.moved_ns, stream->shape.shares_cpu);
	} while (stream->clock_ns < slice_end);
}
