// Joins the shared file. A process holds locks on two of its bytes, which the kernel drops however
// the process ends: one claims a slot, and the other tells peers and tests that it is alive.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

#include "sim.h"

#define ALIVE_LOCKS ((off_t)1 << 32) // plus the process's serial; observe.go knows this

struct fabric *fabric;
struct process *self;
static int fabric_fd;
static uint64_t epoch_ns;

static uint64_t monotonic_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

sim_time sim_now(void)
{
	return (monotonic_ns() - epoch_ns) * NANOSECOND;
}

static struct flock byte_lock(off_t offset)
{
	return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
}

static bool lock_byte(off_t offset)
{
	struct flock lock = byte_lock(offset);
	return fcntl(fabric_fd, F_SETLK, &lock) == 0;
}

bool process_alive(const struct process *process)
{
	struct flock lock = byte_lock(ALIVE_LOCKS + process->serial);
	return process == self || (fcntl(fabric_fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
}

// Slots are taken in rotation, so that a dead process's QP numbers stay unused for long.
static void claim_slot(void)
{
	for (int tries = 0; tries < MAX_PROCESSES; tries++) {
		uint64_t serial = ++fabric->process_serial, slot = serial % MAX_PROCESSES;
		if (slot == 0 || !lock_byte(slot) || !lock_byte(ALIVE_LOCKS + serial))
			continue;
		self = &fabric->processes[slot];
		memset(self->endpoints, 0, self->endpoints_used * sizeof *self->endpoints);
		memset(self->regions, 0, self->regions_used * sizeof *self->regions);
		self->endpoints_used = self->regions_used = 0;
		self->pid = getpid();
		self->serial = serial;
		return;
	}
	die("no free process slot in %s: %s", config.folder, strerror(errno));
}

void fabric_join(void)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/state", config.folder);
	fabric_fd = open(path, O_RDWR | O_CLOEXEC);
	if (fabric_fd < 0 || ftruncate(fabric_fd, sizeof *fabric) != 0)
		die("open %s: %s", path, strerror(errno));
	fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, fabric_fd, 0);
	if (fabric == MAP_FAILED)
		die("map %s: %s", path, strerror(errno));
	// The file is nearly all holes: keep them out of read-ahead and core dumps.
	madvise(fabric, sizeof *fabric, MADV_RANDOM);
	madvise(fabric, sizeof *fabric, MADV_DONTDUMP);

	uint64_t unset = 0;
	atomic_compare_exchange_strong(&fabric->epoch_ns, &unset, monotonic_ns());
	epoch_ns = fabric->epoch_ns;
	claim_slot();
	// Yama would let only our ancestors write to our memory. Without Yama this fails, harmlessly.
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}

struct wire *fabric_wire(uint64_t id)
{
	for (uint64_t i = 0; i < MAX_WIRES; i++) {
		struct wire *wire = &fabric->wires[(id + i) % MAX_WIRES];
		uint64_t found = 0;
		if (atomic_compare_exchange_strong(&wire->id, &found, id) || found == id)
			return wire;
	}
	die("more than %d ports in %s", MAX_WIRES, config.folder);
}
