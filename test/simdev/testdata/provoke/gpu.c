// Writes and reads between two regions of GPU memory, on whichever libcuda is installed.
#include <dlfcn.h>

#include "provoke.h"

#define CUDA(name, ...) MUST(((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL), #name))(__VA_ARGS__) == 0)

enum { GPU_SIZE = 4 << 20, WRITE_SIZE = (2 << 20) + 5, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static uint64_t move_to_gpu(struct end *end, int fill)
{
	uint64_t memory;
	int fd = STDOUT_FILENO;
	CUDA(cuMemAlloc_v2, &memory, (size_t)GPU_SIZE);
	CUDA(cuMemsetD8_v2, memory, fill, (size_t)GPU_SIZE);
	if (knob("peermem", 0)) {
		MUST(end->mr = ibv_reg_mr(end->pd, (void *)memory, GPU_SIZE, ACCESS));
	} else {
		int (*export)() = dlsym(RTLD_DEFAULT, "cuMemGetHandleForAddressRange");
		MUST(knob("wrong_fd", 0) || export(&fd, memory, (size_t)GPU_SIZE, 1, 0ull) == 0);
		MUST(end->mr = ibv_reg_dmabuf_mr(end->pd, knob("offset", 0), GPU_SIZE, memory, fd, ACCESS));
	}
	end->buffer = (unsigned char *)memory;
	return memory;
}

static void write_between_gpus(void)
{
	void *context;
	CUDA(cuInit, 0);
	CUDA(cuDevicePrimaryCtxRetain, &context, 0);
	CUDA(cuCtxSetCurrent, context);
	struct end near, far;
	open_pair(&near, &far);
	bool reads = knob("opcode", 0) == IBV_WR_RDMA_READ;
	uint64_t own = move_to_gpu(&near, reads ? 0 : 7);
	near.peer.buffer = move_to_gpu(&far, reads ? 7 : 0);
	near.peer.rkey = far.mr->rkey;

	struct ibv_wc wc;
	bool is_inline = knob("send_inline", 0);
	int error = post_write(&near, is_inline ? 8 : WRITE_SIZE, IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE : 0));
	if (error) {
		printf("errno %d from ibv_post_send\n", error);
		return;
	}
	printf("status %d\n", await(&near, &wc));
	static unsigned char landed[GPU_SIZE];
	CUDA(cuMemcpyDtoH_v2, landed, reads ? own : near.peer.buffer, (size_t)GPU_SIZE);
	for (int i = 0; i < GPU_SIZE; i++)
		if (landed[i] != (i < WRITE_SIZE ? 7 : 0))
			printf("byte %d is wrong\n", i);
}

const struct scenario gpu_scenarios[] = {{"gpu", write_between_gpus}, {0}};
