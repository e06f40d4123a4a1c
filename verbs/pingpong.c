#include "pingpong.h"

#include <endian.h>
#include <sched.h>

#include "library.h"

enum {
	// Rounds are marked 1 to 254 in turn. Zero is what a new buffer holds.
	LAST_MARK = 255,
	SIGNAL_EVERY = FP_PINGPONG_DEPTH / 2,
	SPINS_PER_CHECK = 4096,
	POLLS_PER_CHECK = 256,
	// A peer this late may be waiting for this very CPU. Yielding sooner would hand a whole time
	// slice to any other process that wants it.
	YIELD_AFTER_NS = 1000000,
};

static uint8_t next_mark(uint8_t mark) { return mark >= LAST_MARK - 1 ? 1 : mark + 1; }

// Writes the message with its mark. The caller has made room.
static bool send_mark(struct fp_pingpong *game, uint8_t mark)
{
	struct ibv_send_wr wr;
	struct ibv_sge sge;
	uint64_t since_signal = game->posted % SIGNAL_EVERY + 1;

	game->mark = mark;
	fp_build(&game->write, 0, &wr, &sge);
	if (game->outgoing) {
		*game->outgoing = mark;
	} else {
		wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		wr.imm_data = htobe32(mark);
	}
	if (since_signal == SIGNAL_EVERY || mark == LAST_MARK)
		fp_signal(&wr, since_signal);
	game->posted++;
	return fp_post(game->write.qp, &wr, &game->progress);
}

// Takes what is in the CQ. Each receive brings a mark, and is replaced.
static bool reap(struct fp_pingpong *game)
{
	struct ibv_wc completions[FP_POLL_BATCH];
	int count = fp_reap(&game->write, completions, &game->completed, &game->progress);

	for (int i = 0; !game->incoming && i < count; i++) {
		if (!(completions[i].opcode & IBV_WC_RECV))
			continue;
		game->received = (uint8_t)be32toh(completions[i].imm_data);
		int error = fp_post_receive(game->write.qp);

		if (error)
			return fp_fail(&game->progress, FP_RECEIVE_FAILED, error);
	}
	return count >= 0;
}

// Takes completions until at most `outstanding` writes lack one.
static bool reap_down_to(struct fp_pingpong *game, uint64_t outstanding, uint64_t slice_end)
{
	while (game->posted - game->completed > outstanding)
		if (!reap(game) || fp_now_ns() >= slice_end)
			return false;
	return true;
}

// Called between a post and the wait for its answer, so that polling overlaps the write's flight.
static bool make_room(struct fp_pingpong *game, uint64_t slice_end)
{
	return reap_down_to(game, FP_PINGPONG_DEPTH - 1, slice_end);
}

// Returns whichever of two marks arrives, or 0 at the end of the slice or on failure.
static uint8_t await_mark(struct fp_pingpong *game, uint8_t one, uint8_t other, uint64_t slice_end)
{
	for (uint64_t first_check = 0;;) {
		for (int i = game->incoming ? SPINS_PER_CHECK : POLLS_PER_CHECK; i > 0; i--) {
			if (!game->incoming && !reap(game))
				return 0;
			uint8_t mark = game->incoming ? __atomic_load_n(game->incoming, __ATOMIC_ACQUIRE) : game->received;

			if (mark == one || mark == other)
				return mark;
		}
		uint64_t now = fp_now_ns();

		// A write that failed shows only in the CQ.
		if (!reap(game) || now >= slice_end)
			return 0;
		if (!first_check)
			first_check = now;
		if (game->shares_cpu || now - first_check > YIELD_AFTER_NS)
			sched_yield();
	}
}

void fp_pingpong_lead(struct fp_pingpong *game, uint64_t slice_ns)
{
	uint64_t now = fp_now_ns(), slice_end = now + slice_ns;

	while (now < slice_end && game->sample_count < FP_PINGPONG_SAMPLES) {
		if (!game->waiting) {
			game->sent_ns = now;
			game->waiting = true;
			if (!send_mark(game, next_mark(game->mark)))
				return;
		}
		if (!make_room(game, slice_end) || !await_mark(game, game->mark, game->mark, slice_end))
			return;
		game->progress.moved_ns = now = fp_now_ns();
		game->waiting = false;
		game->round_trips_ns[game->sample_count++] = now - game->sent_ns;
		if (--game->rounds_left == 0 || now >= game->stop_ns) {
			game->progress.outcome = FP_DONE;
			return;
		}
	}
}

void fp_pingpong_finish(struct fp_pingpong *game, uint64_t slice_ns)
{
	uint64_t slice_end = fp_now_ns() + slice_ns;

	if (game->mark != LAST_MARK && !send_mark(game, LAST_MARK))
		return;
	if (await_mark(game, LAST_MARK, LAST_MARK, slice_end) && reap_down_to(game, 0, slice_end))
		game->progress.outcome = FP_DONE;
}

void fp_pingpong_echo(struct fp_pingpong *game, uint64_t slice_ns)
{
	uint64_t slice_end = fp_now_ns() + slice_ns;

	while (game->mark != LAST_MARK) {
		uint8_t next = next_mark(game->mark);
		// Before the first round, the last mark of an earlier game may still be in the buffer.
		uint8_t mark = make_room(game, slice_end) ? await_mark(game, next, game->mark ? LAST_MARK : next, slice_end) : 0;

		if (!mark || !send_mark(game, mark))
			return;
		game->progress.moved_ns = fp_now_ns();
		if (game->progress.moved_ns >= slice_end)
			return;
	}
	if (reap_down_to(game, 0, slice_end))
		game->progress.outcome = FP_DONE;
}
