// Asynchronous events. async_fd is a semaphore that counts the queued ones.
#include <poll.h>
#include <sys/eventfd.h>

#include "sim.h"

// The caller holds the context's lock.
void raise_event(struct context *context, enum ibv_event_type type, void *object)
{
	struct event **last = &context->events;
	while (*last)
		last = &(*last)->next;
	*last = allocate(1, sizeof **last);
	(*last)->ibv = (struct ibv_async_event){.element.qp = object, .event_type = type};
	eventfd_write(context->verbs.context.async_fd, 1);
}

// forget_events drops the unread events of an object that is being destroyed. The caller holds the context's lock.
void forget_events(struct context *context, const void *object)
{
	for (struct event **link = &context->events; *link;) {
		struct event *event = *link;
		if (event->ibv.element.qp != object) {
			link = &event->next;
			continue;
		}
		struct pollfd queued = {.fd = context->verbs.context.async_fd, .events = POLLIN};
		eventfd_t one;
		if (poll(&queued, 1, 0) == 1)
			eventfd_read(queued.fd, &one);
		*link = event->next;
		free(event);
	}
}

static atomic_int *unacked(const struct ibv_async_event *event)
{
	if (event->event_type == IBV_EVENT_CQ_ERR)
		return &((struct cq *)event->element.cq)->unacked_events;
	return &((struct qp *)event->element.qp)->unacked_events;
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv, struct ibv_async_event *out)
{
	struct context *context = context_of(ibv);
	if (verb_fault(context->device, __func__))
		return -1;
	struct event *event = NULL;
	while (!event) {
		eventfd_t one;
		if (eventfd_read(ibv->async_fd, &one) != 0)
			return -1;
		pthread_mutex_lock(&context->lock);
		if ((event = context->events)) {
			context->events = event->next;
			++*unacked(&event->ibv);
		}
		pthread_mutex_unlock(&context->lock);
	}
	*out = event->ibv;
	free(event);
	return 0;
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	--*unacked(event);
}
