// What the programs share with the loader: its settings, the maps, and the record of an event.
#pragma once

#include "kernel.h"

#define MAX_MASK_BYTES 1024 // 8,192 CPUs
#define CPU_SET_BYTES 128
#define RANK_VARIABLES 8
#define FILE_NAME_BYTES 48
#define ANY_USER 0xffffffff

enum kind { KIND_FORK, KIND_EXEC, KIND_CALL, KIND_MOVE, KIND_EXIT, KINDS };

struct task_id {
	__u32 pid, tid;
	__u8 name[16];
};

// The thread's mask follows a record. For a call, so do its mask before, and the mask asked for.
struct record {
	__u64 time, began;
	__u64 ran, waited;
	__u64 address;
	struct task_id task, by;
	enum kind kind;
	__u32 parent;
	__s32 status; // a call's return value, or a thread's exit code
	__s32 other_tid; // the ID that a call found no thread for, or a thread's ID before exec
	__s32 ranks[RANK_VARIABLES];
	__u8 text[2 * FILE_NAME_BYTES]; // two libraries, a program, or a cgroup
};

struct draft {
	struct record record;
	__u8 masks[3 * MAX_MASK_BYTES];
};

// A variable's name with its "=", as the words that it must match and the bits of them that count.
struct variable {
	__u64 text[3], used[3];
	__u64 length;
};

// Where a call came from, and the files that this was found to mean.
struct origin {
	__u64 address, stack, time;
	__u8 files[2 * FILE_NAME_BYTES];
};

// A thread's latest call. The loader cuts the map's values down to mask_bytes.
struct call {
	__u64 began; // 0 once the call has returned
	__u64 asked, asked_bytes;
	struct task_id target;
	__u32 parent;
	__s32 id;
	struct origin origin;
	__u8 before[];
};

volatile const __u32 mask_bytes = 8;
volatile const __u32 pid_namespace; // the inode of the observer's, or 0 for the first one
volatile const __u32 only_user = ANY_USER;
volatile const bool watch_all;
volatile const __u64 watch_cgroup;
volatile const struct variable rank_variables[RANK_VARIABLES];

__u64 lost;
// A hook on a function only notes that it was reached, until the loader has seen that and armed it.
__u32 reached, armed;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} events SEC(".maps");

// One draft for each kind, since one program can be preempted by another.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, KINDS);
	__type(key, __u32);
	__type(value, struct draft);
} drafts SEC(".maps");

// Processes that were running before the trace, by pid.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u8);
} roots SEC(".maps");

// Threads that a traced one created, by address, which unlike the tid survives exec.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__type(key, __u64);
	__type(value, __u8);
} members SEC(".maps");

// By the caller's address. An entry stays until its thread ends, so that later calls take no lock.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 32768);
	__uint(key_size, sizeof(__u64));
	__uint(value_size, sizeof(struct call) + MAX_MASK_BYTES);
} calls SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct call) + MAX_MASK_BYTES);
} blank_call SEC(".maps");

static __always_inline void count_lost(void)
{
	__sync_fetch_and_add(&lost, 1);
}

static __always_inline struct draft *draft_of(__u32 kind)
{
	return bpf_map_lookup_elem(&drafts, &kind);
}

static __always_inline struct draft *new_draft(enum kind kind)
{
	struct draft *draft = draft_of(kind);

	if (!draft)
		return NULL;
	__builtin_memset(&draft->record, 0, sizeof(draft->record));
	draft->record.kind = kind;
	return draft;
}

// The reader polls: waking it would double the cost of a traced call.
static __always_inline void submit(struct draft *draft, __u64 bytes_of_masks)
{
	draft->record.time = bpf_ktime_get_ns();
	if (bpf_ringbuf_output(&events, draft, sizeof(draft->record) + bytes_of_masks, BPF_RB_NO_WAKEUP))
		count_lost();
}
