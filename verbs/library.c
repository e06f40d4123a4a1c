#include "library.h"

#include <dlfcn.h>
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

// The header hides these two exported functions behind macros.
#undef ibv_query_port
#undef ibv_reg_mr

#define REQUIRED(X)                                                                              \
	X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_get_device_name) X(ibv_open_device) \
	X(ibv_close_device) X(ibv_query_device) X(ibv_query_port) X(ibv_query_gid)               \
	X(ibv_query_pkey) X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr) X(ibv_dereg_mr)        \
	X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp)   \
	X(ibv_get_async_event) X(ibv_ack_async_event)
#define OPTIONAL(X) X(ibv_reg_mr_iova2) X(ibv_reg_dmabuf_mr) X(_ibv_query_gid_ex)

static struct {
#define FIELD(name) __typeof__(name) *name;
	REQUIRED(FIELD) OPTIONAL(FIELD)
} lib;

// An optional call counts only if it comes from the library that opens devices: a preloaded
// provider's objects would crash the system's library.
static void *find_optional(const char *name)
{
	void *symbol = dlsym(RTLD_DEFAULT, name);
	Dl_info found, opener;

	if (!symbol || !dladdr(symbol, &found) || !dladdr(lib.ibv_open_device, &opener))
		return NULL;
	return found.dli_fbase == opener.dli_fbase ? symbol : NULL;
}

const char *fp_load(void)
{
	static char reason[512];

	// Symbols are looked up globally, and not in this handle, so that LD_PRELOAD wins.
	if (!dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL))
		snprintf(reason, sizeof(reason), "%s", dlerror());
#define FIND(name)                                    \
	if (!(lib.name = dlsym(RTLD_DEFAULT, #name))) \
		return reason[0] ? reason : "libibverbs.so.1 lacks " #name;
	REQUIRED(FIND)
#define FIND_OPTIONAL(name) lib.name = find_optional(#name);
	OPTIONAL(FIND_OPTIONAL)
	return NULL;
}

// Providers differ: some return the errno value, some its negative, and some -1 with errno set.
static int as_errno(int result)
{
	if (result == -1)
		return errno ? errno : EIO;
	return result < 0 ? -result : result;
}

struct ibv_device **fp_get_device_list(int *count) { return lib.ibv_get_device_list(count); }
void fp_free_device_list(struct ibv_device **list) { lib.ibv_free_device_list(list); }
const char *fp_get_device_name(struct ibv_device *device) { return lib.ibv_get_device_name(device); }
struct ibv_context *fp_open_device(struct ibv_device *device) { return lib.ibv_open_device(device); }
struct ibv_pd *fp_alloc_pd(struct ibv_context *context) { return lib.ibv_alloc_pd(context); }
int fp_close_device(struct ibv_context *context) { return as_errno(lib.ibv_close_device(context)); }
int fp_dealloc_pd(struct ibv_pd *pd) { return as_errno(lib.ibv_dealloc_pd(pd)); }
int fp_dereg_mr(struct ibv_mr *mr) { return as_errno(lib.ibv_dereg_mr(mr)); }
int fp_destroy_cq(struct ibv_cq *cq) { return as_errno(lib.ibv_destroy_cq(cq)); }
int fp_destroy_qp(struct ibv_qp *qp) { return as_errno(lib.ibv_destroy_qp(qp)); }

struct ibv_mr *fp_reg_mr(struct ibv_pd *pd, uint64_t address, size_t length, unsigned access)
{
	if (!(access & IBV_ACCESS_OPTIONAL_RANGE))
		return lib.ibv_reg_mr(pd, (void *)address, length, (int)access);
	if (lib.ibv_reg_mr_iova2)
		return lib.ibv_reg_mr_iova2(pd, (void *)address, length, address, access);
	errno = EOPNOTSUPP;
	return NULL;
}

struct ibv_mr *fp_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t address, size_t length, int fd, unsigned access)
{
	if (lib.ibv_reg_dmabuf_mr)
		return lib.ibv_reg_dmabuf_mr(pd, 0, length, address, fd, (int)access);
	errno = ENOSYS;
	return NULL;
}

struct ibv_cq *fp_create_cq(struct ibv_context *context, int entries)
{
	return lib.ibv_create_cq(context, entries, NULL, NULL, 0);
}

struct ibv_qp *fp_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	return lib.ibv_create_qp(pd, attr);
}

int fp_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return as_errno(lib.ibv_modify_qp(qp, attr, mask));
}

int fp_post_receive(struct ibv_qp *qp)
{
	struct ibv_recv_wr wr = {0}, *bad;

	return as_errno(ibv_post_recv(qp, &wr, &bad));
}

int fp_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	return as_errno(lib.ibv_query_device(context, attr));
}

int fp_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, uint32_t *speed)
{
	// rdma-core 49 appended active_speed_ex, which XDR needs. It is read by offset, so that a
	// build against older headers sees it too.
	enum { SPEED_EX_WORD = 13 };
	union {
		struct ibv_port_attr attr;
		uint32_t words[32];
	} answer;
	struct verbs_context *extended = verbs_get_ctx_op(context, query_port);
	int result;

	memset(&answer, 0, sizeof(answer));
	if (extended)
		result = extended->query_port(context, port, &answer.attr, (SPEED_EX_WORD + 1) * sizeof(uint32_t));
	else
		result = lib.ibv_query_port(context, port, (struct _compat_ibv_port_attr *)&answer.attr);
	*attr = answer.attr;
	*speed = answer.words[SPEED_EX_WORD] ? answer.words[SPEED_EX_WORD] : answer.attr.active_speed;
	return as_errno(result);
}

int fp_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *pkey)
{
	__be16 key = 0;
	int result = as_errno(lib.ibv_query_pkey(context, port, index, &key));

	*pkey = be16toh(key);
	return result;
}

int fp_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid, int *type)
{
	if (lib._ibv_query_gid_ex) {
		struct ibv_gid_entry entry;
		int result = as_errno(lib._ibv_query_gid_ex(context, port, index, &entry, 0, sizeof(entry)));

		if (result == 0) {
			*gid = entry.gid;
			*type = (int)entry.gid_type;
		}
		if (result == 0 || result == ENODATA)
			return result;
	}
	*type = -1;
	return as_errno(lib.ibv_query_gid(context, port, index, gid));
}

int fp_take_event(struct ibv_context *context, int *type)
{
	struct ibv_async_event event;
	int result = as_errno(lib.ibv_get_async_event(context, &event));

	if (result == 0) {
		*type = (int)event.event_type;
		lib.ibv_ack_async_event(&event); // or destroying its QP would wait for ever
	}
	return result;
}
