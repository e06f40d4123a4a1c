#include "driver.h"

#include <dlfcn.h>
#include <stdio.h>

enum { NOT_SUPPORTED = 801, POINTER_SYNC_MEMOPS = 6, HANDLE_DMA_BUF = 1 };

// CUmulticastObjectProp and CUmemAllocationProp.
struct multicast_properties {
	unsigned devices;
	size_t size;
	unsigned long long handle_types, flags;
};
struct memory_properties {
	int type, handle_types, location_type, device;
	void *unused;
	uint64_t flags;
};

// Each name's suffix fixes its signature for all drivers to come. The null stream is the default one.
#define REQUIRED(X)                                                                   \
	X(cuInit, unsigned)                                                           \
	X(cuGetErrorName, int, const char **)                                         \
	X(cuDeviceGetByPCIBusId, int *, const char *)                                 \
	X(cuDeviceGetAttribute, int *, int, int)                                      \
	X(cuDeviceCanAccessPeer, int *, int, int)                                     \
	X(cuDevicePrimaryCtxRetain, fp_context *, int)                                \
	X(cuDevicePrimaryCtxRelease_v2, int)                                          \
	X(cuCtxSetCurrent, fp_context)                                                \
	X(cuCtxEnablePeerAccess, fp_context, unsigned)                                \
	X(cuStreamSynchronize, void *)                                                \
	X(cuEventCreate, void **, unsigned)                                           \
	X(cuEventRecord, void *, void *)                                              \
	X(cuEventElapsedTime, float *, void *, void *)                                \
	X(cuEventDestroy_v2, void *)                                                  \
	X(cuMemAlloc_v2, uint64_t *, size_t)                                          \
	X(cuMemFree_v2, uint64_t)                                                     \
	X(cuMemHostAlloc, void **, size_t, unsigned)                                  \
	X(cuMemFreeHost, void *)                                                      \
	X(cuPointerSetAttribute, const void *, int, uint64_t)                         \
	X(cuMemsetD8_v2, uint64_t, unsigned char, size_t)                             \
	X(cuMemcpyDtoH_v2, void *, uint64_t, size_t)                                  \
	X(cuMemcpyHtoD_v2, uint64_t, const void *, size_t)                            \
	X(cuMemcpyAsync, uint64_t, uint64_t, size_t, void *)                          \
	X(cuMemcpyPeerAsync, uint64_t, fp_context, uint64_t, fp_context, size_t, void *)
#define KERNELS(X)                                                                    \
	X(cuModuleLoadData, void **, const void *)                                    \
	X(cuModuleGetFunction, void **, void *, const char *)                         \
	X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **)
#define MULTICAST(X)                                                                  \
	X(cuMulticastGetGranularity, size_t *, const struct multicast_properties *, int) \
	X(cuMulticastCreate, uint64_t *, const struct multicast_properties *)         \
	X(cuMulticastAddDevice, uint64_t, int)                                        \
	X(cuMulticastBindMem, uint64_t, size_t, uint64_t, size_t, size_t, unsigned long long) \
	X(cuMulticastUnbind, uint64_t, int, size_t, size_t)                           \
	X(cuMemCreate, uint64_t *, size_t, const struct memory_properties *, unsigned long long) \
	X(cuMemRelease, uint64_t)
#define OPTIONAL(X) X(cuMemGetHandleForAddressRange, void *, uint64_t, size_t, int, unsigned long long) KERNELS(X) MULTICAST(X)
#define LACKS(name, ...) || !lib.name

static struct {
#define FIELD(name, ...) int (*name)(__VA_ARGS__);
	REQUIRED(FIELD) OPTIONAL(FIELD)
} lib;

const char *fp_cu_load(void)
{
	static char reason[512];

	// Symbols are looked up globally, and not in this handle, so that LD_PRELOAD wins.
	if (!dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL))
		snprintf(reason, sizeof(reason), "%s", dlerror());
#define FIND(name, ...)                               \
	if (!(lib.name = dlsym(RTLD_DEFAULT, #name))) \
		return reason[0] ? reason : "libcuda.so.1 lacks " #name;
	REQUIRED(FIND)
#define FIND_OPTIONAL(name, ...) lib.name = dlsym(RTLD_DEFAULT, #name);
	OPTIONAL(FIND_OPTIONAL)
	return NULL;
}

// IN makes a call in a context, and FINISH also waits until the GPU has done what was asked.
#define IN(context, call) (lib.cuCtxSetCurrent(context) ?: lib.call)
#define FINISH(context, call) (IN(context, call) ?: lib.cuStreamSynchronize(NULL))

int fp_cu_init(void) { return lib.cuInit(0); }
int fp_cu_find(const char *address, int *device) { return lib.cuDeviceGetByPCIBusId(device, address); }
int fp_cu_attribute(int device, int attribute, int *value) { return lib.cuDeviceGetAttribute(value, attribute, device); }
int fp_cu_retain(int device, fp_context *context) { return lib.cuDevicePrimaryCtxRetain(context, device); }
int fp_cu_release(int device) { return lib.cuDevicePrimaryCtxRelease_v2(device); }
int fp_cu_can_reach(int device, int peer, int *can) { return lib.cuDeviceCanAccessPeer(can, device, peer); }
int fp_cu_enable_peer(fp_context context, fp_context peer) { return IN(context, cuCtxEnablePeerAccess(peer, 0)); }
int fp_cu_alloc(fp_context context, size_t size, uint64_t *address) { return IN(context, cuMemAlloc_v2(address, size)); }
int fp_cu_free(fp_context context, uint64_t address) { return IN(context, cuMemFree_v2(address)); }
int fp_cu_alloc_pinned(fp_context context, size_t size, void **address) { return IN(context, cuMemHostAlloc(address, size, 0)); }
int fp_cu_free_pinned(fp_context context, void *address) { return IN(context, cuMemFreeHost(address)); }
int fp_cu_zero(fp_context context, uint64_t address, size_t size) { return FINISH(context, cuMemsetD8_v2(address, 0, size)); }
int fp_cu_read(fp_context context, void *to, uint64_t from, size_t size) { return IN(context, cuMemcpyDtoH_v2(to, from, size)); }

int fp_cu_write(fp_context context, uint64_t to, const void *from, size_t size)
{
	return FINISH(context, cuMemcpyHtoD_v2(to, from, size));
}

int fp_cu_make_synchronous(fp_context context, uint64_t address)
{
	unsigned on = 1;

	return IN(context, cuPointerSetAttribute(&on, POINTER_SYNC_MEMOPS, address));
}

int fp_cu_export(fp_context context, uint64_t address, size_t size, int *fd)
{
	if (!lib.cuMemGetHandleForAddressRange)
		return NOT_SUPPORTED;
	return IN(context, cuMemGetHandleForAddressRange(fd, address, size, HANDLE_DMA_BUF, 0));
}

static int queue_copy(const void *work)
{
	const struct fp_copy *copy = work;

	if (copy->peer)
		return lib.cuMemcpyPeerAsync(copy->to, copy->peer, copy->from, copy->context, copy->size, NULL);
	return lib.cuMemcpyAsync(copy->to, copy->from, copy->size, NULL);
}

static int timed(fp_context context, int (*queue)(const void *), const void *work, int count, float *milliseconds)
{
	void *start = NULL, *end = NULL;
	int result = IN(context, cuEventCreate(&start, 0)) ?: lib.cuEventCreate(&end, 0) ?: lib.cuEventRecord(start, NULL);

	while (result == 0 && count-- > 0)
		result = queue(work);
	result = result ?: lib.cuEventRecord(end, NULL) ?: lib.cuStreamSynchronize(NULL);
	result = result ?: lib.cuEventElapsedTime(milliseconds, start, end);
	if (start)
		lib.cuEventDestroy_v2(start);
	if (end)
		lib.cuEventDestroy_v2(end);
	return result;
}

int fp_cu_copy(const struct fp_copy *copy, int count, float *milliseconds)
{
	return timed(copy->context, queue_copy, copy, count, milliseconds);
}

int fp_cu_compile(fp_context context, const char *ptx, void **module)
{
	if (0 KERNELS(LACKS))
		return NOT_SUPPORTED;
	return IN(context, cuModuleLoadData(module, ptx));
}

static int queue_kernel(const void *work)
{
	struct fp_launch launch = *(const struct fp_launch *)work;
	void *arguments[FP_ARGUMENTS];

	for (int i = 0; i < FP_ARGUMENTS; i++)
		arguments[i] = &launch.arguments[i];
	return lib.cuLaunchKernel(launch.function, launch.blocks, 1, 1, launch.threads, 1, 1, 0, NULL, arguments, NULL);
}

int fp_cu_launch(fp_context context, void *module, const char *entry, struct fp_launch launch, int count, float *milliseconds)
{
	return IN(context, cuModuleGetFunction(&launch.function, module, entry)) ?: timed(context, queue_kernel, &launch, count, milliseconds);
}

int fp_cu_multicast(fp_context context, const int *devices, int count, const char **call)
{
	enum { FILE_DESCRIPTOR = 1, PINNED = 1, ON_DEVICE = 1, MINIMUM = 0 };
	struct multicast_properties properties = {.devices = count, .size = 2 << 20, .handle_types = FILE_DESCRIPTOR};
	uint64_t group = 0, pages[count];
	size_t size = 0;
	int result, made = 0, bound = 0;

#define STEP(name, ...) (*call = #name, lib.name(__VA_ARGS__))
	*call = "cuMulticastCreate";
	if (0 MULTICAST(LACKS))
		return NOT_SUPPORTED;
	if ((result = lib.cuCtxSetCurrent(context) ?: STEP(cuMulticastGetGranularity, &size, &properties, MINIMUM)))
		return result;
	properties.size = size;
	if ((result = STEP(cuMulticastCreate, &group, &properties)))
		return result;
	// Binding waits until every device has been added.
	for (int i = 0; result == 0 && i < count; i++)
		result = STEP(cuMulticastAddDevice, group, devices[i]);
	while (result == 0 && made < count) {
		struct memory_properties memory = {PINNED, FILE_DESCRIPTOR, ON_DEVICE, devices[made], NULL, 0};

		if ((result = STEP(cuMemCreate, &pages[made], size, &memory, 0)) == 0)
			bound += (result = STEP(cuMulticastBindMem, group, 0, pages[made++], 0, size, 0)) == 0;
	}
	while (bound-- > 0)
		lib.cuMulticastUnbind(group, devices[bound], 0, size);
	while (made-- > 0)
		lib.cuMemRelease(pages[made]);
	lib.cuMemRelease(group);
	return result;
}

const char *fp_cu_error_name(int result)
{
	const char *name = NULL;

	return lib.cuGetErrorName && lib.cuGetErrorName(result, &name) == 0 ? name : NULL;
}
