// The only file that touches a program's buffers. Another kind of memory needs a case here, and a way to register it.
#include <sys/uio.h>

#include "sim.h"

static int outcome(ssize_t copied, size_t length)
{
	return copied < 0 ? errno : (size_t)copied == length ? 0 : EFAULT;
}

// copy_from_host returns EFAULT for memory that the CPU cannot read, such as a GPU's.
int copy_from_host(void *to, uint64_t from, size_t length)
{
	struct iovec local = {to, length}, remote = {(void *)from, length};
	return outcome(process_vm_readv(self->pid, &local, 1, &remote, 1, 0), length);
}

// copy_to_region needs no help from the region's owner. The last word lands last, since programs poll it.
int copy_to_region(const struct process *owner, const struct region *region, uint64_t iova, uint64_t from, size_t length)
{
	char *to = (char *)(region->address + (iova - region->iova));
	size_t tail = MIN(length, sizeof(uint64_t)), body = length - tail;
	struct iovec local = {(void *)from, length}, remote[] = {{to, body}, {to + body, tail}};
	return outcome(process_vm_writev(owner->pid, &local, 1, remote, 2, 0), length);
}
