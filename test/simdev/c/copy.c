// The only file that touches a program's host memory. GPU memory goes through gpu.c.
#include <sys/uio.h>

#include "sim.h"

static int outcome(ssize_t copied, size_t length)
{
	return copied < 0 ? errno : (size_t)copied == length ? 0 : EFAULT;
}

int copy_from_process(const struct process *owner, uint64_t address, void *to, size_t length)
{
	struct iovec local = {to, length}, remote = {(void *)address, length};
	return outcome(process_vm_readv(owner->pid, &local, 1, &remote, 1, 0), length);
}

// copy_from_host returns EFAULT for memory that the CPU cannot read, such as a GPU's.
int copy_from_host(void *to, uint64_t from, size_t length)
{
	return copy_from_process(self, from, to, length);
}

int copy_from(void *to, struct source from, size_t length)
{
	return from.on_gpu ? gpu_copy(from.address, to, length, false) : copy_from_host(to, from.address, length);
}

// copy_to_process needs no help from the owner. The last word lands last, since programs poll it.
int copy_to_process(const struct process *owner, uint64_t address, uint64_t from, size_t length)
{
	char *to = (char *)address;
	size_t tail = MIN(length, sizeof(uint64_t)), body = length - tail;
	struct iovec local = {(void *)from, length}, remote[] = {{to, body}, {to + body, tail}};
	return outcome(process_vm_writev(owner->pid, &local, 1, remote, 2, 0), length);
}

int copy_to_region(struct process *owner, const struct region *region, uint64_t iova, struct source from, size_t length)
{
	uint64_t to = region->address + (iova - region->iova);
	if (!from.on_gpu && !region->on_gpu)
		return copy_to_process(owner, to, from.address, length);
	char *chunk = allocate(1, MIN(length, STAGING_SIZE));
	int error = 0;
	for (size_t done = 0, size; done < length && !error; done += size) {
		size = MIN(length - done, STAGING_SIZE);
		error = copy_from(chunk, source_at(from, done), size);
		if (!error && region->on_gpu)
			error = mailbox_send(owner, to + done, (uintptr_t)chunk, size);
		else if (!error)
			error = copy_to_process(owner, to + done, (uintptr_t)chunk, size);
	}
	free(chunk);
	return error;
}

int copy_to(struct source to, void *from, size_t length)
{
	return to.on_gpu ? gpu_copy(to.address, from, length, true) : copy_to_process(self, to.address, (uintptr_t)from, length);
}

// copy_from_region takes at most STAGING_SIZE bytes.
int copy_from_region(struct process *owner, const struct region *region, uint64_t iova, void *to, size_t length)
{
	return (region->on_gpu ? mailbox_fetch(owner, region->address + (iova - region->iova), to, length)
			       : copy_from_process(owner, region->address + (iova - region->iova), to, length));
}
