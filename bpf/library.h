// Naming the file that holds the calling code. It needs bpf_loop and bpf_find_vma (Linux 5.17).
//
// Libraries are built without frame pointers, so the stack is searched for words that follow a
// call instruction. The first one outside libc is the caller.
#pragma once

#include "arch.h"
#include "task.h"

#define MAX_STACK_WORDS 128
#define MAX_BUSY_TRIES 64
#define ORIGIN_LASTS_NS 100000
#define NEAR_THE_STACK (1 << 20)

struct search {
	__u64 stack, address;
	__u32 words_read, busy_tries;
	bool has_caller, is_code;
	union {
		char text[FILE_NAME_BYTES];
		__u64 head;
	} file;
};

// The search is kept off the stack. Before Linux 6.6 the verifier walks a callback once, and
// cuts out the branches that the stack's first values do not take.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct search));
} searches SEC(".maps");

static __always_inline struct search *own_search(void)
{
	__u32 slot = 0;

	return bpf_map_lookup_elem(&searches, &slot);
}

static __always_inline bool starts_with(__u64 head, const char *prefix, int length)
{
	__u64 wanted = 0;

	__builtin_memcpy(&wanted, prefix, length);
	return head << (64 - 8 * length) == wanted << (64 - 8 * length);
}

static __always_inline bool is_libc(__u64 head)
{
	return starts_with(head, "libc.so", 7) || starts_with(head, "libc-", 5) ||
	       starts_with(head, "libpthre", 8) || starts_with(head, "ld-linux", 8) ||
	       starts_with(head, "ld-musl", 7);
}

// These bind on behalf of other code, which is the one to blame.
static __always_inline bool is_go_between(__u64 head)
{
	return starts_with(head, "libhwloc", 8) || starts_with(head, "libnuma.", 8);
}

static long name_mapping(struct task_struct *task UNUSED, struct vm_area_struct *vma, void *context UNUSED)
{
	struct search *search = own_search();
	struct file *file = BPF_CORE_READ(vma, vm_file);

	if (!search)
		return 0;
	search->is_code = file && (BPF_CORE_READ(vma, vm_flags) & VM_EXEC);
	if (search->is_code)
		file_name(search->file.text, file);
	return 0;
}

static __always_inline bool may_be_code(struct search *search)
{
	__u64 address = search->address;

	return address >= 0x10000 && address < 1ULL << 48 &&
	       address - search->stack + NEAR_THE_STACK > 2 * NEAR_THE_STACK && follows_call(address);
}

enum { SEARCH_ON, SEARCH_DONE };

static long search_step(__u32 turn UNUSED, void *context UNUSED)
{
	struct search *search = own_search();
	struct draft *draft = draft_of(KIND_CALL);

	if (!search || !draft)
		return SEARCH_DONE;
	search->is_code = false;
	if (may_be_code(search) &&
	    bpf_find_vma(bpf_get_current_task_btf(), search->address, name_mapping, NULL, 0) == -EBUSY) {
		// Another thread is changing the mappings. Going deeper would blame the wrong file.
		if (++search->busy_tries < MAX_BUSY_TRIES)
			return SEARCH_ON;
		draft->record.address = search->has_caller ? 0 : search->address;
		return SEARCH_DONE;
	}

	if (search->is_code && !is_libc(search->file.head)) {
		bool go_between = is_go_between(search->file.head);

		if (!search->has_caller)
			__builtin_memcpy(draft->record.text, &search->file, FILE_NAME_BYTES);
		else if (!go_between)
			__builtin_memcpy(draft->record.text + FILE_NAME_BYTES, &search->file, FILE_NAME_BYTES);
		if (!go_between)
			return SEARCH_DONE;
		search->has_caller = true;
	}

	__u64 word;

	if (search->words_read >= MAX_STACK_WORDS ||
	    bpf_probe_read_user(&word, sizeof(word), (__u64 *)search->stack + search->words_read++))
		return SEARCH_DONE;
	search->address = CODE_ADDRESS(word);
	return SEARCH_ON;
}

static __always_inline void name_caller(struct record *record, struct call *call, struct pt_regs *regs)
{
	struct search *search = own_search();
	struct origin *last = &call->origin;
	__u64 address = return_address(regs), stack = regs->sp;

	if (!search)
		return;
	// A sweep calls from one place for every CPU, and no library is replaced that quickly.
	if (address == last->address && stack == last->stack && call->began - last->time < ORIGIN_LASTS_NS) {
		__builtin_memcpy(record->text, last->files, sizeof(last->files));
		return;
	}
	*search = (struct search){ .stack = stack, .address = address };
	bpf_loop(MAX_STACK_WORDS + MAX_BUSY_TRIES, search_step, NULL, 0);
	last->address = record->address ? 0 : address;
	last->stack = stack;
	last->time = call->began;
	__builtin_memcpy(last->files, record->text, sizeof(last->files));
}
