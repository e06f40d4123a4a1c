// A library that, like ROCm 6.1.0's runtime, gives a helper thread every CPU after starting it.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static atomic_int helper_tid;

static void *helper(void *stay)
{
	helper_tid = gettid();
	while (stay)
		pause();
	return NULL;
}

// If the helper has already ended, glibc holds 0 as its ID, and the kernel takes 0 for the caller.
void eager_start(int helper_stays)
{
	pthread_t thread;
	cpu_set_t all;

	if (pthread_create(&thread, NULL, helper, helper_stays ? &helper_tid : NULL))
		abort();
	while (!helper_stays && (!helper_tid || tgkill(getpid(), helper_tid, 0) == 0))
		usleep(100);
	CPU_ZERO(&all);
	for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++)
		CPU_SET(cpu, &all);
	if (pthread_setaffinity_np(thread, sizeof(all), &all))
		abort();
}
