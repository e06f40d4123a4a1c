// A job that does what its arguments say, in order: see steps[]. It is also built with MPI and with OpenMP.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

void eager_start(int helper_stays);

static pthread_t threads[64];
static int thread_count;

static double seconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

// Long enough to count as busy, however loaded the machine is.
static void *spin(void *unused)
{
	double start = seconds(CLOCK_MONOTONIC), used = seconds(CLOCK_THREAD_CPUTIME_ID);

	while (seconds(CLOCK_MONOTONIC) - start < 0.4 || seconds(CLOCK_THREAD_CPUTIME_ID) - used < 0.03)
		;
	return unused;
}

static void do_spin(const char *unused)
{
#ifdef _OPENMP
#pragma omp parallel
#endif
	spin((void *)unused);
}

static void do_touch(const char *mebibytes)
{
	size_t size = (size_t)atoi(mebibytes) << 20;
	volatile char *memory = malloc(size);

	for (size_t at = 0; memory && at < size; at += 4096)
		memory[at] = 1;
}

static void do_threads(const char *count)
{
	for (int i = 0; i < atoi(count); i++)
		if (pthread_create(&threads[thread_count++], NULL, spin, NULL))
			abort();
}

static void do_workers(const char *count)
{
	for (int i = 0; i < atoi(count); i++)
		if (fork() == 0)
			_exit(spin(NULL) != NULL);
}

// Errors are ignored, as launchers ignore them.
static void do_pin(const char *list)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (char *next = (char *)list; *next; next += *next == '+')
		CPU_SET(strtol(next, &next, 10), &cpus);
	sched_setaffinity(getpid(), sizeof(cpus), &cpus);
}

static void do_eager(const char *helper)
{
	int stays = strcmp(helper, "stays") == 0;

	eager_start(stays);
	// In an emulated guest, starting and ending take a thread so long that a short life would count as busy.
	if (stays)
		sleep(3);
}

static void do_eager_in_rank(const char *rank)
{
	const char *own = getenv("PMI_RANK");

	if (own && strcmp(own, rank) == 0)
		eager_start(0);
}

static void do_open(const char *path)
{
	if (open(path, O_RDONLY) < 0) {
		perror(path);
		exit(1);
	}
}

static void do_sleep(const char *milliseconds)
{
	usleep(1000 * atoi(milliseconds));
}

static void do_await(const char *path)
{
	printf("waiting %d\n", getpid());
	fflush(stdout);
	for (int i = 0; i < 12000 && access(path, F_OK); i++)
		usleep(10000);
}

enum { BATCH = 200 };

static int by_value(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

// Prints the nanoseconds that a call takes in one batch: the quickest at quantile 0, the median at 0.5.
static void time_batches(int calls, void (*call)(int turn), double quantile)
{
	int batches = calls / BATCH;
	double took[batches];

	for (int batch = 0; batch < batches; batch++) {
		double start = seconds(CLOCK_MONOTONIC);

		for (int turn = 0; turn < BATCH; turn++)
			call(turn);
		took[batch] = seconds(CLOCK_MONOTONIC) - start;
	}
	qsort(took, batches, sizeof(took[0]), by_value);
	printf("%.1f\n", took[(int)(batches * quantile)] * 1e9 / BATCH);
}

static cpu_set_t masks[2];

static void call_setaffinity(int turn)
{
	if (sched_setaffinity(0, sizeof(masks[0]), &masks[turn % 2]))
		abort();
}

// The mask changes with each call, and the thread need not move.
static void do_time_calls(const char *count)
{
	CPU_SET(sched_getcpu(), &masks[0]);
	sched_getaffinity(0, sizeof(masks[1]), &masks[1]);
	time_batches(atoi(count), call_setaffinity, 0.5);
}

static void call_getppid(int turn)
{
	syscall(SYS_getppid, turn);
}

static void do_time_getppid(const char *count)
{
	time_batches(atoi(count), call_getppid, 0);
}

// Starts short processes one after another. Every hundredth is a rank.
static void do_processes(const char *count)
{
	for (int i = 0; i < atoi(count); i++) {
		if (fork() == 0) {
			if (i % 100 == 0)
				execle("/bin/true", "true", NULL, (char *[]){ "PMI_RANK=0", NULL });
			_exit(0);
		}
		wait(NULL);
	}
}

static const struct {
	const char *name;
	void (*run)(const char *argument);
} steps[] = {
	{ "spin", do_spin }, { "threads", do_threads }, { "workers", do_workers }, { "pin", do_pin },
	{ "eager", do_eager }, { "eager-in-rank", do_eager_in_rank }, { "open", do_open }, { "sleep", do_sleep },
	{ "await", do_await }, { "time-calls", do_time_calls }, { "time-getppid", do_time_getppid },
	{ "processes", do_processes }, { "touch", do_touch },
};

static void run_step(char *text)
{
	const char *name = strsep(&text, "=");

	for (size_t i = 0; i < sizeof(steps) / sizeof(steps[0]); i++)
		if (strcmp(name, steps[i].name) == 0) {
			steps[i].run(text ? text : "");
			return;
		}
	fprintf(stderr, "no such step: %s\n", name);
	exit(2);
}

int main(int argc, char **argv)
{
#ifdef WITH_MPI
	MPI_Init(&argc, &argv);
#endif
	for (int i = 1; i < argc; i++)
		run_step(argv[i]);
	while (thread_count)
		pthread_join(threads[--thread_count], NULL);
#ifdef WITH_MPI
	MPI_Finalize();
#else
	while (wait(NULL) > 0)
		;
#endif
	return 0;
}
