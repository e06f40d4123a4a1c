package tarfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
)

// maxLinkHops is the kernel's limit on links followed in one lookup.
const maxLinkHops = 40

var (
	errLinkLoop = errors.New("too many levels of symbolic links")
	errNotDir   = errors.New("not a directory")
	errIsDir    = errors.New("is a directory")
	errNotKept  = errors.New("file is too large to be a kernel attribute")
)

// FS is a read-only tree in memory. Links resolve inside it: an absolute one starts at its root,
// and one that climbs out of the root leads nowhere.
type FS struct{ root *entry }

// entry is a file, directory or link. It is its own fs.FileInfo.
type entry struct {
	name     string
	mode     fs.FileMode
	data     []byte
	dropped  bool // the contents were not kept
	target   string
	parent   *entry
	children map[string]*entry
}

func (e *entry) Name() string       { return e.name }
func (e *entry) Size() int64        { return int64(len(e.data)) }
func (e *entry) Mode() fs.FileMode  { return e.mode }
func (e *entry) ModTime() time.Time { return time.Time{} }
func (e *entry) IsDir() bool        { return e.mode.IsDir() }
func (e *entry) Sys() any           { return nil }

func (e *entry) list() []fs.DirEntry {
	names := slices.Sorted(maps.Keys(e.children))
	return lists.Map(names, func(name string) fs.DirEntry { return fs.FileInfoToDirEntry(e.children[name]) })
}

func (f *FS) lookup(op, name string, followLast bool) (*entry, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	found, err := f.walk(f.root, name, followLast, new(0))
	if err != nil {
		return nil, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return found, nil
}

func (f *FS) walk(at *entry, name string, followLast bool, hops *int) (*entry, error) {
	if strings.HasPrefix(name, "/") {
		at = f.root
	}
	for more := true; more; {
		var part string
		part, name, more = strings.Cut(name, "/")
		next := at.children[part]
		switch {
		case part == "" || part == ".":
			continue
		case part == ".." && at != f.root:
			next = at.parent
		case next == nil:
			return nil, fs.ErrNotExist
		case next.mode&fs.ModeSymlink != 0 && (more || followLast):
			*hops++
			if *hops > maxLinkHops {
				return nil, errLinkLoop
			}
			var err error
			next, err = f.walk(at, next.target, true, hops)
			if err != nil {
				return nil, err
			}
		}
		at = next
	}
	return at, nil
}

// Open implements fs.FS.
func (f *FS) Open(name string) (fs.File, error) {
	found, err := f.lookup("open", name, true)
	if err != nil {
		return nil, err
	}
	if found.dropped {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errNotKept}
	}
	opened := &file{Reader: bytes.NewReader(found.data), info: renamed(found, name)}
	if found.IsDir() {
		return &directory{file: opened, unread: found.list()}, nil
	}
	return opened, nil
}

// ReadDir implements fs.ReadDirFS.
func (f *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	found, err := f.lookup("readdir", name, true)
	if err != nil {
		return nil, err
	}
	if !found.IsDir() {
		return nil, &fs.PathError{Op: "readdir", Path: name, Err: errNotDir}
	}
	return found.list(), nil
}

// Stat implements fs.StatFS.
func (f *FS) Stat(name string) (fs.FileInfo, error) { return f.stat("stat", name, true) }

// Lstat implements fs.ReadLinkFS.
func (f *FS) Lstat(name string) (fs.FileInfo, error) { return f.stat("lstat", name, false) }

func (f *FS) stat(op, name string, followLast bool) (fs.FileInfo, error) {
	found, err := f.lookup(op, name, followLast)
	if err != nil {
		return nil, err
	}
	return renamed(found, name), nil
}

// ReadLink implements fs.ReadLinkFS.
func (f *FS) ReadLink(name string) (string, error) {
	found, err := f.lookup("readlink", name, false)
	if err != nil {
		return "", err
	}
	if found.mode&fs.ModeSymlink == 0 {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
	}
	return found.target, nil
}

// renamed describes an entry under the name it was reached by.
func renamed(e *entry, name string) fs.FileInfo {
	info := *e
	info.name = path.Base(name)
	return &info
}

type file struct {
	*bytes.Reader
	info fs.FileInfo
}

func (f *file) Stat() (fs.FileInfo, error) { return f.info, nil }
func (f *file) Close() error               { return nil }

type directory struct {
	*file
	unread []fs.DirEntry
}

func (d *directory) Read([]byte) (int, error) { return 0, errIsDir }

func (d *directory) ReadDir(n int) ([]fs.DirEntry, error) {
	if n > 0 && len(d.unread) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(d.unread) {
		n = len(d.unread)
	}
	entries := d.unread[:n:n]
	d.unread = d.unread[n:]
	return entries, nil
}
