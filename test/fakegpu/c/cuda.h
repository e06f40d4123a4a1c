// What the two halves of the stand-in CUDA driver share.
#ifndef FAKE_CUDA_H
#define FAKE_CUDA_H

#include "fake.h"

enum {
	INVALID_VALUE = 1,
	OUT_OF_MEMORY = 2,
	NOT_INITIALIZED = 3,
	UNAVAILABLE = 46,
	NO_DEVICE = 100,
	INVALID_DEVICE = 101,
	INVALID_CONTEXT = 201,
	PEER_UNSUPPORTED = 217,
	PEER_ALREADY_ENABLED = 704,
	NOT_SUPPORTED = 801,
	SYSTEM_NOT_READY = 802,
};

struct context {
	_Atomic int users;
	_Atomic bool reaches[MAX_GPUS];
	// The GPU's clock moves only as copies are queued, so rates are exact however busy the machine is.
	_Atomic uint64_t nanoseconds;
};

extern struct context contexts[MAX_GPUS];

// current_gpu returns the GPU whose context is current in this thread, or NO_GPU.
int current_gpu(void);

// device_bytes returns the memory behind a range of device addresses, or NULL.
char *device_bytes(uint64_t address, size_t size);
// gpu_of returns the GPU that CUDA gives an ordinal to.
int gpu_of(int ordinal);

// ENTER starts a call that needs a context.
#define ENTER()                                      \
	int gpu = current_gpu();                     \
	if (gpu == NO_GPU)                           \
		return INVALID_CONTEXT;              \
	int failure = planted(__func__, gpu, NO_GPU); \
	if (failure)                                 \
	return failure

#endif
