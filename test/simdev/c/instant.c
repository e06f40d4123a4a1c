// The instant mode's data path. It walks the list and completes what is signalled: it checks and moves nothing.
// It takes no lock, so a CQ and its QPs belong to one thread at a time.
#include "sim.h"

int instant_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	struct cq *cq = (struct cq *)ibv->send_cq;
	unsigned always = qp->signal_all ? IBV_SEND_SIGNALED : 0;
	uint64_t posted = 0;
	for (; wr; wr = wr->next, posted++) {
		if (!((wr->send_flags | always) & IBV_SEND_SIGNALED))
			continue;
		if (cq->added - cq->taken > cq->mask)
			break;
		struct completion *completion = &cq->ring[cq->added++ & cq->mask];
		completion->wr_id = wr->wr_id;
		completion->qp = qp;
		completion->opcode = completion_opcode(wr->opcode);
	}
	qp->counter->posted += posted;
	if (!wr)
		return 0;
	*bad = wr;
	return refuse(qp->context->device, "ibv_post_send", ENOMEM, "CQ overrun");
}

// A receive completes as soon as it is posted, so that no sender's speed depends on its peer's.
int instant_post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct cq *cq = (struct cq *)ibv->recv_cq;
	for (; wr && cq->added - cq->taken <= cq->mask; wr = wr->next)
		cq->ring[cq->added++ & cq->mask] = (struct completion){.wr_id = wr->wr_id, .qp = (struct qp *)ibv, .opcode = IBV_WC_RECV};
	if (!wr)
		return 0;
	*bad = wr;
	return refuse(device_of(ibv->context), "ibv_post_recv", ENOMEM, "CQ overrun");
}

int instant_poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wc)
{
	struct cq *cq = (struct cq *)ibv;
	int taken = 0;
	for (; taken < count && cq->taken != cq->added; taken++) {
		const struct completion *completion = &cq->ring[cq->taken++ & cq->mask];
		wc[taken].wr_id = completion->wr_id;
		wc[taken].status = IBV_WC_SUCCESS;
		wc[taken].opcode = completion->opcode;
		wc[taken].qp_num = completion->qp->ibv.qp_num;
	}
	return taken;
}
