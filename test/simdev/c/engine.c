// The clock of the strict and paced modes. Each call replays what the NIC would have done since the last one:
// QPs take turns on their port, a write at a time, and each write holds both ends' wires for its length.
#include "sim.h"

#define BODY_DELAY (200 * MICROSECOND) // by which a relaxed write's last byte overtakes the rest
#define MAX_LATENESS (200 * MICROSECOND)
#define COPY_BUDGET MILLISECOND // one call copies for about this long, and leaves the rest to the next
enum { LATE_ONE_IN = 64, RNR_RETRY_FOREVER = 7 };

// Strict mode holds up a write now and then, by a sequence that the seed fixes (splitmix64).
static sim_time lateness(struct qp *qp)
{
	if (config.mode != STRICT)
		return 0;
	uint64_t x = qp->random += 0x9e3779b97f4a7c15;
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	x ^= x >> 31;
	return x % LATE_ONE_IN ? 0 : x / LATE_ONE_IN % MAX_LATENESS;
}

static sim_time wire_time(uint32_t length, double gbps)
{
	return gbps > 0 ? (sim_time)(length * 8000.0 / gbps + 0.5) : 0;
}

// Other processes book the same wire, hence the loop.
static sim_time book(_Atomic sim_time *free_at, sim_time start, sim_time duration)
{
	sim_time seen = *free_at;
	while (!atomic_compare_exchange_weak(free_at, &seen, MAX(seen, start) + duration))
		;
	return MAX(seen, start) + duration;
}

// ready_at says when the QP could start its next write if the wires were free.
static sim_time ready_at(struct qp *qp)
{
	return MAX(qp->due, send_slot(qp, qp->finished)->posted_at);
}

static sim_time book_path(struct qp *qp, const struct write *write, sim_time start)
{
	const struct endpoint *near = qp->end, *far = qp->peer;
	if (write->is_read)
		near = qp->peer, far = qp->end;
	uint32_t length = write->length;
	sim_time sent = book(&fabric->wires[near->wire].send_free, start, wire_time(length, near->damage.port_gbps));
	sim_time received = book(&fabric->wires[far->wire].receive_free, start, wire_time(length, far->damage.port_gbps));
	sim_time slowest = MAX(wire_time(length, near->damage.qp_gbps), wire_time(length, far->damage.qp_gbps));
	return MAX(MAX(sent, received), ready_at(qp) + slowest);
}

static void finish(struct qp *qp, enum ibv_wc_status status)
{
	const struct write *write = send_slot(qp, qp->finished++);
	qp->stage = WAITING_FOR_WIRE;
	qp->attempts = qp->rnr_attempts = 0;
	if (write->signaled || status != IBV_WC_SUCCESS)
		cq_add(qp->ibv.send_cq,
		       (struct completion){.wr_id = write->wr_id, .qp = qp, .frees = qp->finished, .status = status,
					   .opcode = write->completes_as, .length = write->is_read ? write->length : 0});
}

static void log_obstacle(const struct qp *qp, struct obstacle obstacle)
{
	log_event(obstacle.programs_fault ? "refusal" : "loss", qp->context->device,
		  "\"verb\":\"ibv_post_send\",\"reason\":\"%s\",\"status\":%d", obstacle.reason, obstacle.status);
}

// The RNR timer's codes run from 10 us, doubling every second step; code 0 is the longest.
static sim_time rnr_delay(unsigned code)
{
	code = code ?: 32;
	return code == 1 ? 10 * MICROSECOND : ((code % 2 ? 30 : 20) * MICROSECOND) << (code / 2 - 1);
}

// obstructed waits to send the write again, as the QP's timers say, or gives up and fails the QP.
static void obstructed(struct qp *qp, struct obstacle obstacle, sim_time start)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	bool lost = obstacle.status == IBV_WC_RETRY_EXC_ERR;
	if (obstacle.silent || (lost && attr->timeout == 0)) {
		obstacle.status = 0;
		log_obstacle(qp, obstacle);
		qp->due = NEVER;
	} else if (lost && qp->attempts++ <= attr->retry_cnt) {
		qp->due = start + ((4096 * NANOSECOND) << attr->timeout);
	} else if (obstacle.status == IBV_WC_RNR_RETRY_EXC_ERR &&
		   (attr->rnr_retry == RNR_RETRY_FOREVER || qp->rnr_attempts++ < attr->rnr_retry)) {
		qp->due = sim_now() + rnr_delay(qp->peer->min_rnr_timer);
	} else {
		log_obstacle(qp, obstacle);
		if (obstacle.status == IBV_WC_REM_ACCESS_ERR)
			qp->peer->violation = 1 + IBV_EVENT_QP_ACCESS_ERR;
		if (obstacle.status == IBV_WC_REM_INV_REQ_ERR)
			qp->peer->violation = 1 + IBV_EVENT_QP_REQ_ERR;
		finish(qp, obstacle.status);
		qp_fail(qp);
	}
}

// A write that is alone in its queue may be one that the peer polls for. Relaxed ordering lets it land out of order.
static bool lands_out_of_order(struct qp *qp, const struct write *write)
{
	const struct region *target = find_region(qp->peer_process, write->rkey);
	return target && (target->access & IBV_ACCESS_RELAXED_ORDERING) && write->length > 1 && !takes_receive(write) && !write->is_read &&
	       qp->finished + 1 == qp->posted;
}

// announce turns the peer's oldest receive into an arrival.
static void announce(struct qp *qp, const struct write *write)
{
	*inbox_slot(qp->peer_process, qp->peer, qp->peer->arrived) = (struct arrival){
		.length = write->length, .immediate = write->immediate, .is_send = write->is_send, .has_immediate = write->has_immediate};
	qp->peer->arrived++;
}

// Bytes land when a write starts and it completes when it ends, so a ping-pong waits for no thread.
static void transmit(struct qp *qp, sim_time start, sim_time now)
{
	struct write *write = send_slot(qp, qp->finished);
	bool shown = qp->peer->arrived != qp->peer->receives_shown;
	if (write->is_send && shown) {
		const struct arrival *receive = inbox_slot(qp->peer_process, qp->peer, qp->peer->arrived);
		write->remote = receive->address;
		write->rkey = receive->lkey;
	}
	struct obstacle obstacle = find_obstacle(qp, write, now);
	if (obstacle.reason) {
		obstructed(qp, obstacle, start);
		return;
	}
	sim_time held = lateness(qp);
	if (takes_receive(write) && !shown)
		held = 20 * MICROSECOND;
	if (held) {
		qp->due = now + held;
		return;
	}
	qp->due = book_path(qp, write, start);
	qp->stage = WAITING_FOR_ACK;
	if (config.mode == PACED) {
		backlog_add(qp, write, now);
	} else if (lands_out_of_order(qp, write)) {
		deliver(qp, write, write->length - 1, write->length);
		qp->due = MAX(qp->due, sim_now() + BODY_DELAY);
		qp->stage = WAITING_FOR_BODY;
	} else {
		deliver(qp, write, 0, write->length);
	}
	if (takes_receive(write))
		announce(qp, write);
	if ((held = lateness(qp)))
		qp->due = MAX(qp->due, now) + held;
}

// next_step finishes the QP's write if its time has come, and says when the QP next has something to do.
static sim_time next_step(struct qp *qp, sim_time now)
{
	if (qp->stage != WAITING_FOR_WIRE) {
		if (qp->due > now)
			return qp->due;
		const struct write *write = send_slot(qp, qp->finished);
		if (qp->stage == WAITING_FOR_BODY)
			deliver(qp, write, 0, write->length - 1);
		finish(qp, IBV_WC_SUCCESS);
	}
	if (qp->finished == qp->posted)
		return NEVER;
	bool reads = send_slot(qp, qp->finished)->is_read;
	sim_time sender = fabric->wires[(reads ? qp->peer : qp->end)->wire].send_free;
	sim_time receiver = fabric->wires[(reads ? qp->end : qp->peer)->wire].receive_free;
	return MAX(ready_at(qp), MAX(sender, receiver));
}

// next_turn finds the QP with the earliest step; among equals, the one whose turn it is.
static int next_turn(struct context *context, sim_time now, sim_time *when)
{
	int chosen = -1;
	*when = NEVER;
	for (int i = 0, index = context->turn; i < context->qp_count; i++, index++) {
		if (index >= context->qp_count)
			index = 0;
		struct qp *qp = context->qps[index];
		sim_time step = next_step(qp, now);
		if (step >= *when)
			continue;
		*when = step;
		chosen = index;
		if (step <= now && step <= fabric->wires[qp->end->wire].send_free)
			break; // nothing on this port can go sooner
	}
	return chosen;
}

// The caller holds the context's lock.
void engine_run(struct context *context, sim_time now)
{
	sim_time deadline = now + COPY_BUDGET;
	while (context->next_due <= now && now < deadline) {
		int index = next_turn(context, now, &context->next_due);
		if (context->next_due > now)
			return;
		context->turn = index + 1;
		transmit(context->qps[index], context->next_due, now);
		if (config.mode == STRICT)
			now = sim_now();
	}
}
