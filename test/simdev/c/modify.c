// The state machine of an RC queue pair.
#include <inttypes.h>

#include "sim.h"

static const char verb[] = "ibv_modify_qp";

enum {
	INIT_ATTRIBUTES = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	RTR_ATTRIBUTES = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			 IBV_QP_MIN_RNR_TIMER,
	RTS_ATTRIBUTES = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
	RTS_OPTIONS = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
	MASK_24_BITS = (1 << 24) - 1,
};

static const struct transition {
	enum ibv_qp_state from, to;
	int required, optional;
} transitions[] = {
	{IBV_QPS_RESET, IBV_QPS_INIT, INIT_ATTRIBUTES, 0},
	{IBV_QPS_INIT, IBV_QPS_INIT, 0, INIT_ATTRIBUTES},
	{IBV_QPS_INIT, IBV_QPS_RTR, RTR_ATTRIBUTES, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
	{IBV_QPS_RTR, IBV_QPS_RTS, RTS_ATTRIBUTES, RTS_OPTIONS},
	{IBV_QPS_RTS, IBV_QPS_RTS, 0, RTS_OPTIONS},
};

static const char *state_name(unsigned state)
{
	static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
	return state <= IBV_QPS_ERR ? names[state] : "an unknown state";
}

static int check_transition(const struct device *device, enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
	static const struct transition bare;
	const struct transition *rule = NULL;
	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		rule = &bare;
	for (size_t i = 0; i < sizeof transitions / sizeof *transitions; i++)
		if (transitions[i].from == from && transitions[i].to == to)
			rule = &transitions[i];
	if (!rule)
		return refuse(device, verb, EINVAL, "illegal transition from %s to %s", state_name(from), state_name(to));
	int missing = rule->required & ~mask, surplus = mask & ~(rule->required | rule->optional | IBV_QP_STATE);
	if (missing)
		return refuse(device, verb, EINVAL, "the mask for %s lacks attributes %#x", state_name(to), missing);
	if (surplus)
		return refuse(device, verb, EINVAL, "the mask for %s has surplus attributes %#x", state_name(to), surplus);
	return 0;
}

static struct ibv_qp_attr merge(struct ibv_qp_attr old, const struct ibv_qp_attr *new, int mask)
{
#define TAKE(flag, field) old.field = (mask & (flag)) ? new->field : old.field
	TAKE(IBV_QP_PKEY_INDEX, pkey_index);
	TAKE(IBV_QP_PORT, port_num);
	TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
	TAKE(IBV_QP_AV, ah_attr);
	TAKE(IBV_QP_PATH_MTU, path_mtu);
	TAKE(IBV_QP_DEST_QPN, dest_qp_num);
	TAKE(IBV_QP_RQ_PSN, rq_psn);
	TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
	TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
	TAKE(IBV_QP_TIMEOUT, timeout);
	TAKE(IBV_QP_RETRY_CNT, retry_cnt);
	TAKE(IBV_QP_RNR_RETRY, rnr_retry);
	TAKE(IBV_QP_SQ_PSN, sq_psn);
	TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
#undef TAKE
	old.rq_psn &= MASK_24_BITS;
	old.sq_psn &= MASK_24_BITS;
	return old;
}

static const char *bad_address(const struct port *port, const struct ibv_qp_attr *attr)
{
	const struct ibv_ah_attr *ah = &attr->ah_attr;
	const struct gid *source = &port->gids[ah->grh.sgid_index];
	if (ah->port_num != attr->port_num)
		return "the address names another port than the QP's";
	if (port->link_layer == IBV_LINK_LAYER_ETHERNET && !ah->is_global)
		return "RoCE needs a global route header";
	if (ah->is_global && !source->present)
		return "the source GID index is an empty slot";
	if (ah->is_global && source->type == IBV_GID_TYPE_ROCE_V2 && ah->grh.hop_limit == 0)
		return "the hop limit is 0";
	if (ah->sl > 15)
		return "the service level exceeds 15";
	if (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > port->mtu)
		return "the path MTU is invalid or exceeds the port's";
	if (attr->dest_qp_num > MASK_24_BITS)
		return "the destination QP number exceeds 24 bits";
	return NULL;
}

static const char *bad_value(const struct device *device, const struct ibv_qp_attr *attr, int mask)
{
	const struct port *port = find_port(device, attr->port_num);
	if (!port)
		return "no such port";
	if (attr->pkey_index >= port->pkey_count)
		return "the pkey index is outside the table";
	if (attr->timeout > 31 || attr->min_rnr_timer > 31 || attr->retry_cnt > 7 || attr->rnr_retry > 7)
		return "a timer or retry count is out of range";
	if (attr->max_rd_atomic > MAX_READS || attr->max_dest_rd_atomic > MAX_READS)
		return "too many outstanding reads";
	return mask & IBV_QP_AV ? bad_address(port, attr) : NULL;
}

static void connect_endpoint(struct qp *qp, const struct port *port)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	const struct gid *source = &port->gids[attr->ah_attr.is_global ? attr->ah_attr.grh.sgid_index : 0];
	struct endpoint *end = qp->end;
	end->wire = fabric_wire(port->id) - fabric->wires;
	end->segment = port->segment;
	end->port_active = port->state == IBV_PORT_ACTIVE;
	end->link_layer = port->link_layer;
	end->lid = port->lid;
	end->pkey = port->pkeys[attr->pkey_index];
	end->global = attr->ah_attr.is_global;
	end->sgid = source->value;
	end->gid_type = source->type;
	end->dlid = attr->ah_attr.dlid;
	end->dgid = attr->ah_attr.grh.dgid;
	end->dest_qpn = attr->dest_qp_num;
	end->rq_psn = attr->rq_psn;
	end->mtu = 128u << attr->path_mtu;
	end->reads_served = attr->max_dest_rd_atomic;
	end->damage = damage_for(qp->context->device, attr->port_num, attr->ah_attr.grh.flow_label ?: end->qpn);
	qp->peer_process = &fabric->processes[(attr->dest_qp_num >> INDEX_BITS) % MAX_PROCESSES];
	qp->peer = &qp->peer_process->endpoints[attr->dest_qp_num % MAX_OBJECTS];
	qp->peer_checked_at = 0;
}

static void log_attributes(const struct qp *qp, enum ibv_qp_state state)
{
	const struct ibv_qp_attr *attr = &qp->attr;
	const struct ibv_ah_attr *ah = &attr->ah_attr;
	log_event("qp", qp->context->device,
		  "\"serial\":%" PRIu64 ",\"state\":\"%s\",\"port\":%u,\"access\":%u,\"mtu\":%u,\"sl\":%u,"
		  "\"trafficClass\":%u,\"hopLimit\":%u,\"pkeyIndex\":%u,\"gidIndex\":%d,\"timeout\":%u,\"retries\":%u,"
		  "\"sendDepth\":%u,\"maxInline\":%u",
		  qp->serial, state_name(state), attr->port_num, attr->qp_access_flags, qp->end->mtu, ah->sl,
		  ah->grh.traffic_class, ah->grh.hop_limit, attr->pkey_index, ah->is_global ? ah->grh.sgid_index : -1,
		  attr->timeout, attr->retry_cnt, attr->cap.max_send_wr, attr->cap.max_inline_data);
}

static int configure(struct qp *qp, enum ibv_qp_state to, const struct ibv_qp_attr *attr, int mask)
{
	const struct device *device = qp->context->device;
	struct ibv_qp_attr merged = merge(qp->attr, attr, mask);
	const char *reason = bad_value(device, &merged, mask);
	if (reason)
		return refuse(device, verb, EINVAL, "%s", reason);
	qp->attr = merged;
	qp->end->access = merged.qp_access_flags;
	qp->end->min_rnr_timer = merged.min_rnr_timer;
	if (to == IBV_QPS_RTR)
		connect_endpoint(qp, find_port(device, merged.port_num));
	if (to != IBV_QPS_INIT)
		log_attributes(qp, to);
	qp->end->state = to; // last: from here the peer trusts the endpoint
	return 0;
}

static int modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	collect_inbound(qp);
	enum ibv_qp_state from = qp->end->state, to = mask & IBV_QP_STATE ? attr->qp_state : from;
	int error = check_transition(qp->context->device, from, to, mask);
	if (error)
		return error;
	if (to == IBV_QPS_RESET)
		qp_reset(qp);
	else if (to == IBV_QPS_ERR)
		qp_fail(qp);
	else
		error = configure(qp, to, attr, mask);
	qp->ibv.state = qp->end->state;
	return error;
}

EXPORT int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	struct qp *qp = (struct qp *)ibv;
	if (verb_fault(qp->context->device, verb))
		return errno;
	pthread_mutex_lock(&qp->context->lock);
	int error = modify(qp, attr, mask);
	pthread_mutex_unlock(&qp->context->lock);
	return error;
}
