// Calls into libibverbs, which is loaded at run time.
#ifndef FP_LIBRARY_H
#define FP_LIBRARY_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

// Returns NULL, or why the library cannot be used. Call it once, before anything else.
const char *fp_load(void);

// These return NULL and set errno on failure.
struct ibv_device **fp_get_device_list(int *count);
struct ibv_context *fp_open_device(struct ibv_device *device);
struct ibv_pd *fp_alloc_pd(struct ibv_context *context);
struct ibv_mr *fp_reg_mr(struct ibv_pd *pd, uint64_t address, size_t length, unsigned access);
// Fails with ENOSYS on a library older than rdma-core 34.
struct ibv_mr *fp_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t address, size_t length, int fd, unsigned access);
struct ibv_cq *fp_create_cq(struct ibv_context *context, int entries);
struct ibv_qp *fp_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr);

void fp_free_device_list(struct ibv_device **list);
const char *fp_get_device_name(struct ibv_device *device);

// These return 0 or an errno value, whatever the convention of the call beneath.
int fp_close_device(struct ibv_context *context);
int fp_dealloc_pd(struct ibv_pd *pd);
int fp_dereg_mr(struct ibv_mr *mr);
int fp_destroy_cq(struct ibv_cq *cq);
int fp_destroy_qp(struct ibv_qp *qp);
int fp_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
// Posts one receive with no buffer, which is all that a write with immediate data needs.
int fp_post_receive(struct ibv_qp *qp);
int fp_query_device(struct ibv_context *context, struct ibv_device_attr *attr);
int fp_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, uint32_t *speed);
int fp_query_pkey(struct ibv_context *context, uint8_t port, int index, uint16_t *pkey);
// Sets *type to an ibv_gid_type, or to -1 if the library cannot tell.
int fp_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid, int *type);
// Takes and acknowledges one event. The context's async_fd must not block.
int fp_take_event(struct ibv_context *context, int *type);

#endif
