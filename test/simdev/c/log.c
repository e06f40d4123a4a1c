// The fabric's event log, one JSON object a line, which observe.go reads.
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "sim.h"

#define FORMAT_INTO(buffer, format)                                                                                    \
	do {                                                                                                           \
		va_list arguments;                                                                                     \
		va_start(arguments, format);                                                                           \
		vsnprintf(buffer, sizeof buffer, format, arguments);                                                   \
		va_end(arguments);                                                                                     \
	} while (0)

static int log_fd;

void log_open(void)
{
	char path[PATH_MAX];
	snprintf(path, sizeof path, "%s/events", config.folder);
	log_fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
	if (log_fd < 0)
		die("open %s: %s", path, strerror(errno));
}

void log_event(const char *event, const struct device *device, const char *fields, ...)
{
	char body[512], line[1024];
	FORMAT_INTO(body, fields);
	int length = snprintf(line, sizeof line,
			      "{\"process\":%" PRIu64 ",\"%s\":{\"node\":\"%s\",\"device\":\"%s\",%s}}\n",
			      (uint64_t)self->serial, event, config.node, device->ibv.name, body);
	// One append for each line keeps the lines of different processes apart.
	if (write(log_fd, line, length) != length)
		die("write to the event log: %s", strerror(errno));
}

void log_count(const struct device *device, const char *object, int change)
{
	log_event("count", device, "\"%s\":%d", object, change);
}

// refuse records a mistake of the program and returns error, which it also leaves in errno.
int refuse(const struct device *device, const char *verb, int error, const char *reason, ...)
{
	char text[256];
	FORMAT_INTO(text, reason);
	log_event("refusal", device, "\"verb\":\"%s\",\"reason\":\"%s\"", verb, text);
	return errno = error;
}

void die(const char *format, ...)
{
	char text[PATH_MAX];
	FORMAT_INTO(text, format);
	fprintf(stderr, "simulated device: %s\n", text);
	_exit(99);
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(MAX(count, 1), MAX(size, 1));
	if (!memory)
		die("out of memory");
	return memory;
}
