// Package guardfs bounds every operation on a file system in time and size. A sysfs read asks the
// device's firmware and may never return; here it is abandoned, and the device is remembered.
package guardfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// MaxFileSize is far above any kernel attribute.
const MaxFileSize = 4 << 20

// ErrStuck is the cause of a read that was abandoned, and of later reads of the same device.
var ErrStuck = errors.New("the device did not answer")

// Stuck is a read that was abandoned.
type Stuck struct {
	Device string // an RDMA device, interface or PCI address; empty for any other file
	Path   string
}

// FS is a guarded file system. It is safe for concurrent use.
type FS struct {
	inner   fs.FS
	done    <-chan struct{}
	cause   func() error
	timeout time.Duration

	mutex sync.Mutex
	stuck map[string]Stuck
}

// New guards inner. Each operation may take that long, and all fail once ctx has ended.
func New(ctx context.Context, inner fs.FS, timeout time.Duration) *FS {
	return &FS{inner: inner, done: ctx.Done(), cause: ctx.Err, timeout: timeout, stuck: map[string]Stuck{}}
}

// Stuck lists the first abandoned read of each device.
func (g *FS) Stuck() []Stuck {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return slices.SortedFunc(maps.Values(g.stuck), func(a, b Stuck) int { return strings.Compare(a.Path, b.Path) })
}

var devicePath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/(?:infiniband|net)/([^/]+)|[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]`)
})

// owner returns the device that a file belongs to, and the key under which it counts as stuck.
func owner(name string) (device, key string) {
	matches := devicePath().FindAllStringSubmatch(name, -1)
	if len(matches) == 0 || !strings.HasPrefix(name, "sys/") {
		return "", path.Clean(name)
	}
	last := matches[len(matches)-1]
	return cmp.Or(last[1], last[0]), last[0]
}

func (g *FS) givenUp(name string) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if len(g.stuck) == 0 {
		return false
	}
	_, key := owner(name)
	_, found := g.stuck[key]
	return found
}

func (g *FS) giveUp(name string) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	device, key := owner(name)
	if _, found := g.stuck[key]; !found {
		g.stuck[key] = Stuck{Device: device, Path: name}
	}
}

// guarded runs an operation in a goroutine of its own, which is left behind if it blocks.
func guarded[T any](g *FS, name string, operation func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	fail := func(err error) (T, error) {
		var none T
		return none, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	if err := g.cause(); err != nil {
		return fail(err)
	}
	if g.givenUp(name) {
		return fail(ErrStuck)
	}
	finished := make(chan result, 1)
	go func() {
		value, err := operation()
		finished <- result{value, err}
	}()
	select {
	case r := <-finished:
		return r.value, r.err
	case <-g.done:
		return fail(g.cause())
	case <-time.After(g.timeout):
		g.giveUp(name)
		return fail(ErrStuck)
	}
}

// ReadFile implements fs.ReadFileFS.
func (g *FS) ReadFile(name string) ([]byte, error) {
	return guarded(g, name, func() ([]byte, error) {
		opened, err := g.inner.Open(name)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		data, err := io.ReadAll(io.LimitReader(opened, MaxFileSize+1))
		if len(data) > MaxFileSize {
			return nil, &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("larger than %d MiB", MaxFileSize>>20)}
		}
		return data, err
	})
}

// ReadDir implements fs.ReadDirFS.
func (g *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	return guarded(g, name, func() ([]fs.DirEntry, error) { return fs.ReadDir(g.inner, name) })
}

// Stat implements fs.StatFS.
func (g *FS) Stat(name string) (fs.FileInfo, error) {
	return guarded(g, name, func() (fs.FileInfo, error) { return fs.Stat(g.inner, name) })
}

// Lstat implements fs.ReadLinkFS.
func (g *FS) Lstat(name string) (fs.FileInfo, error) {
	return guarded(g, name, func() (fs.FileInfo, error) { return fs.Lstat(g.inner, name) })
}

// ReadLink implements fs.ReadLinkFS.
func (g *FS) ReadLink(name string) (string, error) {
	return guarded(g, name, func() (string, error) { return fs.ReadLink(g.inner, name) })
}

// Open implements fs.FS. The file is also an io.ReaderAt, for reading part of config space.
func (g *FS) Open(name string) (fs.File, error) {
	opened, err := guarded(g, name, func() (fs.File, error) { return g.inner.Open(name) })
	if err != nil {
		return nil, err
	}
	return &file{File: opened, guard: g, name: name}, nil
}

type file struct {
	fs.File
	guard *FS
	name  string
}

func (f *file) Read(p []byte) (int, error) { return f.read(p, f.File.Read) }

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	reader, ok := f.File.(io.ReaderAt)
	if !ok {
		return 0, &fs.PathError{Op: "read", Path: f.name, Err: errors.ErrUnsupported}
	}
	return f.read(p, func(buffer []byte) (int, error) { return reader.ReadAt(buffer, offset) })
}

// read uses a buffer of its own, which an abandoned read may fill whenever it likes.
func (f *file) read(p []byte, into func([]byte) (int, error)) (int, error) {
	data, err := guarded(f.guard, f.name, func() ([]byte, error) {
		buffer := make([]byte, len(p))
		n, err := into(buffer)
		return buffer[:n], err
	})
	return copy(p, data), err
}

func (f *file) Close() error {
	// Closing waits for a read that is still blocked, so it is not waited for.
	go f.File.Close()
	return nil
}
