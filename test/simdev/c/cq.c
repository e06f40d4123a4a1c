// Completion queues.
#include "sim.h"

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *ibv, int depth, void *cq_context,
				    struct ibv_comp_channel *channel, int vector)
{
	struct context *context = context_of(ibv);
	if (verb_fault(context->device, __func__))
		return NULL;
	if (depth < 1 || depth > MAX_CQ_DEPTH)
		return fail_with(refuse(context->device, __func__, EINVAL, "CQ depth %d is out of range", depth));
	if (channel || vector)
		return fail_with(refuse(context->device, __func__, EOPNOTSUPP, "completion channels are not simulated"));
	uint32_t size = 1;
	while (size < (uint32_t)depth)
		size *= 2;
	struct cq *cq = allocate(1, sizeof *cq);
	cq->ibv = (struct ibv_cq){.context = ibv, .cq_context = cq_context, .cqe = depth};
	cq->ring = allocate(size, sizeof *cq->ring);
	cq->mask = size - 1;
	log_count(context->device, "cqs", 1);
	return &cq->ibv;
}

EXPORT int ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct cq *cq = (struct cq *)ibv;
	struct context *context = context_of(ibv->context);
	if (verb_fault(context->device, __func__))
		return errno;
	if (cq->users)
		return refuse(context->device, __func__, EBUSY, "the CQ still has QPs");
	if (cq->unacked_events)
		return refuse(context->device, __func__, EBUSY, "an async event is not acknowledged: this call would hang");
	pthread_mutex_lock(&context->lock);
	forget_events(context, cq);
	pthread_mutex_unlock(&context->lock);
	log_count(context->device, "cqs", -1);
	free(cq->ring);
	free(cq);
	return 0;
}

void cq_add(struct ibv_cq *ibv, struct completion completion)
{
	struct cq *cq = (struct cq *)ibv;
	if (cq->overrun)
		return;
	if (cq->added - cq->taken < (uint32_t)ibv->cqe) {
		cq->ring[cq->added++ & cq->mask] = completion;
		return;
	}
	cq->overrun = true;
	refuse(device_of(ibv->context), "ibv_poll_cq", EOVERFLOW, "CQ overrun: more than %d completions wait", ibv->cqe);
	raise_event(context_of(ibv->context), IBV_EVENT_CQ_ERR, cq);
}

void cq_forget(struct ibv_cq *ibv, const struct qp *qp)
{
	struct cq *cq = (struct cq *)ibv;
	uint32_t kept = cq->taken;
	for (uint32_t i = cq->taken; i != cq->added; i++)
		if (cq->ring[i & cq->mask].qp != qp)
			cq->ring[kept++ & cq->mask] = cq->ring[i & cq->mask];
	cq->added = kept;
}

static struct ibv_wc take(struct cq *cq)
{
	const struct completion *completion = &cq->ring[cq->taken++ & cq->mask];
	struct qp *qp = completion->qp;
	struct ibv_wc wc = {.wr_id = completion->wr_id, .status = completion->status, .qp_num = qp->ibv.qp_num};
	if (completion->frees) {
		qp->freed = completion->frees;
		if (qp->freed == qp->posted)
			backlog_deliver(qp);
	}
	wc.opcode = wc.status == IBV_WC_SUCCESS ? completion->opcode : 0xff; // undefined after an error, so make it useless
	wc.wc_flags = completion->has_immediate ? IBV_WC_WITH_IMM : 0;
	wc.imm_data = completion->immediate;
	wc.byte_len = completion->length;
	return wc;
}

int engine_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	struct context *context = context_of(ibv->context);
	pthread_mutex_lock(&context->lock);
	context->calls++;
	engine_run(context, sim_now());
	for (int i = 0; cq->receives && i < context->qp_count; i++)
		if (context->qps[i]->ibv.recv_cq == ibv)
			collect_inbound(context->qps[i]);
	int taken = 0;
	while (taken < count && cq->taken != cq->added)
		wc[taken++] = take(cq);
	if (cq->overrun)
		taken = -EOVERFLOW;
	pthread_mutex_unlock(&context->lock);
	return taken;
}
