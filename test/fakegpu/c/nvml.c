// The stand-in NVML. OLD_DRIVER leaves out the calls that early drivers lack.
#include <stdio.h>

#include "fake.h"

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

#define MEMORY_TOTAL (80ull << 30)
#define MEMORY_RESERVED (512ull << 20)

struct pci {
	char legacy[16];
	unsigned domain, bus, device, device_id, subsystem_id;
	char bus_id[32];
};

// NUMBER and TEXT define a query that has one answer.
#define NUMBER(name, answer)                           \
	EXPORT int name(struct gpu *gpu, unsigned *value) \
	{                                              \
		NVML_ENTER(gpu - gpus);                \
		*value = answer;                       \
		return 0;                              \
	}
#define TEXT(name, ...)                                           \
	EXPORT int name(struct gpu *gpu, char *text, unsigned size) \
	{                                                         \
		NVML_ENTER(gpu - gpus);                           \
		snprintf(text, size, __VA_ARGS__);                \
		return 0;                                         \
	}

TEXT(nvmlDeviceGetName, "%s", gpu->model)
TEXT(nvmlDeviceGetUUID, "GPU-00000000-0000-0000-0000-%012d", (int)(gpu - gpus))
TEXT(nvmlDeviceGetVbiosVersion, "96.00.00.00.01")
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, gpu->copies ? gpu->gen : 1) // It idles until this process has copied.
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, gpu->width)
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, gpu->max_gen)
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, 16)
NUMBER(nvmlDeviceGetPcieReplayCounter, 1 + gpu->copies * gpu->replays_per_copy)
NUMBER(nvmlDeviceGetVirtualizationMode, 0)
NUMBER(nvmlDeviceGetComputeMode, gpu->compute_mode)

EXPORT int nvmlInit_v2(void)
{
	record("nvml", NO_GPU);
	return planted(__func__, NO_GPU, NO_GPU);
}

EXPORT const char *nvmlErrorString(int result)
{
	enum { LOST = 15, INSUFFICIENT_RESOURCES = 23 };
	return result == LOST ? "GPU is lost" : result == INSUFFICIENT_RESOURCES ? "Insufficient Resources" : "Unknown Error";
}

EXPORT int nvmlSystemGetDriverVersion(char *text, unsigned size)
{
#ifdef OLD_DRIVER
	snprintf(text, size, "396.26");
#else
	snprintf(text, size, "570.86.15");
#endif
	return 0;
}

EXPORT int nvmlDeviceGetCount_v2(unsigned *count)
{
	NVML_ENTER(NO_GPU);
	*count = gpu_count;
	return 0;
}

EXPORT int nvmlDeviceGetHandleByIndex_v2(int index, struct gpu **gpu)
{
	NVML_ENTER(index);
	*gpu = &gpus[index];
	return index < gpu_count ? 0 : INVALID_ARGUMENT;
}

EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct gpu **gpu)
{
	int index = gpu_at(address);
	return index == NO_GPU ? NOT_FOUND : nvmlDeviceGetHandleByIndex_v2(index, gpu);
}

EXPORT int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci *pci)
{
	unsigned function = 0;

	NVML_ENTER(gpu - gpus);
	sscanf(gpu->address, "%x:%x:%x.%x", &pci->domain, &pci->bus, &pci->device, &function);
	snprintf(pci->bus_id, sizeof pci->bus_id, "%08X:%02X:%02X.%X", pci->domain, pci->bus & 0xff, pci->device & 0xff, function & 7);
	return 0;
}

EXPORT int nvmlDeviceGetCudaComputeCapability(struct gpu *gpu, int *major, int *minor)
{
	*major = gpu->capability / 10, *minor = gpu->capability % 10;
	return 0;
}

EXPORT int nvmlDeviceGetMemoryInfo(struct gpu *gpu, unsigned long long answer[3])
{
	answer[0] = MEMORY_TOTAL, answer[2] = gpu->memory_used;
#ifndef OLD_DRIVER
	answer[2] += MEMORY_RESERVED;
#endif
	answer[1] = answer[0] - answer[2];
	return 0;
}

EXPORT int nvmlDeviceGetBAR1MemoryInfo(struct gpu *gpu, unsigned long long answer[3])
{
	NVML_ENTER(gpu - gpus);
	answer[0] = gpu->bar1, answer[1] = gpu->bar1 - gpu->bar1_used, answer[2] = gpu->bar1_used;
	return 0;
}

// Every form of the process record starts with the PID.
static int list_processes(struct gpu *gpu, unsigned *count, unsigned *first)
{
	int failure = planted("nvmlDeviceGetComputeRunningProcesses", gpu - gpus, NO_GPU);

	if (failure || (gpu->pid && *count == 0))
		return failure ?: INSUFFICIENT_SIZE;
	if ((*count = gpu->pid != 0))
		*first = gpu->pid;
	return 0;
}

EXPORT int nvmlDeviceGetComputeRunningProcesses(struct gpu *gpu, unsigned *count, unsigned *first)
{
	return list_processes(gpu, count, first);
}

#ifndef OLD_DRIVER
EXPORT int nvmlDeviceGetComputeRunningProcesses_v3(struct gpu *gpu, unsigned *count, unsigned *first)
{
	return list_processes(gpu, count, first);
}

EXPORT int nvmlSystemGetCudaDriverVersion(int *version)
{
	*version = 12080;
	return 0;
}

EXPORT int nvmlDeviceGetMemoryInfo_v2(struct gpu *gpu, unsigned long long answer[5])
{
	answer[1] = MEMORY_TOTAL, answer[2] = MEMORY_RESERVED, answer[4] = gpu->memory_used;
	answer[3] = MEMORY_TOTAL - MEMORY_RESERVED - gpu->memory_used;
	return 0;
}

EXPORT int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *current, unsigned *pending)
{
	*current = *pending = gpu->mig;
	return 0;
}

EXPORT int nvmlDeviceGetTotalEccErrors(struct gpu *gpu, int uncorrected, int lifetime, unsigned long long *count)
{
	NVML_ENTER(gpu - gpus);
	*count = uncorrected ? gpu->uncorrected + lifetime : 7; // Old and corrected errors are normal.
	return 0;
}

EXPORT int nvmlDeviceGetRemappedRows(struct gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
	*corrected = 0, *uncorrected = 1, *pending = gpu->remap_pending, *failed = gpu->remap_failed;
	return 0;
}

EXPORT int nvmlDeviceGetCurrentClocksEventReasons(struct gpu *gpu, unsigned long long *reasons)
{
	enum { IDLE = 1, POWER_CAP = 4 };
	*reasons = gpu->reasons | (gpu->launches ? POWER_CAP | gpu->reasons_under_load : IDLE);
	return 0;
}

struct fabric {
	unsigned version;
	unsigned char cluster[16];
	unsigned status, clique;
	unsigned char state;
};

EXPORT int nvmlDeviceGetGpuFabricInfoV(struct gpu *gpu, struct fabric *fabric)
{
	NVML_ENTER(gpu - gpus);
	fabric->state = gpu->fabric_state, fabric->status = gpu->fabric_status;
	return 0;
}

EXPORT int nvmlDeviceGetNvLinkState(struct gpu *gpu, int link, unsigned *up)
{
	NVML_ENTER(gpu - gpus);
	if (link >= gpu->nvlink_count)
		return link < MAX_NVLINKS ? NOT_SUPPORTED : INVALID_ARGUMENT;
	*up = gpu->nvlinks[link] != LINK_DOWN;
	return 0;
}

EXPORT int nvmlDeviceGetNvLinkRemoteDeviceType(struct gpu *gpu, int link, unsigned *type)
{
	enum { TYPE_GPU = 0, TYPE_SWITCH = 2 };
	*type = gpu->nvlinks[link] == LINK_SWITCH ? TYPE_SWITCH : TYPE_GPU;
	return 0;
}

EXPORT int nvmlDeviceGetNvLinkRemotePciInfo_v2(struct gpu *gpu, int link, struct pci *pci)
{
	return gpu->nvlinks[link] < 0 ? NOT_SUPPORTED : nvmlDeviceGetPciInfo_v3(&gpus[gpu->nvlinks[link]], pci);
}

struct field {
	unsigned id, scope;
	long long timestamp, latency;
	unsigned type, result;
	unsigned long long value;
};

EXPORT int nvmlDeviceGetFieldValues(struct gpu *gpu, int count, struct field *fields)
{
	enum { REPLAYS = 161,  CRC = 163, NVLINK_GET_SPEED = 164, RECOVERY_ACTION = 230, NVLINK4_MBPS = 26562, UINT64 = 3 };
	NVML_ENTER(gpu - gpus);
	for (struct field *field = fields; field < fields + count; field++) {
		field->result = 0, field->type = UINT64, field->value = 0;
		if (field->id == NVLINK_GET_SPEED)
			field->value = NVLINK4_MBPS;
		else if (field->id == RECOVERY_ACTION)
			field->value = gpu->recovery;
		else if (field->id == REPLAYS && field->scope == 0)
			field->value = gpu->link_replays + gpu->looks++ * gpu->replays_per_look;
		else if (field->id < REPLAYS || field->id > CRC)
			field->result = NOT_SUPPORTED;
	}
	return 0;
}
#endif
