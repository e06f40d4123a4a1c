// Planted faults. fault.go describes each kind.
#include <signal.h>
#include <sys/prctl.h>

#include "sim.h"

static bool on_device(const struct fault *fault, const struct device *device)
{
	return strcmp(fault->device, "*") == 0 || (device && strcmp(fault->device, device->ibv.name) == 0);
}

static bool on_verb(const struct fault *fault, const struct device *device, const char *verb)
{
	return strcmp(fault->verb, verb) == 0 && on_device(fault, device);
}

bool has_verb_fault(const struct device *device, const char *verb)
{
	for (int i = 0; i < config.fault_count; i++)
		if (on_verb(&config.faults[i], device, verb))
			return true;
	return false;
}

// verb_fault hangs, crashes, or returns the errno (also left in errno) that the verb must fail with; else 0.
int verb_fault(const struct device *device, const char *verb)
{
	for (int i = 0; i < config.fault_count; i++) {
		struct fault *fault = &config.faults[i];
		if (!on_verb(fault, device, verb) || fault->calls++ < fault->after)
			continue;
		if (strcmp(fault->kind, "fail") == 0)
			return errno = (int)fault->value;
		if (strcmp(fault->kind, "crash") == 0) {
			prctl(PR_SET_DUMPABLE, 0, 0, 0, 0); // leave no core file
			signal(SIGSEGV, SIG_DFL);
			raise(SIGSEGV);
		}
		for (;;)
			pause();
	}
	return 0;
}

const struct fault *find_fault(const struct device *device, const char *kind, int port, int qp)
{
	for (int i = 0; i < config.fault_count; i++) {
		const struct fault *fault = &config.faults[i];
		if (strcmp(fault->kind, kind) == 0 && on_device(fault, device) &&
		    (!fault->port || fault->port == port) && (!fault->qp || fault->qp == qp))
			return fault;
	}
	return NULL;
}

// damage_for gives the faults of the device's next connection, whose flow picks its route.
struct damage damage_for(struct device *device, int port, uint32_t flow)
{
	int qp = ++device->qps_connected;
	if (qp == 1)
		device->first_connected = sim_now();
	struct damage damage = {
		.dies_at = NEVER,
		.revives_at = NEVER,
		.no_reads = find_fault(device, "no-reads", port, qp),
		.drop_above = UINT64_MAX,
		.flip_offset = UINT64_MAX,
		.port_gbps = find_port(device, port)->gbps,
	};
	const struct fault *fault;
	if ((fault = find_fault(device, "dead", port, qp))) {
		damage.dies_at = sim_now() + fault->after * NANOSECOND;
		damage.silent = fault->value != 0;
	}
	if ((fault = find_fault(device, "drop", port, qp)))
		damage.drop_above = fault->value;
	if ((fault = find_fault(device, "flip", port, qp)))
		damage.flip_offset = fault->value;
	if ((fault = find_fault(device, "slow-port", port, qp)))
		damage.port_gbps = fault->value;
	if ((fault = find_fault(device, "slow-qp", port, qp)))
		damage.qp_gbps = fault->value;
	if ((fault = find_fault(device, "outage", port, qp))) {
		damage.dies_at = device->first_connected + fault->after * NANOSECOND;
		damage.revives_at = damage.dies_at + (sim_time)(fault->value * 1000) * MILLISECOND;
	}
	if ((fault = find_fault(device, "route", port, qp)) && flow % fault->after == 0) {
		damage.qp_gbps = fault->value;
		damage.dies_at = fault->value ? NEVER : 0;
	}
	return damage;
}
