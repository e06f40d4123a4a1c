// Calls into the CUDA driver, which is loaded at run time. No CUDA header is needed to build.
#ifndef FP_DRIVER_H
#define FP_DRIVER_H

#include <stddef.h>
#include <stdint.h>

typedef struct fp_context *fp_context;

struct fp_copy {
	fp_context context;
	fp_context peer; // the destination's, if that is on another GPU
	uint64_t to, from;
	size_t size;
};

enum { FP_ARGUMENTS = 4 };

struct fp_launch {
	void *function;
	unsigned blocks, threads;
	uint64_t arguments[FP_ARGUMENTS];
};

// Returns NULL, or why the library cannot be used. Call it once, before anything else.
const char *fp_cu_load(void);

// These return a CUresult. Those that take a context make it current first, since Go moves goroutines between threads.
int fp_cu_init(void);
int fp_cu_find(const char *address, int *device);
int fp_cu_attribute(int device, int attribute, int *value);
int fp_cu_retain(int device, fp_context *context);
int fp_cu_release(int device);
int fp_cu_can_reach(int device, int peer, int *can);
int fp_cu_enable_peer(fp_context context, fp_context peer);
int fp_cu_alloc(fp_context context, size_t size, uint64_t *address);
int fp_cu_free(fp_context context, uint64_t address);
int fp_cu_make_synchronous(fp_context context, uint64_t address);
int fp_cu_zero(fp_context context, uint64_t address, size_t size);
int fp_cu_read(fp_context context, void *to, uint64_t from, size_t size);
int fp_cu_write(fp_context context, uint64_t to, const void *from, size_t size);
int fp_cu_export(fp_context context, uint64_t address, size_t size, int *fd);
int fp_cu_alloc_pinned(fp_context context, size_t size, void **address);
int fp_cu_free_pinned(fp_context context, void *address);
// Queues count copies, waits for the last, and gives the time that they took by the GPU's clock.
int fp_cu_copy(const struct fp_copy *copy, int count, float *milliseconds);

int fp_cu_compile(fp_context context, const char *ptx, void **module);
// As fp_cu_copy, for one of a module's kernels.
int fp_cu_launch(fp_context context, void *module, const char *entry, struct fp_launch launch, int count, float *milliseconds);
// Binds a page on each device to one multicast object, and undoes it all. It names the last call that it made.
int fp_cu_multicast(fp_context context, const int *devices, int count, const char **call);

// Returns the driver's name for a CUresult, or NULL.
const char *fp_cu_error_name(int result);

#endif
