// The stand-in CUDA driver: devices, contexts and events.
#ifndef NO_CUDA
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "cuda.h"

struct context contexts[MAX_GPUS];
static __thread struct context *current;
static bool started, visible[MAX_GPUS];

// The ordinals run against NVML's order, as they may on real machines.
int gpu_of(int ordinal) { return gpu_count - 1 - ordinal; }

int current_gpu(void) { return current && current->users ? current - contexts : NO_GPU; }

EXPORT int cuInit(unsigned flags)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");
	int failure = planted(__func__, NO_GPU, NO_GPU);

	if (failure || flags)
		return failure ?: INVALID_VALUE;
	for (int i = 0; i < gpu_count; i++) {
		enum { NOT_STARTED = 1, IN_PROGRESS = 2 };
		if (gpus[i].fabric_state == NOT_STARTED || gpus[i].fabric_state == IN_PROGRESS)
			return SYSTEM_NOT_READY;
	}
	for (int i = 0; i < gpu_count; i++)
		started |= visible[i] = !list || (i < 10 && strchr(list, '0' + i));
	return started ? 0 : NO_DEVICE;
}

EXPORT int cuGetErrorName(int result, const char **name)
{
	static const struct {
		int result;
		const char *name;
	} names[] = {
		{INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},   {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
		{UNAVAILABLE, "CUDA_ERROR_DEVICE_UNAVAILABLE"}, {NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
		{INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE"}, {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"},
		{214, "CUDA_ERROR_ECC_UNCORRECTABLE"},         {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
		{SYSTEM_NOT_READY, "CUDA_ERROR_SYSTEM_NOT_READY"}, {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"},
	};
	for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
		if (names[i].result == result) {
			*name = names[i].name;
			return 0;
		}
	}
	return INVALID_VALUE;
}

EXPORT int cuDeviceGetByPCIBusId(int *ordinal, const char *address)
{
	if (!started)
		return NOT_INITIALIZED;
	int gpu = gpu_at(address);
	if (gpu == NO_GPU || !visible[gpu])
		return INVALID_DEVICE;
	*ordinal = gpu_of(gpu);
	return planted(__func__, gpu, NO_GPU);
}

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int ordinal)
{
	enum { MULTIPROCESSORS = 16, INTEGRATED = 18, DMA_BUF = 124, MULTICAST = 132 };
	const struct gpu *gpu = &gpus[gpu_of(ordinal)];

	switch (attribute) {
	case MULTIPROCESSORS:
		*value = 1; // which keeps the kernels short
		return 0;
	case INTEGRATED:
		*value = gpu->integrated;
		return 0;
#ifndef OLD_DRIVER
	case MULTICAST:
		*value = gpu->multicast;
		return 0;
	case DMA_BUF:
		*value = gpu->dmabuf;
		return 0;
#endif
	}
	return INVALID_VALUE;
}

EXPORT int cuDeviceCanAccessPeer(int *can, int ordinal, int peer)
{
	*can = ordinal != peer && gpus[gpu_of(ordinal)].peers && gpus[gpu_of(peer)].peers;
	return 0;
}

static int turns[MAX_GPUS];

// A GPU in exclusive mode belongs to the process that has its file locked.
static int take_turn(int gpu)
{
	char name[4096];

	snprintf(name, sizeof name, "%s.turn%d", getenv("FAKEGPU_LOG"), gpu);
	if (!turns[gpu])
		turns[gpu] = open(name, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
	return flock(turns[gpu], LOCK_EX | LOCK_NB) == 0;
}

EXPORT int cuDevicePrimaryCtxRetain(struct context **context, int ordinal)
{
	enum { PROHIBITED = 2, EXCLUSIVE = 3 };
	int gpu = gpu_of(ordinal), failure = planted(__func__, gpu, NO_GPU);

	if (failure)
		return failure;
	if (gpus[gpu].compute_mode == PROHIBITED)
		return UNAVAILABLE;
	if (gpus[gpu].compute_mode == EXCLUSIVE && contexts[gpu].users == 0 && !take_turn(gpu))
		return UNAVAILABLE;
	record("open", gpu);
	*context = &contexts[gpu];
	contexts[gpu].users++;
	return 0;
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int ordinal)
{
	struct context *context = &contexts[gpu_of(ordinal)];

	if (context->users == 0)
		return INVALID_CONTEXT;
	if (--context->users == 0 && turns[gpu_of(ordinal)])
		flock(turns[gpu_of(ordinal)], LOCK_UN);
	return 0;
}

EXPORT int cuCtxGetCurrent(struct context **context)
{
	*context = current;
	return 0;
}

EXPORT int cuCtxSetCurrent(struct context *context)
{
	current = context;
	return 0;
}

EXPORT int cuCtxEnablePeerAccess(struct context *peer, unsigned flags)
{
	ENTER();
	if (flags || !gpus[gpu].peers || !gpus[peer - contexts].peers)
		return flags ? INVALID_VALUE : PEER_UNSUPPORTED;
	if (current->reaches[peer - contexts])
		return PEER_ALREADY_ENABLED;
	current->reaches[peer - contexts] = true;
	return 0;
}

EXPORT int cuEventCreate(uint64_t **event, unsigned flags)
{
	ENTER();
	return flags ? INVALID_VALUE : (*event = calloc(1, sizeof **event)) ? 0 : OUT_OF_MEMORY;
}

EXPORT int cuEventRecord(uint64_t *event, void *stream)
{
	ENTER();
	*event = current->nanoseconds;
	return stream ? INVALID_VALUE : 0;
}

EXPORT int cuEventElapsedTime(float *milliseconds, const uint64_t *start, const uint64_t *end)
{
	*milliseconds = (*end - *start) / 1e6;
	return 0;
}

EXPORT int cuEventDestroy_v2(uint64_t *event)
{
	free(event);
	return 0;
}
#endif
