package main

import (
	"errors"
	"os"
	"sync"
	"syscall"
)

// maxOutput is how much of one stream is kept, so that a runaway job cannot fill the guest's memory.
const maxOutput = 64 << 20

// stream collects what is written to a pipe. A daemon may hold the pipe open for ever,
// so text reads what is there now and does not wait for the end.
type stream struct {
	writer *os.File
	reader syscall.RawConn

	mu   sync.Mutex
	data []byte
}

func newStream() (*stream, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	raw, err := reader.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &stream{writer: writer, reader: raw}
	go func() {
		_ = raw.Read(s.drain)
		_ = reader.Close()
	}()
	return s, nil
}

func (s *stream) drain(fd uintptr) (ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var chunk [16 << 10]byte
	for len(s.data) < maxOutput {
		n, err := syscall.Read(int(fd), chunk[:])
		if n <= 0 {
			return !errors.Is(err, syscall.EAGAIN)
		}
		s.data = append(s.data, chunk[:n]...)
	}
	return true
}

func (s *stream) text() string {
	_ = s.reader.Control(func(fd uintptr) { s.drain(fd) }) // fails once the pipe is read to its end and closed
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.data)
}
