// The verbs that NCCL insists on, and that other programs get from the real library.
#include "sim.h"

#ifdef FOR_NCCL
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT const char *ibv_event_type_str(enum ibv_event_type event)
{
	return event == IBV_EVENT_PORT_ERR ? "port error" : "simulated event";
}
#endif
