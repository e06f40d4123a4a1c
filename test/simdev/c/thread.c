// A NIC works on while the program does something else. Each context has a thread that runs the engine then.
#include <signal.h>
#include <time.h>

#include "sim.h"

#define SHORTEST_NAP (50 * MICROSECOND)
#define BUSY_NAP MILLISECOND // the program is posting or polling, and needs little help
#define IDLE_NAP (100 * MILLISECOND)

static void nap(struct context *context, sim_time length)
{
	struct timespec until;
	clock_gettime(CLOCK_MONOTONIC, &until);
	uint64_t nanoseconds = until.tv_nsec + length / NANOSECOND;
	until.tv_sec += nanoseconds / 1000000000;
	until.tv_nsec = nanoseconds % 1000000000;
	pthread_cond_clockwait(&context->wake, &context->lock, CLOCK_MONOTONIC, &until);
}

// tick does what is due and says how long it is until more will be.
static sim_time tick(struct context *context)
{
	engine_run(context, sim_now());
	sim_time now = sim_now(), wait = context->next_due > now ? context->next_due - now : 0;
	for (int i = 0; i < context->qp_count; i++) {
		struct qp *qp = context->qps[i];
		collect_inbound(qp);
		if (backlog_tick(qp))
			wait = MIN(wait, 4 * SHORTEST_NAP);
		if (qp->receives_finished != qp->end->receives_posted)
			wait = MIN(wait, BUSY_NAP);
	}
	return wait;
}

static void *run(void *argument)
{
	struct context *context = argument;
	pthread_mutex_lock(&context->lock);
	for (uint64_t calls = 0; !context->closing;) {
		sim_time wait = tick(context);
		if (context->calls != calls)
			wait = BUSY_NAP;
		calls = context->calls;
		context->thread_idle = wait > BUSY_NAP;
		nap(context, MIN(MAX(wait, SHORTEST_NAP), IDLE_NAP));
	}
	pthread_mutex_unlock(&context->lock);
	return NULL;
}

pthread_t spawn(void *(*work)(void *), void *argument)
{
	pthread_t thread;
	sigset_t all, old;
	sigfillset(&all); // the program's signals are not ours to take
	pthread_sigmask(SIG_SETMASK, &all, &old);
	int error = pthread_create(&thread, NULL, work, argument);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (error)
		die("start a thread: %s", strerror(error));
	return thread;
}

// The caller holds the context's lock.
void thread_start(struct context *context)
{
	if (!context->thread_started)
		context->thread = spawn(run, context);
	context->thread_started = true;
}

void thread_stop(struct context *context)
{
	if (!context->thread_started)
		return;
	pthread_mutex_lock(&context->lock);
	context->closing = true;
	pthread_cond_signal(&context->wake);
	pthread_mutex_unlock(&context->lock);
	pthread_join(context->thread, NULL);
}
