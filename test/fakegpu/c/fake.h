// A stand-in for libcuda and libnvidia-ml. Both are one library, so that NVML sees what CUDA does.
#ifndef FAKE_H
#define FAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

enum { MAX_GPUS = 16, MAX_NVLINKS = 18, MAX_FAULTS = 32, NO_GPU = -1 };
// What an NVLink leads to, unless it is a GPU's index.
enum { LINK_DOWN = -1, LINK_SWITCH = -2 };

struct gpu {
	char address[32], model[64];
	int capability, gen, max_gen, width, mig, compute_mode, pid, fabric_state, fabric_status;
	int integrated, dmabuf, peers, replays_per_copy;
	unsigned long long memory_used, bar1, bar1_used;
	double upload_gbps, download_gbps, peer_gbps;
	int nvlink_count, nvlinks[MAX_NVLINKS];
	// As Health in gpu.go describes them.
	int uncorrected, remap_pending, remap_failed, reasons, reasons_under_load, recovery, link_replays, replays_per_look, multicast;
	double speed;
	_Atomic unsigned copies, launches, looks; // so far in this process
};

extern struct gpu gpus[MAX_GPUS];
extern int gpu_count;

// NVML_ENTER starts an NVML call that a fault can be planted in.
#define NVML_ENTER(index)                              \
	int failure = planted(__func__, index, NO_GPU); \
	if (failure)                                   \
	return failure

// configure reads FAKEGPU_CONFIG, once.
void configure(void);
// gpu_at returns the index of the GPU at a PCI address, or NO_GPU.
int gpu_at(const char *address);
// planted hangs, crashes or returns an error code if the test asked for that in this call, and otherwise returns 0.
int planted(const char *call, int gpu, int peer);
// flipped returns the offset of a byte that this call is to get wrong, or -1.
long flipped(const char *call, int gpu, int peer);
// record appends a line to the test's log.
void record(const char *event, int gpu);

#endif
