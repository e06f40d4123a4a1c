// Package outbuf keeps a bounded part of a child process's output, for quoting in an error.
package outbuf

import (
	"strings"
	"sync"
)

const (
	keptBytes = 64 << 10
	lineBytes = 300
)

// Head is a writer that keeps the first 64 KiB. It may be read while it is written.
type Head struct {
	mutex sync.Mutex
	kept  []byte
}

func (h *Head) Write(p []byte) (int, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.kept = append(h.kept, p[:min(len(p), keptBytes-len(h.kept))]...)
	return len(p), nil
}

// FirstLine returns the first line that is not blank, which is where a crash names its cause.
func (h *Head) FirstLine() string {
	line, _, _ := strings.Cut(h.text(), "\n")
	return shorten(line)
}

// LastLine returns the last line that is not blank, which is where an error follows a banner.
func (h *Head) LastLine() string {
	text := h.text()
	return shorten(text[strings.LastIndexByte(text, '\n')+1:])
}

func (h *Head) text() string {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return strings.TrimSpace(string(h.kept))
}

func shorten(line string) string { return strings.TrimSpace(line[:min(len(line), lineBytes)]) }
