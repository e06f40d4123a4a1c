// Reads SIMDEV_CONFIG, which config.go writes: records ended by ';', fields apart by spaces.
#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>

#include "sim.h"

struct config config;

static struct device *last_device(void)
{
	return config.device_count ? config.devices[config.device_count - 1] : NULL;
}

static struct port *last_port(void)
{
	struct device *device = last_device();
	return device ? find_port(device, device->port_count) : NULL;
}

static bool read_node(const char *fields)
{
	unsigned mode;
	uint64_t catch_up_ns;
	if (sscanf(fields, "%63s %u %" SCNu64 " %" SCNu64 " %" SCNu64, config.node, &mode, &config.seed,
		   &config.memlock, &catch_up_ns) != 5)
		return false;
	config.mode = mode;
	config.catch_up = catch_up_ns * NANOSECOND;
	return mode <= INSTANT;
}

static bool read_device(const char *fields)
{
	if (config.device_count == MAX_DEVICES)
		return false;
	struct device *device = allocate(1, sizeof *device);
	device->ibv.node_type = IBV_NODE_CA;
	device->ibv.transport_type = IBV_TRANSPORT_IB;
	config.devices[config.device_count++] = device;
	return sscanf(fields, "%63s %" SCNu64 " %u %u", device->ibv.name, &device->guid, &device->max_inline, &device->part_id) == 4;
}

static bool read_port(const char *fields)
{
	struct device *device = last_device();
	if (!device || device->port_count == MAX_PORTS)
		return false;
	struct port *port = allocate(1, sizeof *port);
	device->ports[device->port_count++] = port;
	return sscanf(fields, "%" SCNu64 " %" SCNu64 " %lf %u %u %u %u %u %u", &port->id, &port->segment, &port->gbps,
		      &port->speed, &port->width, &port->state, &port->link_layer, &port->mtu, &port->lid) == 9;
}

static bool read_pkey(const char *fields)
{
	struct port *port = last_port();
	return port && port->pkey_count < MAX_PKEYS && sscanf(fields, "%hu", &port->pkeys[port->pkey_count++]) == 1;
}

static bool read_gid(const char *fields)
{
	struct port *port = last_port();
	struct gid gid = {.present = true};
	unsigned index;
	char text[INET6_ADDRSTRLEN];
	if (!port || sscanf(fields, "%u %hhu %45s", &index, &gid.type, text) != 3 || index >= MAX_GIDS ||
	    inet_pton(AF_INET6, text, gid.value.raw) != 1)
		return false;
	port->gids[index] = gid;
	return true;
}

static bool read_fault(const char *fields)
{
	if (config.fault_count == MAX_FAULTS)
		return false;
	struct fault *fault = &config.faults[config.fault_count++];
	return sscanf(fields, "%31s %63s %d %d %63s %" SCNu64 " %lf", fault->kind, fault->device, &fault->port,
		      &fault->qp, fault->verb, &fault->after, &fault->value) == 7;
}

static bool read_record(const char *record)
{
	static const struct {
		const char *prefix;
		bool (*read)(const char *fields);
	} readers[] = {
		{"node ", read_node}, {"device ", read_device}, {"port ", read_port},
		{"pkey ", read_pkey}, {"gid ", read_gid},       {"fault ", read_fault},
	};
	for (size_t i = 0; i < sizeof readers / sizeof *readers; i++) {
		size_t length = strlen(readers[i].prefix);
		if (strncmp(record, readers[i].prefix, length) == 0)
			return readers[i].read(record + length);
	}
	return false;
}

void config_load(void)
{
	const char *folder = getenv("SIMDEV_FABRIC"), *text = getenv("SIMDEV_CONFIG");
	if (!folder || !text)
		die("SIMDEV_FABRIC and SIMDEV_CONFIG must be set");
	config.folder = strdup(folder);
	char *records = strdup(text), *rest;
	for (char *record = strtok_r(records, ";", &rest); record; record = strtok_r(NULL, ";", &rest))
		if (!read_record(record))
			die("SIMDEV_CONFIG: record \"%s\" is malformed or one too many", record);
	free(records);
}

struct port *find_port(const struct device *device, unsigned number)
{
	return number >= 1 && number <= (unsigned)device->port_count ? device->ports[number - 1] : NULL;
}
