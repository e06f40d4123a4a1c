// Listing, opening and closing devices.
#include <sys/eventfd.h>

#include "sim.h"

static void start(void)
{
	config_load();
	log_open();
	fabric_join();
}

// Every verbs program calls this first, so the library does nothing until then.
EXPORT struct ibv_device **ibv_get_device_list(int *count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, start);
	if (verb_fault(NULL, __func__))
		return NULL;
	struct ibv_device **list = allocate(config.device_count + 1, sizeof *list);
	for (int i = 0; i < config.device_count; i++)
		list[i] = &config.devices[i]->ibv;
	if (count)
		*count = config.device_count;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(((struct device *)device)->guid);
}

static int sound_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	return (config.mode == INSTANT ? instant_post_send : engine_post_send)(qp, wr, bad);
}

static int faulty_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int error = verb_fault(device_of(qp->context), "ibv_post_send");
	if (!error)
		return sound_post_send(qp, wr, bad);
	*bad = wr;
	return error;
}

static int faulty_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	int error = verb_fault(device_of(cq->context), "ibv_poll_cq");
	return error ? -error : (config.mode == INSTANT ? instant_poll_cq : engine_poll_cq)(cq, count, wc);
}

// The choice is made once, so that a device without faults pays nothing for them.
static struct ibv_context_ops data_path(const struct device *device)
{
	struct ibv_context_ops ops = {.post_send = engine_post_send, .poll_cq = engine_poll_cq, .post_recv = post_recv};
	if (config.mode == INSTANT) {
		ops.post_send = instant_post_send;
		ops.poll_cq = instant_poll_cq;
		ops.post_recv = instant_post_recv;
	}
	if (has_verb_fault(device, "ibv_post_send"))
		ops.post_send = faulty_post_send;
	if (has_verb_fault(device, "ibv_poll_cq"))
		ops.poll_cq = faulty_poll_cq;
	return ops;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct device *device = (struct device *)ibv;
	if (verb_fault(device, __func__))
		return NULL;
	int async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	if (async_fd < 0)
		return NULL;
	struct context *context = allocate(1, sizeof *context);
	context->device = device;
	pthread_mutex_init(&context->lock, NULL);
	pthread_cond_init(&context->wake, NULL);
	context->verbs.sz = sizeof context->verbs;
#ifndef OLD_LIBRARY
	context->verbs.query_port = query_port;
#endif
	context->verbs.context = (struct ibv_context){
		.device = ibv,
		.ops = data_path(device),
		.cmd_fd = -1,
		.async_fd = async_fd,
		.num_comp_vectors = 1,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	log_count(device, "contexts", 1);
	return &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);
	if (verb_fault(context->device, __func__))
		return -1;
	if (context->children) { // CQs do not count, since ib_send_bw leaves one behind.
		refuse(context->device, __func__, EBUSY, "the context still has PDs");
		return -1;
	}
	thread_stop(context);
	close(ibv->async_fd);
	log_count(context->device, "contexts", -1);
	free(context);
	return 0;
}
