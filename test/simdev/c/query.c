// What a device says about itself and its ports.
#include "sim.h"

enum { PHYSICAL_DISABLED = 3, PHYSICAL_LINK_UP = 5 };

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	struct device *device = device_of(context);
	if (verb_fault(device, __func__))
		return errno;
	*attr = (struct ibv_device_attr){
		.fw_ver = "0.0.0-simulated",
		.node_guid = htobe64(device->guid),
		.sys_image_guid = htobe64(device->guid),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~(uint64_t)0xfff,
		.vendor_part_id = device->part_id,
		.max_qp = MAX_OBJECTS,
		.max_qp_wr = MAX_QUEUE_DEPTH,
		.max_sge = 1,
		.max_cq = MAX_OBJECTS,
		.max_cqe = MAX_CQ_DEPTH,
		.max_mr = MAX_OBJECTS,
		.max_pd = MAX_OBJECTS,
		.max_qp_rd_atom = MAX_READS,
		.max_qp_init_rd_atom = MAX_READS,
		.max_pkeys = MAX_PKEYS,
		.phys_port_cnt = device->port_count,
	};
	return 0;
}

static int gid_table_length(const struct port *port)
{
	return port->link_layer == IBV_LINK_LAYER_ETHERNET ? MAX_GIDS : 8;
}

int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr, size_t size)
{
	struct device *device = device_of(context);
	const struct port *port = find_port(device, number);
	if (verb_fault(device, "ibv_query_port"))
		return errno;
	if (!port)
		return refuse(device, "ibv_query_port", EINVAL, "no port %u", number);
	struct ibv_port_attr all = {
		.state = port->state,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port->mtu,
		.gid_tbl_len = gid_table_length(port),
		.max_msg_sz = MAX_MESSAGE,
		.pkey_tbl_len = port->pkey_count,
		.lid = port->lid,
		.sm_lid = port->lid != 0,
		.active_width = port->width,
		.active_speed = port->speed,
		.phys_state = port->state == IBV_PORT_DOWN ? PHYSICAL_DISABLED : PHYSICAL_LINK_UP,
		.link_layer = port->link_layer,
		.flags = port->link_layer == IBV_LINK_LAYER_ETHERNET ? IBV_QPF_GRH_REQUIRED : 0,
	};
	memset(attr, 0, size);
	memcpy(attr, &all, MIN(size, sizeof all));
	return 0;
}

// The legacy structure ends before port_cap_flags2.
EXPORT int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *attr)
{
	return query_port(context, number, (struct ibv_port_attr *)attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

static const struct gid *find_gid(const struct device *device, const char *verb, unsigned number, unsigned index)
{
	const struct port *port = find_port(device, number);
	if (verb_fault(device, verb))
		return NULL;
	if (!port || index >= (unsigned)gid_table_length(port))
		return fail_with(refuse(device, verb, EINVAL, "no GID slot %u on port %u", index, number));
	return &port->gids[index];
}

// An empty slot reads as zeroes.
EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *value)
{
	const struct gid *gid = find_gid(device_of(context), __func__, number, index);
	if (!gid)
		return -1;
	*value = gid->value;
	return 0;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	struct device *device = device_of(context);
	const struct port *port = find_port(device, number);
	if (verb_fault(device, __func__))
		return -1;
	if (!port || index < 0 || index >= port->pkey_count) {
		refuse(device, __func__, EINVAL, "no pkey slot %d on port %u", index, number);
		return -1;
	}
	*pkey = htobe16(port->pkeys[index]);
	return 0;
}

#ifndef OLD_LIBRARY
static struct ibv_gid_entry gid_entry(const struct gid *gid, uint32_t number, uint32_t index)
{
	return (struct ibv_gid_entry){.gid = gid->value, .gid_index = index, .port_num = number, .gid_type = gid->type};
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t number, uint32_t index, struct ibv_gid_entry *entry,
			     uint32_t flags, size_t entry_size)
{
	struct device *device = device_of(context);
	if (flags || entry_size < sizeof *entry)
		return refuse(device, "ibv_query_gid_ex", EINVAL, "bad flags or entry size");
	const struct gid *gid = find_gid(device, "ibv_query_gid_ex", number, index);
	if (!gid)
		return errno;
	if (!gid->present)
		return ENODATA;
	*entry = gid_entry(gid, number, index);
	return 0;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t capacity,
				    uint32_t flags, size_t entry_size)
{
	static const char verb[] = "ibv_query_gid_table";
	struct device *device = device_of(context);
	if (verb_fault(device, verb))
		return -errno;
	if (flags || entry_size != sizeof *entries)
		return -refuse(device, verb, EINVAL, "bad flags or entry size");
	size_t count = 0;
	for (int number = 1; number <= device->port_count; number++) {
		for (int index = 0; index < MAX_GIDS; index++) {
			const struct gid *gid = &find_port(device, number)->gids[index];
			if (!gid->present)
				continue;
			if (count == capacity)
				return -refuse(device, verb, EINVAL, "the GIDs of all ports exceed %zu entries", capacity);
			entries[count++] = gid_entry(gid, number, index);
		}
	}
	return count;
}
#endif
