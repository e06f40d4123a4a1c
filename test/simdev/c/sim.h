// The simulated device's private objects, and the calls between its files.
#ifndef SIMDEV_SIM_H
#define SIMDEV_SIM_H

#include <errno.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "fabric.h"

// verbs.h hides these exported functions behind macros.
#undef ibv_query_port
#undef ibv_reg_mr

#define EXPORT __attribute__((visibility("default")))
#define PRINTF(n) __attribute__((format(printf, n, n + 1)))

enum { MAX_DEVICES = 32, MAX_PORTS = 4, MAX_GIDS = 256, MAX_PKEYS = 16, MAX_FAULTS = 64 };
enum { MAX_QUEUE_DEPTH = 32768, MAX_CQ_DEPTH = (1 << 22) - 1, MAX_READS = 16, MAX_MESSAGE = 1 << 30 };

enum mode { STRICT, PACED, INSTANT };

struct gid {
	union ibv_gid value;
	uint8_t type;
	bool present;
};

struct port {
	uint64_t id, segment;
	double gbps;
	unsigned state, link_layer, mtu, lid, speed, width;
	int pkey_count;
	uint16_t pkeys[MAX_PKEYS];
	struct gid gids[MAX_GIDS];
};

struct device {
	struct ibv_device ibv;
	uint64_t guid;
	unsigned max_inline, part_id;
	int port_count;
	struct port *ports[MAX_PORTS];
	atomic_int qps_connected;
	_Atomic sim_time first_connected;
};

struct fault {
	char kind[32], device[IBV_SYSFS_NAME_MAX], verb[64]; // "*" is any device
	int port, qp;                                        // 0 is any
	uint64_t after;
	double value;
	_Atomic uint64_t calls;
};

struct config {
	const char *folder;
	char node[64];
	enum mode mode;
	uint64_t seed, memlock;
	sim_time catch_up;
	int device_count, fault_count;
	struct device *devices[MAX_DEVICES];
	struct fault faults[MAX_FAULTS];
};
extern struct config config;

struct event {
	struct ibv_async_event ibv;
	struct event *next;
};

struct context {
	struct verbs_context verbs;
	struct device *device;
	atomic_int children;

	pthread_mutex_t lock; // guards what follows, and the context's QPs and CQs
	struct event *events;
	struct qp *qps[MAX_OBJECTS];
	int qp_count, turn;
	sim_time next_due;
	uint64_t calls; // posts and polls, which show that the program drives the engine itself
	pthread_t thread;
	pthread_cond_t wake;
	bool thread_started, thread_idle, closing;
};

struct pd {
	struct ibv_pd ibv;
	atomic_int children;
};

struct completion {
	uint64_t wr_id;
	struct qp *qp;
	uint64_t frees; // polling it frees the send queue up to here; 0 for a receive
	uint32_t status, length, immediate;
	uint8_t opcode; // an ibv_wc_opcode
	bool has_immediate;
};

struct cq {
	struct ibv_cq ibv;
	struct completion *ring;
	uint32_t mask, added, taken;
	int users;
	bool receives; // a QP has posted a receive that completes here
	atomic_int unacked_events;
	bool overrun;
};

// A work request of the send queue. Reads and sends are writes too, as far as the clock is concerned.
struct write {
	uint64_t wr_id, local, remote;
	sim_time posted_at;
	uint32_t length, lkey, rkey, immediate;
	bool signaled, is_inline, has_immediate, is_read, is_send;
	uint8_t completes_as;
};

struct receive {
	uint64_t wr_id;
	struct ibv_sge target;
};

// What the oldest unfinished write of a QP waits for.
enum stage { WAITING_FOR_WIRE, WAITING_FOR_BODY, WAITING_FOR_ACK };

struct qp {
	struct ibv_qp ibv;
	struct context *context;
	struct endpoint *end, *peer;
	struct process *peer_process;
	struct write_counter *counter;
	struct ibv_qp_attr attr;
	uint64_t serial;
	bool signal_all;
	atomic_int unacked_events;

	struct write *sends;
	char *inline_data;
	uint64_t posted, finished, freed;
	enum stage stage;
	sim_time due, peer_checked_at;
	bool peer_alive;
	unsigned attempts, rnr_attempts;
	uint64_t random;
	struct backlog *backlog;

	struct receive *receives;
	uint32_t receives_finished;
};

static inline struct context *context_of(struct ibv_context *ibv)
{
	return (struct context *)((char *)ibv - offsetof(struct context, verbs.context));
}

static inline struct device *device_of(struct ibv_context *ibv)
{
	return (struct device *)ibv->device;
}

static inline struct write *send_slot(struct qp *qp, uint64_t n)
{
	return &qp->sends[n % qp->attr.cap.max_send_wr];
}

static inline struct receive *receive_slot(struct qp *qp, uint32_t n)
{
	return &qp->receives[n % qp->attr.cap.max_recv_wr];
}

static inline struct arrival *inbox_slot(struct process *owner, const struct endpoint *end, uint32_t n)
{
	return &owner->inboxes[end - owner->endpoints][n % INBOX_SIZE];
}

static inline enum ibv_wc_opcode completion_opcode(enum ibv_wr_opcode opcode)
{
	return opcode < IBV_WR_SEND ? IBV_WC_RDMA_WRITE : opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_SEND;
}

static inline bool takes_receive(const struct write *write)
{
	return write->is_send || write->has_immediate;
}

static inline void *fail_with(int error)
{
	errno = error;
	return NULL;
}

// config.c
void config_load(void);
struct port *find_port(const struct device *device, unsigned number);

// query.c
int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr, size_t size);

// log.c
void log_open(void);
PRINTF(3) void log_event(const char *event, const struct device *device, const char *fields, ...);
void log_count(const struct device *device, const char *object, int change);
PRINTF(4) int refuse(const struct device *device, const char *verb, int error, const char *reason, ...);
PRINTF(1) _Noreturn void die(const char *format, ...);
void *allocate(size_t count, size_t size);

// fault.c
int verb_fault(const struct device *device, const char *verb);
bool has_verb_fault(const struct device *device, const char *verb);
const struct fault *find_fault(const struct device *device, const char *kind, int port, int qp);
struct damage damage_for(struct device *device, int port, uint32_t flow);

// region.c
struct region *find_region(struct process *owner, uint32_t key);
bool region_covers(const struct region *region, uint64_t iova, uint64_t length);

// copy.c
struct source {
	uint64_t address; // in this process
	bool on_gpu;
};

static inline struct source source_at(struct source source, uint64_t offset)
{
	return (struct source){source.address + offset, source.on_gpu};
}

int copy_from_host(void *to, uint64_t from, size_t length);
int copy_from(void *to, struct source from, size_t length);
int copy_from_process(const struct process *owner, uint64_t address, void *to, size_t length);
int copy_to_process(const struct process *owner, uint64_t address, uint64_t from, size_t length);
int copy_from_region(struct process *owner, const struct region *region, uint64_t iova, void *to, size_t length);
int copy_to(struct source to, void *from, size_t length);
int copy_to_region(struct process *owner, const struct region *region, uint64_t iova, struct source from, size_t length);

// gpu.c
struct dma_buf {
	uint64_t address, length;
	bool from_kernel; // as against a stand-in's plain file
};
bool on_gpu(uint64_t address, uint64_t length);
int gpu_copy(uint64_t address, void *host, size_t length, bool to_gpu);
int find_dma_buf(int fd, struct dma_buf *found);
void mailbox_open(void);
int mailbox_fetch(struct process *owner, uint64_t address, void *to, size_t length);
int mailbox_send(struct process *owner, uint64_t address, uint64_t from, size_t length);

// async.c
void raise_event(struct context *context, enum ibv_event_type type, void *object);
void forget_events(struct context *context, const void *object);

// cq.c
void cq_add(struct ibv_cq *cq, struct completion completion);
void cq_forget(struct ibv_cq *cq, const struct qp *qp);
int engine_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);

// qp.c
void qp_fail(struct qp *qp);
void qp_reset(struct qp *qp);

// post.c
int engine_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
void collect_inbound(struct qp *qp);

// instant.c
int instant_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int instant_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int instant_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);

// route.c
struct obstacle {
	const char *reason; // NULL when the write may go
	enum ibv_wc_status status;
	bool programs_fault; // as against the cabling, a planted fault or a peer that went away
	bool silent;
};
struct obstacle find_obstacle(struct qp *qp, const struct write *write, sim_time now);

// deliver.c
void deliver(struct qp *qp, const struct write *write, uint32_t from, uint32_t to);
void backlog_add(struct qp *qp, const struct write *write, sim_time now);
void backlog_deliver(struct qp *qp);
bool backlog_tick(struct qp *qp);

// engine.c
void engine_run(struct context *context, sim_time now);

// thread.c
pthread_t spawn(void *(*run)(void *), void *argument);
void thread_start(struct context *context);
void thread_stop(struct context *context);

#endif
