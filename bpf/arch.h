// What differs between amd64 and arm64: registers, and how a call instruction looks.
#pragma once

#include "kernel.h"

#if defined(__TARGET_ARCH_x86)

#define NR_SCHED_SETAFFINITY 203
#define SETAFFINITY_FUNCTION "__x64_sys_sched_setaffinity"
#define SYSCALL_NR(r) ((r)->orig_ax)
#define SYSCALL_ARG0(r) ((r)->di)
#define SYSCALL_ARG1(r) ((r)->si)
#define SYSCALL_ARG2(r) ((r)->dx)
// 32-bit programs number their system calls differently.
#define IS_32_BIT(r) (((r)->cs & 0xffff) == 0x23)

// libc's wrappers push nothing, so the top of the stack is their caller's address.
static __always_inline __u64 return_address(struct pt_regs *regs)
{
	__u64 address = 0;

	bpf_probe_read_user(&address, sizeof(address), (void *)regs->sp);
	return address;
}

static __always_inline bool follows_call(__u64 address)
{
	__u8 code[8];

	if (bpf_probe_read_user(code, sizeof(code), (void *)address - sizeof(code)))
		return false;
	// A direct call is e8 and four bytes. An indirect one is ff /2, of 2, 3, 4, 6 or 7 bytes.
#define INDIRECT(length) (code[8 - (length)] == 0xff && (code[9 - (length)] & 0x38) == 0x10)
	return code[3] == 0xe8 || INDIRECT(2) || INDIRECT(3) || INDIRECT(4) || INDIRECT(6) || INDIRECT(7);
}

#define CODE_ADDRESS(word) (word)

#elif defined(__TARGET_ARCH_arm64)

#define NR_SCHED_SETAFFINITY 122
#define SETAFFINITY_FUNCTION "__arm64_sys_sched_setaffinity"
#define SYSCALL_NR(r) ((r)->syscallno)
#define SYSCALL_ARG0(r) ((r)->regs[0])
#define SYSCALL_ARG1(r) ((r)->regs[1])
#define SYSCALL_ARG2(r) ((r)->regs[2])
#define IS_32_BIT(r) ((r)->pstate & 0x10)

// Pointer authentication keeps its signature in the top bits.
#define CODE_ADDRESS(word) ((word) & ((1ULL << 48) - 1))

static __always_inline __u64 return_address(struct pt_regs *regs)
{
	return CODE_ADDRESS(regs->regs[30]);
}

static __always_inline bool follows_call(__u64 address)
{
	__u32 code;

	if (bpf_probe_read_user(&code, sizeof(code), (void *)address - sizeof(code)))
		return false;
	return (code & 0xfc000000) == 0x94000000 || // bl
	       (code & 0xfefff000) == 0xd63f0000;   // blr, and its authenticated forms
}

#endif
