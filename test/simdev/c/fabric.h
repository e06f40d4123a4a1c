// What the processes of one fabric share, in a sparse file that each maps.
#ifndef SIMDEV_FABRIC_H
#define SIMDEV_FABRIC_H

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

// Picoseconds since the fabric's first use. Nanoseconds are too coarse for small writes at 400 Gb/s.
typedef uint64_t sim_time;
#define NEVER UINT64_MAX
#define NANOSECOND ((sim_time)1000)
#define MICROSECOND (1000 * NANOSECOND)
#define MILLISECOND (1000 * MICROSECOND)

// A QP number is a process slot and an index; a memory key is a serial number and an index.
enum {
	INDEX_BITS = 11,
	MAX_OBJECTS = 1 << INDEX_BITS, // QPs, and MRs, of one process
	MAX_PROCESSES = 2048,          // alive at once
	MAX_WIRES = 4096,
	INBOX_SIZE = 512,
	WRITE_COUNTERS = 1 << 18, // observe.go knows this, and the size of a counter
};

// A wire is one port's cable: when each direction is next free.
struct wire {
	_Alignas(64) _Atomic uint64_t id;
	_Atomic sim_time send_free;
	_Alignas(64) _Atomic sim_time receive_free;
};

// Faults on one end of a connection. They hit writes in both directions.
struct damage {
	sim_time dies_at, revives_at;
	bool silent, no_reads;
	uint64_t drop_above, flip_offset; // UINT64_MAX for none
	double port_gbps, qp_gbps;        // qp_gbps is 0 for no limit
};

// An endpoint is the part of a QP that its peer sees.
struct endpoint {
	_Alignas(64) _Atomic uint32_t qpn; // 0 when free
	_Atomic int state;
	uint32_t pd, access, wire, dest_qpn, rq_psn, mtu, reads_served;
	uint64_t segment;
	uint16_t lid, dlid, pkey;
	uint8_t link_layer, gid_type, min_rnr_timer;
	bool port_active, global;
	union ibv_gid sgid, dgid;
	struct damage damage;

	_Atomic int violation;     // the async event that the peer's bad write raises here, plus 1
	_Atomic uint32_t landings; // counts copies into this end

	// The owner posts receives and shows the oldest in its inbox. The peer fills them, and the owner collects them.
	_Atomic uint32_t receives_posted, receives_shown, arrived, collected;
};

// A receive in an inbox. The peer replaces its length with the message's, and fills in the rest.
struct arrival {
	uint64_t address;
	uint32_t lkey, length, immediate;
	bool is_send, has_immediate;
};

struct region {
	_Atomic uint32_t key;    // 0 when free
	_Atomic uint32_t copies; // under way into it
	uint32_t pd, access;
	uint64_t iova, address, length;
	uint64_t pinned; // bytes charged against the memlock limit
	bool on_gpu;
};

enum { STAGING_SIZE = 1 << 20 };

// A mailbox is how a peer has a process copy into or out of its own GPU memory.
struct mailbox {
	pthread_mutex_t lock; // held by the sender
	_Atomic uint32_t asked, served;
	uint64_t staging; // where the bytes wait, in the owner's host memory
	uint64_t address, length;
	bool to_gpu;
	int error;
};

struct process {
	_Atomic uint64_t serial;
	pid_t pid;
	uint32_t endpoints_used, regions_used; // what the slot's next owner must wipe
	struct mailbox mailbox;
	struct endpoint endpoints[MAX_OBJECTS];
	struct region regions[MAX_OBJECTS];
	struct arrival inboxes[MAX_OBJECTS][INBOX_SIZE];
};

struct write_counter {
	_Alignas(64) uint64_t posted;
};

struct fabric {
	struct write_counter counters[WRITE_COUNTERS]; // first, where observe.go reads them
	_Atomic uint64_t epoch_ns, process_serial, qp_serial;
	struct wire wires[MAX_WIRES];
	struct process processes[MAX_PROCESSES];
};

extern struct fabric *fabric;
extern struct process *self;

void fabric_join(void);
struct wire *fabric_wire(uint64_t id);
bool process_alive(const struct process *process);
sim_time sim_now(void);

#endif
