// work SECONDS LINES: spins until it has had the CPU for that long, and prints lines at an even pace.
// Whatever interrupts it makes it take longer, while the host's changing speed does not.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	const double interruption = 0.5e-6;
	int lines = atoi(argv[2]);
	double last = now();
	for (int line = 0; line < lines; line++) {
		for (double left = atof(argv[1]) / lines; left > 0;) {
			double next = now();
			if (next - last < interruption)
				left -= next - last;
			last = next;
		}
		printf("step %d\n", line);
		fflush(stdout);
	}
	return 0;
}
