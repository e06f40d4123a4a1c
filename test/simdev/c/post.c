// Posting work in the strict and paced modes, and the receive queue.
#include "sim.h"

static int check_send(const struct qp *qp, const struct ibv_send_wr *wr, uint32_t length)
{
	static const char verb[] = "ibv_post_send";
	const struct device *device = qp->context->device;
	const struct ibv_qp_cap *cap = &qp->attr.cap;
	if (qp->end->state != IBV_QPS_RTS && qp->end->state != IBV_QPS_ERR)
		return refuse(device, verb, EINVAL, "the QP is not ready to send");
	if (wr->opcode > IBV_WR_RDMA_READ)
		return refuse(device, verb, EINVAL, "only writes, sends and reads are simulated");
	if (wr->opcode == IBV_WR_RDMA_READ && (wr->send_flags & IBV_SEND_INLINE))
		return refuse(device, verb, EINVAL, "a read cannot be inline");
	if ((uint32_t)wr->num_sge > cap->max_send_sge)
		return refuse(device, verb, EINVAL, "%d scatter entries exceed the QP's %u", wr->num_sge, cap->max_send_sge);
	if (qp->posted - qp->freed >= cap->max_send_wr)
		return refuse(device, verb, ENOMEM, "the send queue of %u is full", cap->max_send_wr);
	if ((wr->send_flags & IBV_SEND_INLINE) && length > cap->max_inline_data)
		return refuse(device, verb, ENOMEM, "%u bytes of inline data exceed the QP's %u", length, cap->max_inline_data);
	return 0;
}

static int take_inline_data(struct qp *qp, struct write *write)
{
	char *copy = qp->inline_data + (write - qp->sends) * qp->attr.cap.max_inline_data;
	if (config.mode == PACED)
		memcpy(copy, (void *)write->local, write->length);
	else if (copy_from_host(copy, write->local, write->length))
		return refuse(qp->context->device, "ibv_post_send", EFAULT, "inline data is not in host memory");
	write->local = (uintptr_t)copy;
	return 0;
}

static int enqueue(struct qp *qp, const struct ibv_send_wr *wr, sim_time posted_at)
{
	struct ibv_sge source = wr->num_sge > 0 ? wr->sg_list[0] : (struct ibv_sge){0};
	int error = check_send(qp, wr, source.length);
	if (error)
		return error;
	struct write *write = send_slot(qp, qp->posted);
	*write = (struct write){
		.wr_id = wr->wr_id,
		.local = source.addr,
		.remote = wr->wr.rdma.remote_addr,
		.posted_at = posted_at,
		.length = source.length,
		.lkey = source.lkey,
		.rkey = wr->wr.rdma.rkey,
		.immediate = wr->imm_data,
		.signaled = qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED),
		.is_inline = source.length && (wr->send_flags & IBV_SEND_INLINE),
		.has_immediate = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM || wr->opcode == IBV_WR_SEND_WITH_IMM,
		.is_send = wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM,
		.is_read = wr->opcode == IBV_WR_RDMA_READ,
		.completes_as = completion_opcode(wr->opcode),
	};
	if (write->is_inline && (error = take_inline_data(qp, write)))
		return error;
	qp->posted++;
	qp->counter->posted++;
	return 0;
}

int engine_post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	struct context *context = qp->context;
	pthread_mutex_lock(&context->lock);
	context->calls++;
	sim_time now = sim_now();
	bool catching_up = qp->due && qp->due < now && now - qp->due < config.catch_up;
	if (qp->finished == qp->posted)
		context->next_due = 0;
	int error = 0;
	while (wr && !(error = enqueue(qp, wr, catching_up ? qp->due : now)))
		wr = wr->next;
	if (error)
		*bad = wr;
	collect_inbound(qp);
	if (qp->end->state == IBV_QPS_ERR)
		qp_fail(qp);
	engine_run(context, now);
	if (context->thread_idle) {
		context->thread_idle = false;
		pthread_cond_signal(&context->wake);
	}
	pthread_mutex_unlock(&context->lock);
	return error;
}

// show_receives copies as many as fit into the inbox, where the peer can see them.
static void show_receives(struct qp *qp)
{
	struct endpoint *end = qp->end;
	uint32_t shown = end->receives_shown;
	for (; shown != end->receives_posted && shown - end->collected < INBOX_SIZE; shown++) {
		const struct ibv_sge *target = &receive_slot(qp, shown)->target;
		*inbox_slot(self, end, shown) = (struct arrival){.address = target->addr, .lkey = target->lkey, .length = target->length};
	}
	end->receives_shown = shown;
}

static int enqueue_receive(struct qp *qp, const struct ibv_recv_wr *wr)
{
	static const char verb[] = "ibv_post_recv";
	const struct device *device = qp->context->device;
	uint32_t depth = qp->attr.cap.max_recv_wr;
	if (verb_fault(device, verb))
		return errno;
	if (qp->end->state == IBV_QPS_RESET)
		return refuse(device, verb, EINVAL, "the QP is in the RESET state");
	if ((uint32_t)wr->num_sge > qp->attr.cap.max_recv_sge)
		return refuse(device, verb, EINVAL, "too many scatter entries");
	if (qp->end->receives_posted - qp->receives_finished >= depth)
		return refuse(device, verb, ENOMEM, "the receive queue of %u is full", depth);
	*receive_slot(qp, qp->end->receives_posted) = (struct receive){wr->wr_id, wr->num_sge ? wr->sg_list[0] : (struct ibv_sge){0}};
	qp->end->receives_posted++;
	return 0;
}

int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct qp *qp = (struct qp *)ibv;
	pthread_mutex_lock(&qp->context->lock);
	((struct cq *)ibv->recv_cq)->receives = true;
	int error = 0;
	while (wr && !(error = enqueue_receive(qp, wr)))
		wr = wr->next;
	if (error)
		*bad = wr;
	if (qp->end->state == IBV_QPS_ERR)
		qp_fail(qp);
	else
		show_receives(qp);
	pthread_mutex_unlock(&qp->context->lock);
	return error;
}

// collect_inbound acts on what the peer left in the endpoint: arrivals, or the news of a bad write.
void collect_inbound(struct qp *qp)
{
	struct endpoint *end = qp->end;
	for (; end->collected != end->arrived && end->state != IBV_QPS_ERR; end->collected++) {
		const struct arrival *arrival = inbox_slot(self, end, end->collected);
		struct completion received = {
			.wr_id = receive_slot(qp, qp->receives_finished++)->wr_id,
			.qp = qp,
			.opcode = arrival->is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
			.length = arrival->length,
			.immediate = arrival->immediate,
			.has_immediate = arrival->has_immediate,
		};
		cq_add(qp->ibv.recv_cq, received);
	}
	if (end->receives_shown != end->receives_posted && end->state != IBV_QPS_ERR)
		show_receives(qp);
	if (end->violation && end->state != IBV_QPS_ERR) {
		raise_event(qp->context, end->violation - 1, qp);
		qp_fail(qp);
	}
}
