// A queue pair's life: creation, failure, reset and destruction.
#include "sim.h"

static int check_request(const struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
	static const char verb[] = "ibv_create_qp";
	const struct device *device = device_of(pd->context);
	const struct ibv_qp_cap *cap = &init->cap;
	if (init->qp_type != IBV_QPT_RC || init->srq)
		return refuse(device, verb, EOPNOTSUPP, "only RC QPs without an SRQ are simulated");
	if (!init->send_cq || !init->recv_cq || init->send_cq->context != pd->context ||
	    init->recv_cq->context != pd->context)
		return refuse(device, verb, EINVAL, "a CQ is missing or belongs to another context");
	if (cap->max_send_wr > MAX_QUEUE_DEPTH || cap->max_recv_wr > MAX_QUEUE_DEPTH)
		return refuse(device, verb, EINVAL, "a queue is deeper than %d", MAX_QUEUE_DEPTH);
	if (cap->max_send_sge > 1 || cap->max_recv_sge > 1)
		return refuse(device, verb, EINVAL, "more than 1 scatter entry");
	// Verbs has no query for this limit. Programs find it by trying, so going over it is not logged as a mistake.
	return cap->max_inline_data > device->max_inline ? EINVAL : 0;
}

// Indices are taken in rotation, so that a stale QP number finds nothing.
static struct endpoint *claim_endpoint(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static uint32_t next;
	struct endpoint *end = NULL;
	pthread_mutex_lock(&lock);
	for (int tries = 0; tries < MAX_OBJECTS && !end; tries++) {
		uint32_t index = next++ % MAX_OBJECTS;
		if (self->endpoints[index].qpn)
			continue;
		self->endpoints_used = MAX(self->endpoints_used, index + 1);
		end = memset(&self->endpoints[index], 0, sizeof *end);
		end->qpn = (uint32_t)(self - fabric->processes) << INDEX_BITS | index;
	}
	pthread_mutex_unlock(&lock);
	return end;
}

static void count_in_parents(struct qp *qp, int change)
{
	((struct pd *)qp->ibv.pd)->children += change;
	((struct cq *)qp->ibv.send_cq)->users += change;
	((struct cq *)qp->ibv.recv_cq)->users += change;
	log_count(qp->context->device, "qps", change);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct context *context = context_of(pd->context);
	if (verb_fault(context->device, __func__))
		return NULL;
	int error = check_request(pd, init);
	if (error)
		return fail_with(error);
	struct endpoint *end = claim_endpoint();
	if (!end)
		return fail_with(refuse(context->device, __func__, ENOMEM, "more than %d QPs", MAX_OBJECTS));
	end->pd = pd->handle;

	struct qp *qp = allocate(1, sizeof *qp);
	*qp = (struct qp){
		.ibv = {.context = pd->context, .qp_context = init->qp_context, .pd = pd, .send_cq = init->send_cq,
			.recv_cq = init->recv_cq, .qp_num = end->qpn, .qp_type = IBV_QPT_RC},
		.context = context,
		.end = end,
		.attr.cap = init->cap,
		.serial = fabric->qp_serial++,
		.signal_all = init->sq_sig_all,
		.sends = allocate(init->cap.max_send_wr, sizeof *qp->sends),
		.inline_data = allocate(init->cap.max_send_wr, init->cap.max_inline_data),
		.receives = allocate(init->cap.max_recv_wr, sizeof *qp->receives),
	};
	qp->counter = &fabric->counters[qp->serial % WRITE_COUNTERS];
	qp->counter->posted = 0;

	pthread_mutex_lock(&context->lock);
	qp->random = config.seed * MAX_OBJECTS + context->qp_count;
	context->qps[context->qp_count++] = qp;
	count_in_parents(qp, 1);
	if (config.mode != INSTANT)
		thread_start(context);
	pthread_mutex_unlock(&context->lock);
	return &qp->ibv;
}

// qp_fail puts the QP in the error state and flushes both its queues.
void qp_fail(struct qp *qp)
{
	backlog_deliver(qp);
	qp->end->state = IBV_QPS_ERR;
	qp->stage = WAITING_FOR_WIRE;
	struct completion flushed = {.qp = qp, .status = IBV_WC_WR_FLUSH_ERR};
	while (qp->receives_finished != qp->end->receives_posted) {
		flushed.wr_id = receive_slot(qp, qp->receives_finished++)->wr_id;
		cq_add(qp->ibv.recv_cq, flushed);
	}
	while (qp->finished != qp->posted) {
		flushed.wr_id = send_slot(qp, qp->finished)->wr_id;
		flushed.frees = ++qp->finished;
		cq_add(qp->ibv.send_cq, flushed);
	}
}

// qp_reset discards queued work and its completions.
void qp_reset(struct qp *qp)
{
	struct endpoint *end = qp->end;
	backlog_deliver(qp);
	end->state = IBV_QPS_RESET;
	cq_forget(qp->ibv.send_cq, qp);
	cq_forget(qp->ibv.recv_cq, qp);
	qp->posted = qp->finished = qp->freed = qp->due = 0;
	qp->attempts = qp->rnr_attempts = qp->receives_finished = 0;
	qp->stage = WAITING_FOR_WIRE;
	end->receives_posted = end->receives_shown = end->arrived = end->collected = end->violation = 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *ibv)
{
	struct qp *qp = (struct qp *)ibv;
	struct context *context = qp->context;
	if (verb_fault(context->device, __func__))
		return errno;
	if (qp->unacked_events)
		return refuse(context->device, __func__, EBUSY, "an async event is not acknowledged: this call would hang");
	pthread_mutex_lock(&context->lock);
	qp_reset(qp);
	qp->end->qpn = 0;
	forget_events(context, qp);
	int index = 0;
	while (context->qps[index] != qp)
		index++;
	context->qps[index] = context->qps[--context->qp_count];
	count_in_parents(qp, -1);
	pthread_mutex_unlock(&context->lock);
	free(qp->backlog);
	free(qp->sends);
	free(qp->inline_data);
	free(qp->receives);
	free(qp);
	return 0;
}

EXPORT int ibv_query_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	(void)mask;
	struct qp *qp = (struct qp *)ibv;
	if (verb_fault(qp->context->device, __func__))
		return errno;
	pthread_mutex_lock(&qp->context->lock);
	collect_inbound(qp);
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = ibv->state = qp->end->state;
	pthread_mutex_unlock(&qp->context->lock);
	*init = (struct ibv_qp_init_attr){
		.qp_context = ibv->qp_context,
		.send_cq = ibv->send_cq,
		.recv_cq = ibv->recv_cq,
		.cap = attr->cap,
		.qp_type = IBV_QPT_RC,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}
