// provoke SCENARIO [KNOB=NUMBER]... does one thing to the simulated device and prints what came of it.
#ifndef PROVOKE_H
#define PROVOKE_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : give_up(#condition))

#define BUFFER_SIZE knob("buffer", 1 << 17)

enum { FIRST_PSN = 77 };
enum { NEAR, FAR }; // the first and second device

struct address {
	union ibv_gid gid;
	uint64_t buffer;
	uint32_t qpn, rkey, lid;
};

struct end {
	int side;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	unsigned char *buffer;
	struct address own, peer;
};

struct scenario {
	const char *name;
	void (*run)(void);
};
extern const struct scenario misuse_scenarios[], traffic_scenarios[], gpu_scenarios[];

_Noreturn void give_up(const char *what);
long knob(const char *name, long otherwise);
double seconds(void);

struct end open_end(int side);
struct end another_qp(struct end end);
void close_end(struct end *end);
void connect_end(struct end *end, struct address peer);
void open_pair(struct end *near, struct end *far);
int post_write(struct end *end, uint32_t length, unsigned flags);
int await(struct end *end, struct ibv_wc *wc);
int next_event(struct end *end, struct ibv_async_event *event);

#endif
