// go-nvml leaves NVML's functions undefined, for the dynamic linker to bind at their first call. A program
// linked with -z now, or run with LD_BIND_NOW set, would then not start where the library is absent. So each
// is defined here, unseen from outside the program, as a call to whichever NVML has been loaded since.
#include <dlfcn.h>
#include <stdint.h>

enum { NVML_ERROR_FUNCTION_NOT_FOUND = 13 };

// NVML's arguments and results are all integers or pointers, so eight words carry any call on amd64 and arm64.
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h

static __attribute__((noinline)) uintptr_t forward(WORDS, const char *name)
{
	uintptr_t (*function)(WORDS) = dlsym(RTLD_DEFAULT, name);

	return function ? function(a, b, c, d, e, f, g, h) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

#define FORWARD(name) \
	__attribute__((visibility("hidden"))) uintptr_t name(WORDS) { return forward(a, b, c, d, e, f, g, h, #name); }
#include "nvml_names.h"
