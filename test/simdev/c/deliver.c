// Putting a write's bytes in place: at once in strict mode, through a backlog in paced mode.
#include "sim.h"

enum { SMALL_WRITE = 4096, BACKLOG_SIZE = 256 };

// A stream of small writes pays for a copy no more often than this.
#define STREAM_INTERVAL (50 * MICROSECOND)

// No CPU copies at a NIC's rate, so a paced QP keeps just the latest write to each place and copies it later.
struct backlog {
	int count, last_hit;
	uint64_t added, added_at_tick;
	uint32_t landings_seen;
	sim_time delivered_at;
	struct owed {
		struct write write;
		uint64_t order;
	} owed[BACKLOG_SIZE];
	char inline_data[];
};

static int copy_part(struct qp *qp, const struct region *target, uint64_t iova, struct source source, uint64_t length)
{
	return length ? copy_to_region(qp->peer_process, target, iova, source, length) : 0;
}

static int copy_bytes(struct qp *qp, const struct region *target, uint64_t iova, struct source source, uint32_t from, uint32_t to)
{
	uint64_t flip = MIN(qp->end->damage.flip_offset, qp->peer->damage.flip_offset);
	if (flip < from || flip >= to)
		return copy_part(qp, target, iova + from, source_at(source, from), to - from);
	uint8_t byte = 0;
	int error = copy_from(&byte, source_at(source, flip), 1);
	byte = ~byte;
	error = error ?: copy_part(qp, target, iova + from, source_at(source, from), flip - from);
	error = error ?: copy_part(qp, target, iova + flip, (struct source){.address = (uintptr_t)&byte}, 1);
	return error ?: copy_part(qp, target, iova + flip + 1, source_at(source, flip + 1), to - flip - 1);
}

static int fetch_bytes(struct qp *qp, const struct region *far, uint64_t iova, struct source near, uint32_t length)
{
	uint64_t flip = MIN(qp->end->damage.flip_offset, qp->peer->damage.flip_offset);
	uint8_t *chunk = allocate(1, MIN(length, STAGING_SIZE));
	int error = 0;
	for (uint32_t done = 0, size; done < length && !error; done += size) {
		size = MIN(length - done, STAGING_SIZE);
		error = copy_from_region(qp->peer_process, far, iova + done, chunk, size);
		if (flip >= done && flip - done < size)
			chunk[flip - done] ^= 0xff;
		error = error ?: copy_to(source_at(near, done), chunk, size);
	}
	free(chunk);
	return error;
}

// deliver copies bytes [from, to) of a write that has passed its checks, unless an MR has gone since.
void deliver(struct qp *qp, const struct write *write, uint32_t from, uint32_t to)
{
	struct region *target = find_region(qp->peer_process, write->rkey);
	const struct region *origin = write->is_inline ? NULL : find_region(self, write->lkey);
	if (from == to || !target || (!origin && !write->is_inline))
		return;
	struct source source = {.address = write->local};
	if (origin)
		source = (struct source){origin->address + (write->local - origin->iova), origin->on_gpu};
	if (!write->is_read)
		qp->peer->landings++; // before the bytes, so that whoever sees them sees this too
	target->copies++;
	int error = 0;
	if (target->key == write->rkey)
		error = write->is_read ? fetch_bytes(qp, target, write->remote, source, to)
				       : copy_bytes(qp, target, write->remote, source, from, to);
	target->copies--;
	if (error == EFAULT && process_alive(qp->peer_process))
		refuse(qp->context->device, "ibv_post_send", error, "registered memory was unmapped or is read-only");
	else if (error && error != EFAULT && error != ESRCH)
		die("cannot write to process %d: %s (both ends must be one user's, and Yama's ptrace_scope at most 1)",
		    qp->peer_process->pid, strerror(error));
}

static int by_order(const void *a, const void *b)
{
	return ((const struct owed *)a)->order < ((const struct owed *)b)->order ? -1 : 1;
}

void backlog_deliver(struct qp *qp)
{
	struct backlog *backlog = qp->backlog;
	if (!backlog || !backlog->count)
		return;
	backlog->landings_seen = qp->end->landings;
	qsort(backlog->owed, backlog->count, sizeof *backlog->owed, by_order);
	for (int i = 0; i < backlog->count; i++)
		deliver(qp, &backlog->owed[i].write, 0, backlog->owed[i].write.length);
	backlog->count = 0;
	backlog->delivered_at = sim_now();
}

// The search starts after the last hit, since programs cycle through their buffers.
static int backlog_slot(struct qp *qp, const struct write *write)
{
	struct backlog *backlog = qp->backlog;
	for (int i = 1; i <= backlog->count; i++) {
		int slot = (backlog->last_hit + i) % backlog->count;
		const struct write *old = &backlog->owed[slot].write;
		bool same_place = write->is_read ? old->local == write->local : old->remote == write->remote && old->rkey == write->rkey;
		if (same_place && old->length == write->length && old->is_read == write->is_read)
			return slot;
	}
	if (backlog->count == BACKLOG_SIZE)
		backlog_deliver(qp);
	return backlog->count++;
}

void backlog_add(struct qp *qp, const struct write *write, sim_time now)
{
	size_t max_inline = qp->attr.cap.max_inline_data;
	if (!qp->backlog)
		qp->backlog = allocate(1, sizeof *qp->backlog + BACKLOG_SIZE * max_inline);
	struct backlog *backlog = qp->backlog;
	int slot = backlog->last_hit = backlog_slot(qp, write);
	backlog->owed[slot] = (struct owed){*write, ++backlog->added};
	if (write->is_inline)
		backlog->owed[slot].write.local =
			(uintptr_t)memcpy(backlog->inline_data + slot * max_inline, (void *)write->local, write->length);

	// Somebody may be waiting for a small write that ends a burst, if it answers the peer or follows a pause.
	bool ends_burst = write->length <= SMALL_WRITE && qp->finished + 1 == qp->posted;
	bool answers = qp->end->landings != backlog->landings_seen;
	if (write->has_immediate || (ends_burst && (answers || write->is_read || now > backlog->delivered_at + STREAM_INTERVAL)))
		backlog_deliver(qp);
}

// backlog_tick delivers once the QP has been quiet for a tick, and reports whether anything is still owed.
bool backlog_tick(struct qp *qp)
{
	struct backlog *backlog = qp->backlog;
	if (!backlog)
		return false;
	if (backlog->added == backlog->added_at_tick && qp->finished == qp->posted && process_alive(qp->peer_process))
		backlog_deliver(qp);
	backlog->added_at_tick = backlog->added;
	return backlog->count > 0;
}
