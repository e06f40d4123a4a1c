// Naming a thread, finding one by its ID, and deciding whether it is traced.
#pragma once

#include "record.h"

#define MAX_NAMESPACE_DEPTH 8
#define MAX_CGROUP_DEPTH 32
#define MAX_XARRAY_DEPTH 4 // six bits a level, and pids have 22

static __always_inline struct upid *upid_at(struct pid *pid, __u32 level)
{
	return (void *)&pid->numbers[0] + level * bpf_core_type_size(struct upid);
}

// A thread's ID in the observer's pid namespace, or 0 if it has none there.
static __noinline __u32 visible_tid(struct task_struct *task)
{
	if (!pid_namespace)
		return BPF_CORE_READ(task, pid);

	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 deepest = BPF_CORE_READ(pid, level);

	for (__u32 level = 1; level <= MAX_NAMESPACE_DEPTH && level <= deepest; level++) {
		struct upid *upid = upid_at(pid, level);

		if (BPF_CORE_READ(upid, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(upid, nr);
	}
	return 0;
}

static __always_inline __u32 visible_pid(struct task_struct *task)
{
	if (!pid_namespace)
		return BPF_CORE_READ(task, tgid);
	return visible_tid(BPF_CORE_READ(task, group_leader));
}

static __always_inline __u32 parent_of(struct task_struct *task)
{
	return visible_pid(BPF_CORE_READ(task, real_parent));
}

static __always_inline void identify(struct task_id *id, struct task_struct *task)
{
	id->pid = visible_pid(task);
	id->tid = visible_tid(task);
	bpf_core_read(id->name, sizeof(id->name), &task->comm);
}

static __always_inline void read_mask(void *mask, struct task_struct *task)
{
	bpf_core_read(mask, mask_bytes, &task->cpus_mask);
}

// The thread that caller means by id. The kernel's own table for the caller's pid namespace is
// walked, so this also finds threads that are older than the trace.
static __noinline struct task_struct *find_task(struct task_struct *caller, __u32 id)
{
	if (!id)
		return caller;

	struct pid *own = BPF_CORE_READ(caller, thread_pid);
	struct upid *innermost = upid_at(own, BPF_CORE_READ(own, level));
	void *entry = BPF_CORE_READ(innermost, ns, idr.idr_rt.xa_head);

	for (int depth = 0; depth < MAX_XARRAY_DEPTH && ((__u64)entry & 3) == 2; depth++) {
		struct xa_node *node = entry - 2;
		__u32 slot = id >> (BPF_CORE_READ(node, shift) & 31);

		if (depth == 0 && slot > 63)
			return NULL;
		bpf_probe_read_kernel(&entry, sizeof(entry), (void **)&node->slots[0] + (slot & 63));
	}

	struct hlist_node *link = BPF_CORE_READ((struct pid *)entry, tasks[0].first);

	if (!link)
		return NULL;
	return (void *)link - __builtin_preserve_field_info(caller->pid_links, BPF_FIELD_BYTE_OFFSET);
}

// Whether the user that the trace is for may see inside this thread.
static __always_inline bool is_users_own(struct task_struct *task)
{
	if (only_user == ANY_USER)
		return true;

	const struct cred *cred = BPF_CORE_READ(task, cred);

	return BPF_CORE_READ(cred, uid.val) == only_user && BPF_CORE_READ(cred, euid.val) == only_user &&
	       BPF_CORE_READ(cred, suid.val) == only_user;
}

static __always_inline bool in_watched_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
		if (BPF_CORE_READ(cgroup, kn, id) == watch_cgroup)
			return true;
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	}
	return false;
}

static __noinline bool is_traced(struct task_struct *task)
{
	if (watch_all)
		return !(BPF_CORE_READ(task, flags) & PF_KTHREAD) && visible_tid(task) && is_users_own(task) &&
		       (!watch_cgroup || in_watched_cgroup(task));

	__u64 address = (__u64)task;

	if (bpf_map_lookup_elem(&members, &address))
		return true;

	__u32 pid = visible_pid(task);

	return bpf_map_lookup_elem(&roots, &pid) && is_users_own(task);
}

static __always_inline void file_name(void *name, struct file *file)
{
	bpf_probe_read_kernel_str(name, FILE_NAME_BYTES, BPF_CORE_READ(file, f_path.dentry, d_name.name));
}
