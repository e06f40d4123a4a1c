// The test's settings and planted faults. fakegpu.go writes the lines that this file reads.
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fake.h"

struct gpu gpus[MAX_GPUS];
int gpu_count;

static struct fault {
	char kind[16], call[64];
	int gpu, peer;
	long value;
} faults[MAX_FAULTS];
static int fault_count;

static bool parse_gpu(const char *line)
{
	if (gpu_count == MAX_GPUS)
		return false;
	struct gpu *g = &gpus[gpu_count];
	int fields = sscanf(line, "gpu %31s %d %d %d %d %d %d %d %d %d %d %d %d %d %llu %llu %llu %lf %lf %lf %63[^\n]", g->address,
			    &g->capability, &g->gen, &g->max_gen, &g->width, &g->mig, &g->compute_mode, &g->pid,
			    &g->fabric_state, &g->fabric_status, &g->integrated, &g->dmabuf, &g->peers, &g->replays_per_copy,
			    &g->memory_used, &g->bar1, &g->bar1_used, &g->upload_gbps, &g->download_gbps, &g->peer_gbps, g->model);
	gpu_count += fields == 21;
	return fields == 21;
}

static bool parse_nvlink(const char *line)
{
	struct gpu *g = &gpus[gpu_count ? gpu_count - 1 : 0];
	return g->nvlink_count < MAX_NVLINKS && sscanf(line, "nvlink %d", &g->nvlinks[g->nvlink_count]) == 1 && ++g->nvlink_count;
}

static bool parse_health(const char *line)
{
	struct gpu *g = &gpus[gpu_count ? gpu_count - 1 : 0];
	return sscanf(line, "health %d %d %d %d %d %d %d %d %d %lf", &g->uncorrected, &g->remap_pending, &g->remap_failed, &g->reasons,
		      &g->reasons_under_load, &g->recovery, &g->link_replays, &g->replays_per_look, &g->multicast, &g->speed) == 10;
}

static bool parse_fault(const char *line)
{
	struct fault *f = &faults[fault_count];
	return fault_count < MAX_FAULTS && sscanf(line, "fault %15s %63s %d %d %ld", f->kind, f->call, &f->gpu, &f->peer, &f->value) == 5 &&
	       ++fault_count;
}

static void parse(void)
{
	char *text = strdup(getenv("FAKEGPU_CONFIG") ?: ""), *rest = text;

	for (char *line; (line = strsep(&rest, ";"));) {
		if (*line && !parse_gpu(line) && !parse_nvlink(line) && !parse_health(line) && !parse_fault(line)) {
			fprintf(stderr, "fakegpu: cannot take the setting \"%s\"\n", line);
			abort();
		}
	}
	free(text);
}

void configure(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, parse);
}

int gpu_at(const char *address)
{
	for (int i = 0; i < gpu_count; i++)
		if (strcasecmp(gpus[i].address, address) == 0)
			return i;
	return NO_GPU;
}

static const struct fault *find(const char *kind, const char *call, int gpu, int peer)
{
	configure();
	for (const struct fault *f = faults; f < faults + fault_count; f++) {
		size_t length = strlen(f->call);
		bool named = strncmp(call, f->call, length) == 0 && (call[length] == 0 || call[length] == '_'); // any _v2 is implied
		if (named && strcmp(f->kind, kind) == 0 && (f->gpu == NO_GPU || f->gpu == gpu) && (f->peer == NO_GPU || f->peer == peer))
			return f;
	}
	return NULL;
}

int planted(const char *call, int gpu, int peer)
{
	while (find("hang", call, gpu, peer))
		pause();
	if (find("crash", call, gpu, peer)) {
		signal(SIGSEGV, SIG_DFL);
		raise(SIGSEGV);
	}
	const struct fault *failure = find("fail", call, gpu, peer);
	return failure ? failure->value : 0;
}

long flipped(const char *call, int gpu, int peer)
{
	const struct fault *flip = find("flip", call, gpu, peer);
	return flip ? flip->value : -1;
}

void record(const char *event, int gpu)
{
	int log = open(getenv("FAKEGPU_LOG") ?: "/dev/null", O_WRONLY | O_APPEND | O_CLOEXEC);

	if (log >= 0) {
		dprintf(log, "%s %s\n", event, gpu == NO_GPU ? "-" : gpus[gpu].address);
		close(log);
	}
}
