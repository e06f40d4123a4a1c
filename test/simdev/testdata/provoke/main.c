#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "provoke.h"

static char **knobs;

void give_up(const char *what)
{
	printf("errno %d from %.*s\n", errno, (int)strcspn(strstr(what, "ibv_") ?: what, "("), strstr(what, "ibv_") ?: what);
	exit(0);
}

long knob(const char *name, long otherwise)
{
	size_t length = strlen(name);
	for (char **text = knobs; *text; text++)
		if (strncmp(*text, name, length) == 0 && (*text)[length] == '=')
			return strtol(*text + length + 1, NULL, 0);
	return otherwise;
}

double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

// Every scenario runs as a user's program would, even when root starts it.
static void drop_privileges(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[2] = {0};
	struct rlimit memlock;
	MUST(syscall(SYS_capset, &header, none) == 0 && getrlimit(RLIMIT_MEMLOCK, &memlock) == 0);
	memlock.rlim_cur = knob("rlimit_memlock", memlock.rlim_max);
	MUST(setrlimit(RLIMIT_MEMLOCK, &memlock) == 0);
}

int main(int argc, char **argv)
{
	const struct scenario *lists[] = {misuse_scenarios, traffic_scenarios, gpu_scenarios};
	setlinebuf(stdout);
	for (int i = 0; i < 3 && argc > 1; i++) {
		for (const struct scenario *scenario = lists[i]; scenario->name; scenario++) {
			if (strcmp(scenario->name, argv[1]) != 0)
				continue;
			knobs = argv + 2;
			drop_privileges();
			scenario->run();
			return 0;
		}
	}
	fprintf(stderr, "usage: provoke SCENARIO [KNOB=NUMBER]...\n");
	return 2;
}
