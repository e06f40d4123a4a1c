// Finding the rank variables at exec, while even the shortest-lived process is still there.
// Only their numbers leave the kernel.
#pragma once

#include "record.h"

// At most the cube of this many variables are read.
#define BATCH 24
#define MAX_RANK_DIGITS 9

static __always_inline __s32 read_number(__u64 address)
{
	__u8 text[MAX_RANK_DIGITS + 2] = {};
	long length = bpf_probe_read_user_str(text, sizeof(text), (void *)address) - 1;
	__s32 number = 0;

	if (length < 1 || length > MAX_RANK_DIGITS)
		return -1;
#pragma unroll
	for (int i = 0; i < MAX_RANK_DIGITS; i++) {
		__u8 digit = text[i] - '0';

		if (i >= length)
			break;
		if (digit > 9)
			return -1;
		number = number * 10 + digit;
	}
	return number;
}

// Reads one variable, or a piece of a long one, and returns the address after it.
__noinline __u64 read_variable(__u64 address, __u64 end)
{
	struct draft *draft = draft_of(KIND_EXEC);
	__u64 name[3];
	__u8 previous = 0;

	if (!draft || address >= end)
		return 0;

	// The masks are read later, so their space is free.
	long length = bpf_probe_read_user_str(draft->masks, sizeof(draft->masks), (void *)address);

	if (length <= 0)
		return 0;
	bpf_probe_read_user(&previous, 1, (void *)address - 1);
	__builtin_memcpy(name, draft->masks, sizeof(name));
	for (int i = 0; i < RANK_VARIABLES && !previous; i++) {
		volatile const struct variable *v = &rank_variables[i];

		if (!(((name[0] ^ v->text[0]) & v->used[0]) | ((name[1] ^ v->text[1]) & v->used[1]) |
		      ((name[2] ^ v->text[2]) & v->used[2]))) {
			draft->record.ranks[i] = read_number(address + v->length);
			break;
		}
	}
	// A full buffer ends in a terminator that is not the variable's own.
	return address + length - (length == sizeof(draft->masks));
}

// The verifier walks every turn of a loop, but checks a global function once. One flat loop
// would take it seconds.
__noinline __u64 read_variables(__u64 address, __u64 end)
{
	for (int i = 0; i < BATCH && address; i++)
		address = read_variable(address, end);
	return address;
}

__noinline __u64 read_batches(__u64 address, __u64 end)
{
	for (int i = 0; i < BATCH && address; i++)
		address = read_variables(address, end);
	return address;
}

static __always_inline void read_ranks(struct mm_struct *mm)
{
	__u64 address = BPF_CORE_READ(mm, env_start), end = BPF_CORE_READ(mm, env_end);

	for (int i = 0; i < BATCH && address; i++)
		address = read_batches(address, end);
}
