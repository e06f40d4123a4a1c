// What stands between a write and its target: the checks of the sending NIC, the fabric and the receiving NIC.
#include "sim.h"

#define PKEY_FULL_MEMBER 0x8000

static struct obstacle mistake(enum ibv_wc_status status, const char *reason)
{
	return (struct obstacle){.reason = reason, .status = status, .programs_fault = true};
}

static struct obstacle loss(const char *reason)
{
	return (struct obstacle){.reason = reason, .status = IBV_WC_RETRY_EXC_ERR};
}

static const char *bad_source(const struct qp *qp, const struct write *write)
{
	if (write->is_inline || write->length == 0)
		return NULL;
	const struct region *region = find_region(self, write->lkey);
	if (!region || region->pd != qp->end->pd)
		return "the local key is unknown in this PD";
	if (write->is_read && !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return "the MR to read into does not allow local writes";
	return region_covers(region, write->local, write->length) ? NULL : "the source is outside its MR";
}

// Asking costs a system call, so the answer is kept for a millisecond.
static bool peer_alive(struct qp *qp, sim_time now)
{
	if (!qp->peer_checked_at || now > qp->peer_checked_at + MILLISECOND) {
		qp->peer_checked_at = now;
		qp->peer_alive = process_alive(qp->peer_process);
	}
	return qp->peer_alive;
}

static bool is_dead(const struct endpoint *end, sim_time now)
{
	return now >= end->damage.dies_at && now < end->damage.revives_at;
}

static const char *no_path(struct qp *qp, const struct write *write, sim_time now)
{
	const struct endpoint *near = qp->end, *far = qp->peer;
	if (!near->dest_qpn || far->qpn != near->dest_qpn || !peer_alive(qp, now))
		return "the destination QP does not exist";
	if ((far->state != IBV_QPS_RTR && far->state != IBV_QPS_RTS) || far->violation)
		return "the destination QP is not ready to receive";
	if (!near->port_active || !far->port_active)
		return "a port is not active";
	if (near->segment != far->segment || near->link_layer != far->link_layer)
		return "the ports are on different segments";
	if (is_dead(far, now))
		return "the path is dead";
	if (write->is_read && (near->damage.no_reads || far->damage.no_reads))
		return "the path drops reads";
	if (write->length > MIN(near->damage.drop_above, far->damage.drop_above))
		return "the path drops writes of this size";
	return NULL;
}

static bool same_gid(const union ibv_gid *a, const union ibv_gid *b)
{
	return memcmp(a, b, sizeof *a) == 0;
}

static bool is_ipv4(const union ibv_gid *gid)
{
	static const uint8_t prefix[12] = {[10] = 0xff, 0xff};
	return memcmp(gid->raw, prefix, sizeof prefix) == 0;
}

// Acknowledgements travel by the far end's address, so both must be right.
static const char *misaddressed(const struct qp *qp)
{
	const struct endpoint *near = qp->end, *far = qp->peer;
	if (near->link_layer == IBV_LINK_LAYER_INFINIBAND && (near->dlid != far->lid || far->dlid != near->lid))
		return "the destination LID is not the peer's";
	if ((near->global && !same_gid(&near->dgid, &far->sgid)) || (far->global && !same_gid(&far->dgid, &near->sgid)))
		return "the destination GID is not the peer's";
	if (near->gid_type != far->gid_type)
		return "the two ends use different GID types";
	if (is_ipv4(&near->sgid) != is_ipv4(&far->sgid))
		return "the two ends use different address families";
	uint16_t partition = near->pkey & ~PKEY_FULL_MEMBER;
	if (!partition || partition != (far->pkey & ~PKEY_FULL_MEMBER) || !((near->pkey | far->pkey) & PKEY_FULL_MEMBER))
		return "the pkeys do not match";
	if (far->dest_qpn != near->qpn)
		return "the destination QP is connected to another QP";
	if (far->rq_psn != qp->attr.sq_psn)
		return "the send PSN is not the one the peer expects";
	return NULL;
}

static const char *bad_target(const struct qp *qp, const struct write *write)
{
	unsigned access = write->is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	if (!(qp->peer->access & access))
		return write->is_read ? "the destination QP does not allow remote reads" : "the destination QP does not allow remote writes";
	if (write->length == 0)
		return NULL;
	const struct region *region = find_region(qp->peer_process, write->rkey);
	if (!region || region->pd != qp->peer->pd)
		return "the remote key is unknown in the peer's PD";
	if (!(region->access & access))
		return write->is_read ? "the target MR does not allow remote reads" : "the target MR does not allow remote writes";
	return region_covers(region, write->remote, write->length) ? NULL : "the target is outside its MR";
}

static struct obstacle bad_receive(const struct qp *qp, const struct write *write)
{
	const struct arrival *receive = inbox_slot(qp->peer_process, qp->peer, qp->peer->arrived);
	const struct region *region = find_region(qp->peer_process, receive->lkey);
	if (write->length > receive->length)
		return mistake(IBV_WC_REM_INV_REQ_ERR, "the message is longer than the receive");
	if (write->length && (!region || region->pd != qp->peer->pd || !(region->access & IBV_ACCESS_LOCAL_WRITE) ||
			      !region_covers(region, receive->address, write->length)))
		return mistake(IBV_WC_REM_OP_ERR, "the receive is not within an MR that allows local writes");
	return (struct obstacle){0};
}

struct obstacle find_obstacle(struct qp *qp, const struct write *write, sim_time now)
{
	const struct endpoint *near = qp->end, *far = qp->peer;
	const char *reason;
	if (write->length > MAX_MESSAGE)
		return mistake(IBV_WC_LOC_LEN_ERR, "the message is longer than the port allows");
	if ((reason = bad_source(qp, write)))
		return mistake(IBV_WC_LOC_PROT_ERR, reason);
	if ((near->damage.silent && now >= near->damage.dies_at) || (far->damage.silent && now >= far->damage.dies_at))
		return (struct obstacle){.reason = "the path is dead, and no timer runs", .silent = true};
	if (is_dead(near, now))
		return loss("the path is dead");
	if ((reason = no_path(qp, write, now)))
		return loss(reason);
	if ((reason = misaddressed(qp)))
		return mistake(IBV_WC_RETRY_EXC_ERR, reason);
	if (near->mtu != far->mtu && write->length > MIN(near->mtu, far->mtu))
		return mistake(IBV_WC_REM_INV_REQ_ERR, "the two ends use different path MTUs");
	if (write->is_read && (!qp->attr.max_rd_atomic || qp->attr.max_rd_atomic > far->reads_served))
		return mistake(IBV_WC_REM_INV_REQ_ERR, "the QP may have no reads outstanding, or more than its peer serves");
	if (!write->is_send && (reason = bad_target(qp, write)))
		return mistake(IBV_WC_REM_ACCESS_ERR, reason);
	if (takes_receive(write) && far->arrived == far->receives_posted)
		return mistake(IBV_WC_RNR_RETRY_EXC_ERR, "the peer has posted no receive");
	return write->is_send && far->arrived != far->receives_shown ? bad_receive(qp, write) : (struct obstacle){0};
}
