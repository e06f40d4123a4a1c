// steps ORDERS VICTIM FILE: an MPI job of all-to-all steps. Before each, it does what the first letter of the file ORDERS says:
//
//	b  nothing, and so is busy exchanging     s  the victim sleeps, until the order changes
//	c  every rank computes for 5 s            w  the victim writes to FILE, once
//	r  every rank rests for 5 s               k  the victim writes a checkpoint to FILE for 5 s
//	d  every rank waits for a message
//
// It runs until it is killed.
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS = 5, BYTES_EACH = 2048, MAX_RANKS = 16 };

static char buffer[1 << 16];

static char read_order(const char *path)
{
	char order = 'b';
	int file = open(path, O_RDONLY);
	if (file >= 0 && read(file, &order, 1) != 1)
		order = 'b';
	close(file);
	return order;
}

static void compute(void)
{
	for (time_t end = time(NULL) + SECONDS; time(NULL) < end;)
		for (volatile int i = 0; i < 1000000; i++)
			continue;
}

static void write_for(const char *path, int seconds)
{
	time_t end = time(NULL) + seconds;
	int file = open(path, O_WRONLY | O_CREAT, 0600);
	do {
		if (pwrite(file, buffer, sizeof buffer, 0) < 0)
			abort();
		usleep(10000);
	} while (time(NULL) < end);
	close(file);
}

int main(int argc, char **argv)
{
	static char received[MAX_RANKS * BYTES_EACH];
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	int victim = rank == atoi(argv[2]);
	for (char order = 0, last = 0;; last = order) {
		if (rank == 0)
			order = read_order(argv[1]);
		MPI_Bcast(&order, 1, MPI_CHAR, 0, MPI_COMM_WORLD);
		if (order != last) {
			MPI_Barrier(MPI_COMM_WORLD);
			if (victim && printf("now %c in pid %d\n", order, getpid()) > 0)
				fflush(stdout);
		}
		if (order == 'c')
			compute();
		else if (order == 'r')
			sleep(SECONDS);
		else if (order == 'd')
			MPI_Recv(buffer, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		else if (victim && (order == 'w' || order == 'k'))
			write_for(argv[3], order == 'k' ? SECONDS : 0);
		while (victim && order == 's' && read_order(argv[1]) == 's')
			sleep(1);
		MPI_Alltoall(buffer, BYTES_EACH, MPI_CHAR, received, BYTES_EACH, MPI_CHAR, MPI_COMM_WORLD);
	}
}
