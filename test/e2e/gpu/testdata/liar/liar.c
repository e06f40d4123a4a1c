// Preloaded before the real CUDA driver, this inverts one bit of what the first launch of $LIAR_KERNEL wrote.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

static void *victim;
static int lied, sweeps;

int cuModuleGetFunction(void **function, void *module, const char *entry)
{
	int result = REAL("cuModuleGetFunction", void **, void *, const char *)(function, module, entry);

	if (strcmp(entry, getenv("LIAR_KERNEL")) == 0)
		victim = *function, sweeps = strcmp(entry, "fill") == 0;
	return result;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty, unsigned tz, unsigned shared,
		   void *stream, uint64_t **arguments, void **extra)
{
	int result = REAL("cuLaunchKernel", void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, uint64_t **,
			  void **)(function, x, y, z, tx, ty, tz, shared, stream, arguments, extra);

	if (result == 0 && function == victim && !lied++) {
		uint64_t word = (sweeps ? *arguments[0] : *arguments[1]) + 4 * 1001;
		uint32_t value;

		REAL("cuMemcpyDtoH_v2", void *, uint64_t, size_t)(&value, word, sizeof value);
		value ^= 1 << 7;
		REAL("cuMemcpyHtoD_v2", uint64_t, void *, size_t)(word, &value, sizeof value);
	}
	return result;
}
