package rdmadev

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
)

// directory reads the attributes of one sysfs directory and remembers the first real failure.
type directory struct {
	fsys  fs.FS
	path  string
	first *error
}

func openDir(fsys fs.FS, name string) directory {
	return directory{fsys: fsys, path: name, first: new(error)}
}

func (d directory) sub(name string) directory {
	d.path = path.Join(d.path, name)
	return d
}

// text reads an attribute whose failure matters. One that is absent, as in a partial capture, is
// empty and no failure.
func (d directory) text(name string) string {
	data, err := fs.ReadFile(d.fsys, path.Join(d.path, name))
	d.note(err)
	return strings.TrimSpace(string(data))
}

// optional reads an attribute that healthy drivers may refuse, such as an unused GID slot.
func (d directory) optional(name string) string {
	data, err := fs.ReadFile(d.fsys, path.Join(d.path, name))
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

func (d directory) linkName(name string) string {
	target, err := fs.ReadLink(d.fsys, path.Join(d.path, name))
	if err != nil {
		return ""
	}
	return path.Base(target)
}

func (d directory) list(name string) []string {
	entries, err := fs.ReadDir(d.fsys, path.Join(d.path, name))
	d.note(err)
	return lists.Map(entries, fs.DirEntry.Name)
}

// numbered lists the entries whose names are numbers, in ascending order.
func (d directory) numbered(name string) []int {
	var numbers []int
	for _, entry := range d.list(name) {
		if n, err := strconv.ParseUint(entry, 10, 16); err == nil {
			numbers = append(numbers, int(n))
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func (d directory) note(err error) {
	if err != nil && *d.first == nil && !errors.Is(err, fs.ErrNotExist) {
		*d.first = err
	}
}

func (d directory) failure() string {
	if *d.first == nil {
		return ""
	}
	return (*d.first).Error()
}
