// Scenarios between two processes, and measured ones.
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "provoke.h"

static struct ibv_wc wc;
static int channel;

static void swap(const void *own, void *peers, size_t size)
{
	MUST(write(channel, own, size) == (ssize_t)size && read(channel, peers, size) == (ssize_t)size);
}

// fork_pair returns in two processes, each with one end; *child is 0 in the far one.
static struct end fork_pair(pid_t *child)
{
	int channels[2];
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, channels) == 0 && (*child = fork()) >= 0);
	if (!*child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	channel = channels[!*child];
	close(channels[!!*child]);
	struct end end = open_end(*child ? NEAR : FAR);
	struct address peer;
	swap(&end.own, &peer, sizeof peer);
	connect_end(&end, peer);
	swap(&end.own, &peer, sizeof peer);
	return end;
}

static void watch(const struct end *end, size_t offset, unsigned char value)
{
	while (((volatile unsigned char *)end->buffer)[offset] != value)
		usleep(20);
}

// Neither side calls verbs while it waits, so only the device's own thread can finish the work.
static void ping_pong(void)
{
	pid_t child;
	struct end end = fork_pair(&child);
	long size = knob("size", 8), burst = knob("burst", 1);
	for (int round = 1; round <= 40; round++) {
		if (!child)
			watch(&end, size - 1, 2 * round);
		memset(end.buffer, 2 * round + !child, size);
		// Only the last write of a burst covers the watched byte.
		for (long left = burst - 1; left >= 0; left--)
			MUST(post_write(&end, size - left, 0) == 0);
		if (child)
			watch(&end, size - 1, 2 * round + 1);
	}
	char done = 0;
	swap(&done, &done, 1);
	if (child)
		puts("done");
}

static void signal_peer(void)
{
	pid_t child;
	struct end end = fork_pair(&child);
	while (!child)
		pause();
	MUST(post_write(&end, 8, IBV_SEND_SIGNALED) == 0 && await(&end, &wc) == 0);
	siginfo_t how; // WNOWAIT leaves a killed peer a zombie
	MUST(kill(child, knob("signal", SIGKILL)) == 0 && waitid(P_PID, child, &how, WEXITED | WSTOPPED | WNOWAIT) == 0);
	usleep(2000);
	MUST(post_write(&end, 8, IBV_SEND_SIGNALED) == 0);
	printf("status %d\n", await(&end, &wc));
}

enum { MAX_STREAMS = 16 };

// Prints each QP's rate in Gb/s over one window, in which every queue is deep enough never to run dry.
// The last "reverse" QPs send the other way.
static void rates(void)
{
	static struct end senders[MAX_STREAMS];
	static struct ibv_wc batch[256];
	struct end near = open_end(NEAR), far = open_end(FAR);
	long count = knob("qps", 1), size = knob("size", BUFFER_SIZE), done[MAX_STREAMS] = {0};
	for (int i = 0; i < count; i++) {
		struct end a = another_qp(near), b = another_qp(far);
		connect_end(&a, b.own);
		connect_end(&b, a.own);
		senders[i] = i < count - knob("reverse", 0) ? a : b;
	}
	for (long posted = 0; posted < knob("depth", 8); posted++)
		for (int i = 0; i < count; i++)
			MUST(post_write(&senders[i], size, IBV_SEND_SIGNALED) == 0);
	double times[2];
	for (int pass = 0; pass < 2; pass++) {
		// The device's clock runs on while this process sleeps. Read it where a whole sweep was quick.
		usleep(pass * knob("window_ms", 40) * 1000);
		memset(done, 0, sizeof done);
		do {
			times[pass] = seconds();
			for (int i = 0; i < count; i++)
				for (int taken; (taken = ibv_poll_cq(senders[i].cq, 256, batch)) > 0;)
					done[i] += taken;
		} while (seconds() - times[pass] > 20e-6);
	}
	for (int i = 0; i < count; i++)
		printf("%.3f ", done[i] * size * 8 / (times[1] - times[0]) / 1e9);
	puts("");
}

const struct scenario traffic_scenarios[] = {
	{"ping-pong", ping_pong},
	{"signal-peer", signal_peer},
	{"rates", rates},
	{0},
};
