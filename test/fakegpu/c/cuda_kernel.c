// The stand-in CUDA driver: kernels and multicast. It cannot run PTX, so it has each of the product's kernels in C, by name.
#if !defined(NO_CUDA) && !defined(OLD_DRIVER)
#include <string.h>

#include "cuda.h"

enum { NO_IMAGE = 209, NOT_FOUND = 500, THREADS = 256, WARP = 32 };

EXPORT int cuModuleLoadData(const char **module, const char *ptx)
{
	ENTER();
	bool tensor = strstr(ptx, ".target sm_80");
	*module = tensor ? " tensor " : " scalar fill check ";
	return tensor && gpus[gpu].capability < 80 ? NO_IMAGE : 0;
}

EXPORT int cuModuleGetFunction(const char **function, const char *module, const char *entry)
{
	static const char *entries[] = {"scalar", "tensor", "fill", "check"};

	for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
		if (strcmp(entries[i], entry) == 0 && strstr(module, entry))
			return *function = entries[i], 0;
	return NOT_FOUND;
}

static uint32_t scalar(const uint32_t *data, int thread, uint32_t rounds)
{
	union { uint32_t bits; float number; } f;
	uint32_t x = data[thread];

	while (rounds--) {
		x = x * 1664525 + 1013904223;
		f.bits = x >> 9 | 0x3f800000;
		f.number = (double)f.number * f.number + f.number;
		x ^= f.bits * 0x9e3779b1 >> 23;
	}
	return x;
}

// whole reads one of a word's two 16-bit floats.
static int whole(uint32_t word, int which)
{
	int half = word >> 16 * which & 0xffff, size = half & 0x7fff ? (0x400 | (half & 0x3ff)) >> (25 - (half >> 10 & 31)) : 0;
	return half & 0x8000 ? -size : size;
}

static uint32_t tensor(const uint32_t *data, int thread, uint32_t rounds)
{
	const uint32_t(*warp)[6] = (const uint32_t(*)[6])data + thread / WARP * WARP;
	int lane = thread % WARP;
	uint32_t sum = 0;

	for (int i = 0; i < 8; i++) {
		int column = lane % 4 * 2 + i % 2, product = 0;
		for (int k = 0; k < 16; k++)
			product += whole(warp[lane / 4 * 4 + k % 8 / 2][i % 4 / 2 + k / 8 * 2], k % 2) *
				   whole(warp[column * 4 + k % 8 / 2][4 + k / 8], k % 2);
		sum += (rounds * product + i / 4) * (2 * i + 1);
	}
	return sum;
}

static void solve(int gpu, const char *entry, const uint32_t *data, uint32_t *out, unsigned blocks, uint32_t rounds)
{
	static struct { const char *entry; uint32_t answers[THREADS]; } solved[MAX_GPUS];
	bool first = solved[gpu].entry != entry;

	for (int t = 0; first && t < THREADS; t++)
		solved[gpu].answers[t] = (entry[0] == 's' ? scalar : tensor)(data, t, rounds);
	solved[gpu].entry = entry;
	for (unsigned i = 0; i < blocks * THREADS; i++)
		out[i] += solved[gpu].answers[i % THREADS];
	// One result of one launch is wrong, and the many launches after it are right.
	long bit = flipped(entry, gpu, NO_GPU);
	if (first && bit >= 0)
		out[blocks * THREADS - 1] ^= 1u << bit;
}

EXPORT int cuLaunchKernel(const char *entry, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
			  unsigned shared, void *stream, uint64_t **arguments, void **extra)
{
	ENTER();
	uint32_t count = *arguments[2];
	bool sweeps = entry[0] == 'f' || entry[0] == 'c';
	uint32_t *data = (uint32_t *)device_bytes(*arguments[0], sweeps ? 16ull * count : 24 * THREADS);
	uint32_t *out = (uint32_t *)device_bytes(*arguments[1], 4ull * blocks * THREADS);

	if (!data || !out || threads != THREADS || y * z * ty * tz != 1 || shared || stream || extra)
		return INVALID_VALUE;
	if ((failure = planted(entry, gpu, NO_GPU)))
		return failure;
	gpus[gpu].launches++;
	contexts[gpu].nanoseconds += (uint64_t)(4e6 / gpus[gpu].speed);
	if (!sweeps)
		solve(gpu, entry, data, out, blocks, count);
	if (entry[0] == 'c') {
		long bit = flipped(entry, gpu, NO_GPU);
		out[0] += blocks;
		if (bit >= 0)
			out[1]++, out[3] |= 1u << bit;
	}
	return 0;
}

static int members, joined;

EXPORT int cuMulticastGetGranularity(size_t *size, const unsigned *devices, int option)
{
	*size = 2 << 20;
	return *devices > 1 && option == 0 ? 0 : INVALID_VALUE;
}

EXPORT int cuMulticastCreate(uint64_t *group, const unsigned *devices)
{
	ENTER();
	*group = 1, members = *devices, joined = 0;
	return 0;
}

EXPORT int cuMulticastAddDevice(uint64_t group, int ordinal) { return group == 1 && gpus[gpu_of(ordinal)].multicast ? !++joined : INVALID_VALUE; }

EXPORT int cuMemCreate(uint64_t *page, size_t size, const int properties[4], unsigned long long flags)
{
	*page = 2 + properties[3];
	return size % (2 << 20) || flags ? INVALID_VALUE : 0;
}

EXPORT int cuMulticastBindMem(uint64_t group, size_t at, uint64_t page, size_t offset, size_t size, unsigned long long flags)
{
	if (group != 1 || joined != members || at || offset || !size || flags)
		return INVALID_VALUE;
	return planted(__func__, gpu_of(page - 2), NO_GPU);
}

EXPORT int cuMulticastUnbind(uint64_t group) { return group == 1 ? 0 : INVALID_VALUE; }
EXPORT int cuMemRelease(uint64_t handle) { return handle ? 0 : INVALID_VALUE; }
#endif
