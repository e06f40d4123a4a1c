package harness

import (
	"fmt"
	"syscall"
	"testing"
)

// FreeAddress returns a loopback address at which a program can listen. Until the test ends, a socket that
// is bound there but never listens keeps the kernel from giving the port to anything else.
func FreeAddress(tb testing.TB) string {
	tb.Helper()
	must := func(err error) {
		if err != nil {
			tb.Fatalf("reserving a port: %v", err)
		}
	}
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(err)
	tb.Cleanup(func() { _ = syscall.Close(socket) })
	must(syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	must(syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	bound, err := syscall.Getsockname(socket)
	must(err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}
