// The stand-in CUDA driver: memory and copies. As on a real GPU, the CPU cannot follow a device pointer.
#ifndef NO_CUDA
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda.h"

enum { MAX_ALLOCATIONS = 1024, HOST = -2 };

static struct allocation {
	uint64_t address; // 0 if the slot is free
	size_t size;
	char *bytes;
	int gpu; // or HOST for pinned memory
} allocations[MAX_ALLOCATIONS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

// The copy that this thread has queued and not yet waited for. A run of equal copies is done once.
static __thread struct copy {
	const char *call;
	char *to, *from;
	size_t size;
	int gpu, peer;
} queued;

// find returns a copy of the allocation that holds a whole range. Its address is 0 if there is none.
static struct allocation find(uint64_t address, size_t size)
{
	struct allocation found = {0};

	pthread_mutex_lock(&table_lock);
	for (struct allocation *a = allocations; a < allocations + MAX_ALLOCATIONS && !found.address; a++)
		if (a->address && address >= a->address && size <= a->size && address - a->address <= a->size - size)
			found = *a;
	pthread_mutex_unlock(&table_lock);
	return found;
}

char *device_bytes(uint64_t address, size_t size)
{
	struct allocation a = find(address, size);
	return a.address && a.gpu != HOST ? a.bytes + (address - a.address) : NULL;
}

static void *map(size_t size, int protection)
{
	void *memory = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		abort();
	madvise(memory, size, MADV_HUGEPAGE);
	return memory;
}

static int allocate(int gpu, size_t size, uint64_t *address)
{
	if (size == 0 || size > 80ull << 30)
		return size ? OUT_OF_MEMORY : INVALID_VALUE;
	char *bytes = map(size, PROT_READ | PROT_WRITE);
	*address = (uintptr_t)(gpu == HOST ? bytes : map(size, PROT_NONE));
	bytes[0] = bytes[size - 1] = 0x5a; // New memory is not zeroed.

	pthread_mutex_lock(&table_lock);
	struct allocation *slot = allocations;
	while (slot->address)
		if (++slot == allocations + MAX_ALLOCATIONS)
			abort();
	*slot = (struct allocation){*address, size, bytes, gpu};
	pthread_mutex_unlock(&table_lock);
	return 0;
}

static int release(uint64_t address)
{
	int result = INVALID_VALUE;

	pthread_mutex_lock(&table_lock);
	for (struct allocation *a = allocations; a < allocations + MAX_ALLOCATIONS; a++) {
		if (address && a->address == address) {
			if (a->gpu != HOST)
				munmap((void *)address, a->size);
			munmap(a->bytes, a->size);
			a->address = result = 0;
		}
	}
	pthread_mutex_unlock(&table_lock);
	return result;
}

EXPORT int cuMemAlloc_v2(uint64_t *address, size_t size)
{
	ENTER();
	return allocate(gpu, size, address);
}

EXPORT int cuMemHostAlloc(uint64_t *address, size_t size, unsigned flags)
{
	ENTER();
	return flags ? INVALID_VALUE : allocate(HOST, size, address);
}

EXPORT int cuMemFree_v2(uint64_t address)
{
	ENTER();
	return release(address);
}

EXPORT int cuMemFreeHost(uint64_t address)
{
	ENTER();
	return release(address);
}

EXPORT int cuPointerSetAttribute(const unsigned *value, int attribute, uint64_t address)
{
	enum { SYNC_MEMOPS = 6 };
	ENTER();
	return attribute == SYNC_MEMOPS && *value <= 1 && device_bytes(address, 1) ? 0 : INVALID_VALUE;
}

EXPORT int cuPointerGetAttribute(void *value, int attribute, uint64_t address)
{
	enum { CONTEXT = 1, MEMORY_TYPE = 2, TYPE_HOST = 1, TYPE_DEVICE = 2 };
	struct allocation a = find(address, 1);

	if (a.address && attribute == MEMORY_TYPE)
		*(unsigned *)value = a.gpu == HOST ? TYPE_HOST : TYPE_DEVICE;
	else if (a.address && attribute == CONTEXT && a.gpu != HOST)
		*(struct context **)value = &contexts[a.gpu];
	else
		return INVALID_VALUE;
	return 0;
}

EXPORT int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t size)
{
	ENTER();
	char *bytes = device_bytes(address, size);
	// The memory test's gigabytes are never touched.
	if (bytes && value == 0 && size > 128 << 20)
		return madvise(bytes, size, MADV_DONTNEED) ? INVALID_VALUE : 0;
	return bytes ? memset(bytes, value, size), 0 : INVALID_VALUE;
}

static int perform(struct copy copy)
{
	int failure = planted(copy.call, copy.gpu, copy.peer);

	if (failure || !copy.to || !copy.from)
		return failure ?: INVALID_VALUE;
	memcpy(copy.to, copy.from, copy.size);
	long offset = flipped(copy.call, copy.gpu, copy.peer);
	if (offset >= 0 && (size_t)offset < copy.size)
		copy.to[offset] = ~copy.to[offset];
	return 0;
}

EXPORT int cuMemcpyDtoH_v2(char *to, uint64_t from, size_t size)
{
	ENTER();
	return perform((struct copy){__func__, to, device_bytes(from, size), size, gpu, NO_GPU});
}

EXPORT int cuMemcpyHtoD_v2(uint64_t to, char *from, size_t size)
{
	ENTER();
	return perform((struct copy){__func__, device_bytes(to, size), from, size, gpu, NO_GPU});
}

// A queued copy hangs or fails only when it is waited for.
EXPORT int cuStreamSynchronize(void *stream)
{
	struct copy copy = queued;

	queued.call = NULL;
	ENTER();
	return stream ? INVALID_VALUE : copy.call ? perform(copy) : 0;
}

static int enqueue(struct copy copy, double gbps)
{
	bool repeat = queued.call && queued.to == copy.to && queued.from == copy.from && queued.size == copy.size;
	int result = repeat ? 0 : cuStreamSynchronize(NULL);

	queued = copy;
	gpus[copy.gpu].copies++;
	contexts[copy.gpu].nanoseconds += (uint64_t)(copy.size * 8 / gbps);
	return result;
}

EXPORT int cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, void *stream)
{
	struct allocation target = find(to, size), source = find(from, size);
	int gpu = current_gpu();

	if (gpu == NO_GPU)
		return INVALID_CONTEXT;
	bool upload = source.gpu == HOST && target.gpu == gpu, download = source.gpu == gpu && target.gpu == HOST;
	if (stream || !target.address || !source.address || (!upload && !download))
		return INVALID_VALUE;
	struct copy copy = {upload ? "upload" : "download", target.bytes + (to - target.address), source.bytes + (from - source.address), size, gpu, NO_GPU};
	return enqueue(copy, upload ? gpus[gpu].upload_gbps : gpus[gpu].download_gbps);
}

EXPORT int cuMemcpyPeerAsync(uint64_t to, struct context *peer, uint64_t from, struct context *own, size_t size, void *stream)
{
	int gpu = current_gpu(), other = peer - contexts;

	if (gpu == NO_GPU || own != &contexts[gpu])
		return INVALID_CONTEXT;
	if (stream || find(to, size).gpu != other || find(from, size).gpu != gpu)
		return INVALID_VALUE;
	// Without peer access the bytes go through the host, and miss whatever is wrong with the direct route.
	bool direct = own->reaches[other];
	struct copy copy = {direct ? __func__ : "staged", device_bytes(to, size), device_bytes(from, size), size, gpu, other};
	return enqueue(copy, direct ? gpus[gpu].peer_gbps : gpus[gpu].download_gbps / 2);
}

#ifndef OLD_DRIVER
// The descriptor is a file of the right size. The simulated NIC copies through the device pointer.
EXPORT int cuMemGetHandleForAddressRange(int *fd, uint64_t address, size_t size, int type, unsigned long long flags)
{
	enum { DMA_BUF = 1 };
	ENTER();
	if (!gpus[gpu].dmabuf)
		return NOT_SUPPORTED;
	if (type != DMA_BUF || flags || address % getpagesize() || size % getpagesize() || !device_bytes(address, size))
		return INVALID_VALUE;
	*fd = memfd_create("dmabuf", 0);
	return *fd >= 0 && ftruncate(*fd, size) == 0 ? 0 : OUT_OF_MEMORY;
}
#endif
#endif
