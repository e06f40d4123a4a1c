// GPU memory, reached through whichever libcuda the program has loaded: the real one, or a stand-in.
// Only a region's owner can copy into or out of it, so each owner runs a thread that does this for its peers.
#include <dlfcn.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>

#include "sim.h"

enum { MAX_EXPORTS = 256, CUDA_NOT_SUPPORTED = 801, POINTER_CONTEXT = 1, POINTER_MEMORY_TYPE = 2, DEVICE_MEMORY = 2 };

// The library is asked by its handle, since this one hides a symbol of it.
static int (*cuda_function(const char *name))()
{
	static void *_Atomic library;
	if (!library)
		library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	return library ? dlsym(library, name) : NULL;
}

#define CUDA(name, ...) (cuda_function(#name) ? cuda_function(#name)(__VA_ARGS__) : CUDA_NOT_SUPPORTED)

static bool is_device_pointer(uint64_t address)
{
	unsigned type = 0;
	return CUDA(cuPointerGetAttribute, &type, POINTER_MEMORY_TYPE, address) == 0 && type == DEVICE_MEMORY;
}

bool on_gpu(uint64_t address, uint64_t length)
{
	return is_device_pointer(address) && is_device_pointer(address + length - 1);
}

#ifdef FOR_NCCL
// The default stream waits for the collective, which waits for this copy.
static int copy(uint64_t address, void *host, size_t length, bool to_gpu)
{
	enum { NON_BLOCKING = 1 };
	static void *stream;
	int failure = stream ? 0 : CUDA(cuStreamCreate, &stream, NON_BLOCKING);
	if (to_gpu)
		failure = failure ?: CUDA(cuMemcpyHtoDAsync_v2, address, host, length, stream);
	else
		failure = failure ?: CUDA(cuMemcpyDtoHAsync_v2, host, address, length, stream);
	return failure ?: CUDA(cuStreamSynchronize, stream);
}
#else
static int copy(uint64_t address, void *host, size_t length, bool to_gpu)
{
	if (to_gpu)
		return CUDA(cuMemcpyHtoD_v2, address, host, length) ?: CUDA(cuStreamSynchronize, NULL);
	return CUDA(cuMemcpyDtoH_v2, host, address, length);
}
#endif

// gpu_copy borrows the memory's context, and leaves the calling thread with its own.
int gpu_copy(uint64_t address, void *host, size_t length, bool to_gpu)
{
	void *own = NULL, *context = NULL;
	if (CUDA(cuCtxGetCurrent, &own) || CUDA(cuPointerGetAttribute, &context, POINTER_CONTEXT, address))
		return EFAULT;
	int failure = CUDA(cuCtxSetCurrent, context) ?: copy(address, host, length, to_gpu);
	return CUDA(cuCtxSetCurrent, own) || failure ? EFAULT : 0;
}

static struct export {
	dev_t device;
	ino_t inode;
	struct dma_buf buffer;
} exports[MAX_EXPORTS];
static pthread_mutex_t exports_lock = PTHREAD_MUTEX_INITIALIZER;

// A kernel knows what a dma-buf stands for. This device learns it by watching the export.
EXPORT int cuMemGetHandleForAddressRange(int *fd, uint64_t address, size_t length, int type, unsigned long long flags)
{
	static unsigned count;
	struct stat file;
	struct statfs system;
	int failure = CUDA(cuMemGetHandleForAddressRange, fd, address, length, type, flags);
	if (failure || fstat(*fd, &file) || fstatfs(*fd, &system))
		return failure;
	pthread_mutex_lock(&exports_lock);
	exports[count++ % MAX_EXPORTS] = (struct export){file.st_dev, file.st_ino, {address, length, system.f_type == DMA_BUF_MAGIC}};
	pthread_mutex_unlock(&exports_lock);
	return 0;
}

int find_dma_buf(int fd, struct dma_buf *found)
{
	struct stat file;
	if (fstat(fd, &file))
		return errno;
	int error = EINVAL;
	pthread_mutex_lock(&exports_lock);
	for (const struct export *export = exports; export < exports + MAX_EXPORTS; export++) {
		if (export->buffer.length && export->device == file.st_dev && export->inode == file.st_ino) {
			*found = export->buffer;
			error = 0;
		}
	}
	pthread_mutex_unlock(&exports_lock);
	return error;
}

static void wait_while(_Atomic uint32_t *word, uint32_t value)
{
	struct timespec limit = {.tv_nsec = 100 * 1000 * 1000};
	syscall(SYS_futex, word, FUTEX_WAIT, value, &limit, NULL, 0);
}

static void set_and_wake(_Atomic uint32_t *word, uint32_t value)
{
	*word = value;
	syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static void *serve(void *unused)
{
	for (struct mailbox *box = &self->mailbox;; wait_while(&box->asked, box->served)) {
		uint32_t asked = box->asked;
		if (asked == box->served)
			continue;
		box->error = gpu_copy(box->address, (void *)box->staging, box->length, box->to_gpu);
		set_and_wake(&box->served, asked);
	}
	return unused;
}

static void start_serving(void)
{
	struct mailbox *box = &self->mailbox;
	pthread_mutexattr_t attributes;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&box->lock, &attributes);
	box->staging = (uintptr_t)allocate(1, STAGING_SIZE);
	box->served = box->asked;
	spawn(serve, NULL);
}

void mailbox_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start_serving);
}

static int await_owner(struct process *owner)
{
	struct mailbox *box = &owner->mailbox;
	for (uint32_t served; (served = box->served) != box->asked; wait_while(&box->served, served))
		if (!process_alive(owner))
			return ESRCH;
	return 0;
}

static int ask_owner(struct process *owner, uint64_t address, void *host, size_t length, bool to_gpu)
{
	struct mailbox *box = &owner->mailbox;
	if (pthread_mutex_lock(&box->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&box->lock);
	int error = await_owner(owner); // A sender that was killed may have left a request behind.
	if (!error && to_gpu)
		error = copy_to_process(owner, box->staging, (uintptr_t)host, length);
	if (!error) {
		box->address = address;
		box->length = length;
		box->to_gpu = to_gpu;
		set_and_wake(&box->asked, box->asked + 1);
		error = await_owner(owner) ?: box->error;
	}
	if (!error && !to_gpu)
		error = copy_from_process(owner, box->staging, host, length);
	pthread_mutex_unlock(&box->lock);
	return error;
}

// mailbox_send returns once the bytes are on the owner's GPU.
int mailbox_send(struct process *owner, uint64_t address, uint64_t from, size_t length)
{
	return ask_owner(owner, address, (void *)from, length, true);
}

int mailbox_fetch(struct process *owner, uint64_t address, void *to, size_t length)
{
	return ask_owner(owner, address, to, length, false);
}
