//go:build ignore

// The hooks. Each writes one record for an event of a traced thread, and changes nothing.

#include "arch.h"
#include "library.h"
#include "rank.h"
#include "task.h"

// The kernel lets only GPL-compatible programs read its memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// A tracepoint program that returned 0 would hide the event from perf and other tracers.
#define PASS_EVENT_ON 1

static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

static __always_inline void submit_about(struct draft *draft, struct task_struct *task)
{
	identify(&draft->record.task, task);
	draft->record.parent = parent_of(task);
	read_mask(draft->masks, task);
	submit(draft, mask_bytes);
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *args)
{
	struct task_struct *creator = current_task(), *child = (void *)args[1];
	bool traced = is_traced(creator);

	if (!watch_all) {
		__u64 address = (__u64)child;
		__u32 tid = visible_tid(child);
		__u8 yes = 1;

		// A new thread may have been given the ID of a root that has ended.
		bpf_map_delete_elem(&roots, &tid);
		if (traced && bpf_map_update_elem(&members, &address, &yes, BPF_ANY))
			count_lost();
	}
	if (!traced && !(watch_all && is_traced(child)))
		return 0;

	struct draft *draft = new_draft(KIND_FORK);

	if (!draft)
		return 0;
	identify(&draft->record.by, creator);
	submit_about(draft, child);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *args)
{
	struct task_struct *task = current_task();
	struct draft *draft = is_traced(task) ? new_draft(KIND_EXEC) : NULL;

	if (!draft)
		return 0;

	struct mm_struct *mm = BPF_CORE_READ(task, mm);

	// The kernel passes the former ID as the first pid namespace has it.
	if (!pid_namespace && (int)args[1] != BPF_CORE_READ(task, pid))
		draft->record.other_tid = args[1];
	__builtin_memset(draft->record.ranks, -1, sizeof(draft->record.ranks));
	if (is_users_own(task)) {
		file_name(draft->record.text, BPF_CORE_READ(mm, exe_file));
		read_ranks(mm);
	}
	submit_about(draft, task);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(void *args UNUSED)
{
	struct task_struct *task = current_task();
	struct draft *draft = is_traced(task) ? new_draft(KIND_EXIT) : NULL;
	__u64 address = (__u64)task;

	bpf_map_delete_elem(&calls, &address);
	if (!draft)
		return 0;
	bpf_map_delete_elem(&members, &address);
	draft->record.status = BPF_CORE_READ(task, exit_code);
	draft->record.ran = BPF_CORE_READ(task, se.sum_exec_runtime);
	if (bpf_core_field_exists(task->sched_info.run_delay))
		draft->record.waited = BPF_CORE_READ(task, sched_info.run_delay);
	submit_about(draft, task);
	return 0;
}

SEC("tp_btf/cgroup_attach_task")
int on_move(__u64 *args)
{
	struct task_struct *task = (void *)args[2];
	struct draft *draft = is_traced(task) ? new_draft(KIND_MOVE) : NULL;

	if (!draft)
		return 0;
	identify(&draft->record.by, current_task());
	bpf_probe_read_kernel_str(draft->record.text, sizeof(draft->record.text), (void *)args[1]);
	submit_about(draft, task);
	return 0;
}

static __always_inline struct call *call_of(struct task_struct *caller)
{
	struct call *call = bpf_map_lookup_elem(&calls, &caller);
	__u32 slot = 0;

	if (call)
		return call;
	call = bpf_map_lookup_elem(&blank_call, &slot);
	if (!call || bpf_map_update_elem(&calls, &caller, call, BPF_ANY))
		count_lost();
	return bpf_map_lookup_elem(&calls, &caller);
}

// A call counts if its target is traced, whoever makes it.
static __always_inline void enter_call(__s32 id, __u32 asked_bytes, __u64 asked)
{
	struct task_struct *caller = current_task();
	struct task_struct *target = find_task(caller, id) ?: caller;
	struct call *call = is_traced(target) ? call_of(caller) : NULL;

	if (!call)
		return;
	call->began = bpf_ktime_get_ns();
	call->id = id;
	call->asked = asked;
	// Of another user's memory, no more is read than the kernel takes for a mask.
	call->asked_bytes = asked_bytes > mask_bytes && !is_users_own(caller) ? mask_bytes : asked_bytes;
	call->parent = parent_of(target);
	identify(&call->target, target);
	read_mask(call->before, target);
}

// Copies the mask that was asked for, and returns how much of it matters. It may name CPUs that
// the machine lacks, so at least a cpu_set_t's worth is read.
static __always_inline __u64 read_asked(__u64 *words, struct call *call)
{
	__u64 limit = mask_bytes > CPU_SET_BYTES ? mask_bytes : CPU_SET_BYTES;
	__u64 bytes = call->asked_bytes, beyond = 0;

	if (bytes > limit)
		bytes = limit;
	barrier_var(bytes);
	if (bytes > MAX_MASK_BYTES)
		return 0;
	__builtin_memset(words, 0, CPU_SET_BYTES);
	if (bpf_probe_read_user(words, bytes, (void *)call->asked))
		return 0;
	for (__u32 i = mask_bytes / 8; i < CPU_SET_BYTES / 8; i++)
		beyond |= words[i];
	return beyond || bytes < mask_bytes ? bytes : mask_bytes;
}

static __always_inline void leave_call(struct pt_regs *regs, long result, bool can_name_files)
{
	struct task_struct *caller = current_task();
	struct call *call = bpf_map_lookup_elem(&calls, &caller);
	// If the kernel skipped one call's exit and the next one's entry, what is held is of the wrong call.
	bool entered = call && call->began && call->asked == SYSCALL_ARG2(regs);
	struct draft *draft = entered ? new_draft(KIND_CALL) : NULL;

	if (!draft)
		return;

	struct record *record = &draft->record;
	// The target is looked up again, since it may have ended meanwhile.
	struct task_struct *target = find_task(caller, call->id);

	record->began = call->began;
	record->task = call->target;
	record->parent = call->parent;
	record->status = result;
	record->other_tid = target ? 0 : call->id;
	if (call->id)
		identify(&record->by, caller);
	else
		record->by = call->target;
	read_mask(draft->masks, target); // all zeros if there is none
	bpf_probe_read_kernel(draft->masks + mask_bytes, mask_bytes, call->before);
	if (is_users_own(caller)) {
		if (can_name_files)
			name_caller(record, call, regs);
		else
			record->address = return_address(regs);
	}
	submit(draft, 2 * mask_bytes + read_asked((__u64 *)(draft->masks + 2 * mask_bytes), call));
	call->began = 0;
}

// The loader attaches one entry program and one exit program of those below. The first pair
// costs other system calls nothing, but needs a kernel with ftrace.

SEC("fentry/" SETAFFINITY_FUNCTION)
int on_function_entry(__u64 *args)
{
	struct pt_regs *regs = (void *)args[0];

	if (armed)
		enter_call(SYSCALL_ARG0(regs), SYSCALL_ARG1(regs), SYSCALL_ARG2(regs));
	else
		reached = 1;
	return 0;
}

SEC("fexit/" SETAFFINITY_FUNCTION)
int on_function_exit(__u64 *args)
{
	leave_call((void *)args[0], args[1], true);
	return 0;
}

SEC("fexit/" SETAFFINITY_FUNCTION)
int on_function_exit_basic(__u64 *args)
{
	leave_call((void *)args[0], args[1], false);
	return 0;
}

// The next pair runs for this system call alone too, but puts all on the kernel's slower path. It needs tracefs and Linux 5.17.

struct syscall_event {
	__u64 common, number;
	__u64 words[3];
};

SEC("tracepoint/syscalls/sys_enter_sched_setaffinity")
int on_call_entry(struct syscall_event *event)
{
	enter_call(event->words[0], event->words[1], event->words[2]);
	return PASS_EVENT_ON;
}

SEC("tracepoint/syscalls/sys_exit_sched_setaffinity")
int on_call_exit(struct syscall_event *event)
{
	leave_call((struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf()), event->words[0], true);
	return PASS_EVENT_ON;
}

SEC("tp_btf/sys_enter")
int on_any_entry(__u64 *args)
{
	struct pt_regs *regs = (void *)args[0];

	if (args[1] == NR_SCHED_SETAFFINITY && !IS_32_BIT(regs))
		enter_call(SYSCALL_ARG0(regs), SYSCALL_ARG1(regs), SYSCALL_ARG2(regs));
	return 0;
}

SEC("tp_btf/sys_exit")
int on_any_exit(__u64 *args)
{
	struct pt_regs *regs = (void *)args[0];

	if (SYSCALL_NR(regs) == NR_SCHED_SETAFFINITY)
		leave_call(regs, args[1], true);
	return 0;
}

SEC("tp_btf/sys_exit")
int on_any_exit_basic(__u64 *args)
{
	struct pt_regs *regs = (void *)args[0];

	if (SYSCALL_NR(regs) == NR_SCHED_SETAFFINITY)
		leave_call(regs, args[1], false);
	return 0;
}
