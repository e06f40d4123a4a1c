// Package startup tells what was true of the process before Go's runtime changed it. It is here because that takes C.
package startup

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#include <signal.h>
#include <stdint.h>

static uint64_t ignored_at_start;

__attribute__((constructor)) static void note_ignored(void)
{
	struct sigaction action;

	for (int number = 1; number < 32; number++)
		if (sigaction(number, 0, &action) == 0 && action.sa_handler == SIG_IGN)
			ignored_at_start |= (uint64_t)1 << number;
}

static int was_ignored(int number) { return (int)(ignored_at_start >> (number & 63) & 1); }
*/
import "C"

import "syscall"

// Ignored reports whether the process inherited a signal as ignored. signal.Ignored knows that only of SIGHUP and SIGINT.
func Ignored(signal syscall.Signal) bool { return C.was_ignored(C.int(signal)) != 0 }
