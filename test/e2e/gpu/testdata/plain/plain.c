// The plain cuMemcpyAsync loop that `fabricprobe gpu` is held against. It shares no code with it.
// Usage: plain PCI-ADDRESS. It prints GB/s to the device, and from it.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIZE = 256 << 20, COPIES = 20, ROUNDS = 3 };

static void *driver;

#define CALL(name, ...)                                                   \
	do {                                                              \
		int result = ((int (*)())dlsym(driver, #name))(__VA_ARGS__); \
		if (result) {                                             \
			fprintf(stderr, #name " gave %d\n", result);      \
			exit(1);                                          \
		}                                                         \
	} while (0)

static double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static double best_rate(uint64_t to, uint64_t from)
{
	double best = 0;

	for (int round = 0; round < ROUNDS; round++) {
		double start = seconds();
		for (int i = 0; i < COPIES; i++)
			CALL(cuMemcpyAsync, to, from, (size_t)SIZE, NULL);
		CALL(cuStreamSynchronize, NULL);
		double rate = (double)SIZE * COPIES / (seconds() - start) / 1e9;
		best = rate > best ? rate : best;
	}
	return best;
}

int main(int count, char **arguments)
{
	int device;
	void *context;
	uint64_t host, gpu;

	if (count != 2 || !(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
		fprintf(stderr, "usage: plain PCI-ADDRESS, on a machine with libcuda\n");
		return 2;
	}
	unsetenv("CUDA_VISIBLE_DEVICES");
	CALL(cuInit, 0);
	CALL(cuDeviceGetByPCIBusId, &device, arguments[1]);
	CALL(cuDevicePrimaryCtxRetain, &context, device);
	CALL(cuCtxSetCurrent, context);
	CALL(cuMemHostAlloc, &host, (size_t)SIZE, 0);
	CALL(cuMemAlloc_v2, &gpu, (size_t)SIZE);
	printf("%.3f ", best_rate(gpu, host));
	printf("%.3f\n", best_rate(host, gpu));
	return 0;
}
