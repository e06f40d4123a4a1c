// Protection domains and memory regions.
#include <inttypes.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "sim.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t pinned_bytes;

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	static _Atomic uint32_t serial;
	if (verb_fault(device_of(context), __func__))
		return NULL;
	struct pd *pd = allocate(1, sizeof *pd);
	pd->ibv = (struct ibv_pd){.context = context, .handle = ++serial};
	context_of(context)->children++;
	log_count(device_of(context), "pds", 1);
	return &pd->ibv;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	struct context *context = context_of(pd->context);
	if (verb_fault(context->device, __func__))
		return errno;
	if (((struct pd *)pd)->children)
		return refuse(context->device, __func__, EBUSY, "the PD still has QPs or MRs");
	context->children--;
	log_count(context->device, "pds", -1);
	free(pd);
	return 0;
}

struct region *find_region(struct process *owner, uint32_t key)
{
	struct region *region = &owner->regions[key % MAX_OBJECTS];
	return key && region->key == key ? region : NULL;
}

bool region_covers(const struct region *region, uint64_t iova, uint64_t length)
{
	return iova >= region->iova && length <= region->length && iova - region->iova <= region->length - length;
}

// As in the kernel, CAP_IPC_LOCK lifts RLIMIT_MEMLOCK.
static uint64_t memlock_limit(void)
{
	if (config.memlock)
		return config.memlock;
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[2] = {0};
	struct rlimit limit;
	if (syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & (1u << CAP_IPC_LOCK)))
		return UINT64_MAX;
	return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : 0;
}

static uint64_t page_span(uint64_t address, uint64_t length)
{
	uint64_t page = getpagesize();
	return roundup(address % page + length, page);
}

// inspect faults the pages in, as pinning does, and reads them all.
static int inspect(struct source memory, uint64_t length, bool *zeroed)
{
	enum { CHUNK = 1 << 16 };
	uint64_t address = memory.address;
	if (!memory.on_gpu)
		madvise((void *)(address - address % getpagesize()), page_span(address, length), MADV_POPULATE_WRITE);
	char *chunk = allocate(1, CHUNK);
	int error = 0;
	*zeroed = true;
	for (uint64_t done = 0; done < length && !error; done += CHUNK) {
		size_t size = MIN(length - done, CHUNK);
		error = copy_from(chunk, source_at(memory, done), size);
		*zeroed = *zeroed && chunk[0] == 0 && memcmp(chunk, chunk + 1, size - 1) == 0;
	}
	free(chunk);
	return error;
}

// publish gives the region a key and charges it against the memlock limit.
static int publish(const struct device *device, const struct region *wanted, uint32_t *key)
{
	static uint32_t serial;
	uint64_t span = wanted->pinned, limit = memlock_limit();
	if (pinned_bytes + span > limit)
		return refuse(device, "ibv_reg_mr", ENOMEM, "%" PRIu64 " bytes pinned would exceed the memlock limit of %" PRIu64,
			      pinned_bytes + span, limit);
	for (uint32_t index = 0; index < MAX_OBJECTS; index++) {
		struct region *region = &self->regions[index];
		if (region->key || region->copies)
			continue;
		self->regions_used = MAX(self->regions_used, index + 1);
		pinned_bytes += span;
		*region = *wanted;
		// Two processes get different keys, so that a program that sends its own key back is caught.
		region->key = *key = 1u << 31 | (uint32_t)(self->serial * 4099 + ++serial) << INDEX_BITS | index;
		return 0;
	}
	return refuse(device, "ibv_reg_mr", ENOMEM, "more than %d MRs", MAX_OBJECTS);
}

static void withdraw(struct region *region)
{
	pthread_mutex_lock(&table_lock);
	pinned_bytes -= region->pinned;
	region->key = 0;
	pthread_mutex_unlock(&table_lock);
	// No byte may land after this returns. The wait is bounded because the sender may have been killed mid-copy.
	for (int waits = 0; region->copies && waits < 2000; waits++)
		usleep(500);
}

// check_request returns what any way of registering would refuse the request with.
static int check_request(struct device *device, const char *verb, const struct region *wanted)
{
	unsigned access = wanted->access;
	if ((access & IBV_ACCESS_RELAXED_ORDERING) && find_fault(device, "no-relaxed-ordering", 0, 0))
		return EINVAL;
	if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(device, verb, EINVAL, "remote write access needs local write access");
	if (wanted->length == 0)
		return refuse(device, verb, EINVAL, "the region is empty");
	if ((wanted->iova - wanted->address) % getpagesize())
		return refuse(device, verb, EINVAL, "iova and address differ in their page offset");
	return 0;
}

static struct ibv_mr *add_region(struct ibv_pd *pd, const char *verb, const struct region *wanted, const char *memory)
{
	struct device *device = device_of(pd->context);
	int error = check_request(device, verb, wanted);
	if (error)
		return fail_with(error);
	if (wanted->on_gpu)
		mailbox_open();
	uint32_t key = 0;
	pthread_mutex_lock(&table_lock);
	error = publish(device, wanted, &key);
	pthread_mutex_unlock(&table_lock);
	if (error)
		return fail_with(error);
	bool zeroed;
	if (inspect((struct source){wanted->address, wanted->on_gpu}, wanted->length, &zeroed)) {
		withdraw(find_region(self, key));
		return fail_with(refuse(device, verb, EFAULT, "the region is not host memory, nor a GPU's"));
	}

	struct ibv_mr *mr = allocate(1, sizeof *mr);
	*mr = (struct ibv_mr){
		.context = pd->context, .pd = pd, .addr = (void *)wanted->address, .length = wanted->length, .lkey = key, .rkey = key};
	((struct pd *)pd)->children++;
	log_count(device, "mrs", 1);
	log_event("mr", device, "\"length\":%" PRIu64 ",\"access\":%u,\"zeroed\":%s,\"memory\":\"%s\"", wanted->length, wanted->access,
		  zeroed ? "true" : "false", memory);
	return mr;
}

static struct ibv_mr *register_memory(struct ibv_pd *pd, void *pointer, size_t length, uint64_t iova, unsigned access)
{
	static const char verb[] = "ibv_reg_mr";
	struct device *device = device_of(pd->context);
	if (verb_fault(device, verb))
		return NULL;
	uint64_t address = (uintptr_t)pointer;
	struct region wanted = {.pd = pd->handle, .access = access, .iova = iova, .address = address, .length = length,
				.pinned = page_span(address, length), .on_gpu = on_gpu(address, length)};
	if (wanted.on_gpu && find_fault(device, "no-peermem", 0, 0))
		return fail_with(EFAULT);
	return add_region(pd, verb, &wanted, wanted.on_gpu ? "peermem" : "");
}

// Like the real one, this entry point drops the optional access flags.
EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return register_memory(pd, address, length, (uintptr_t)address, access & ~IBV_ACCESS_OPTIONAL_RANGE);
}

#ifndef OLD_LIBRARY
EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access)
{
	if (verb_fault(device_of(pd->context), __func__))
		return NULL;
	return register_memory(pd, address, length, iova, access);
}

// A dma-buf is the exporter's memory, and so is not charged against the memlock limit.
EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	struct device *device = device_of(pd->context);
	if (verb_fault(device, __func__))
		return NULL;
	if (find_fault(device, "no-dma-buf", 0, 0))
		return fail_with(EPROTONOSUPPORT);
	if ((iova - offset) % getpagesize())
		return fail_with(refuse(device, __func__, EINVAL, "iova and dma-buf offset differ in their page offset"));
	struct dma_buf buffer;
	int error = find_dma_buf(fd, &buffer);
#ifdef FOR_NCCL
	// Its exports cannot be watched, since it asks the driver for the function. Its iova is the address.
	if (error == EINVAL && on_gpu(iova, length)) {
		buffer = (struct dma_buf){iova - offset, offset + length, true};
		error = 0;
	}
#endif
	if (error == EBADF) // NCCL and UCX probe for support in this way.
		return fail_with(error);
	if (error)
		return fail_with(refuse(device, __func__, error, "the descriptor is no dma-buf that this process exported"));
	if (offset > buffer.length || length > buffer.length - offset)
		return fail_with(refuse(device, __func__, EINVAL, "the region leaves the dma-buf"));
	struct region wanted = {
		.pd = pd->handle, .access = access, .iova = iova, .address = buffer.address + offset, .length = length, .on_gpu = true};
	return add_region(pd, __func__, &wanted, buffer.from_kernel ? "dma-buf" : "stand-in dma-buf");
}
#endif

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct device *device = device_of(mr->context);
	if (verb_fault(device, __func__))
		return errno;
	withdraw(find_region(self, mr->lkey));
	((struct pd *)mr->pd)->children--;
	log_count(device, "mrs", -1);
	free(mr);
	return 0;
}
