// Package tarfs holds a tar archive of sysfs in memory as a file system. Nothing is written to
// disk, and no name or link in the archive can reach a file outside it.
package tarfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Limits bounds what an archive may cost.
type Limits struct {
	Entries  int   // files, directories and links
	Unpacked int64 // all contents, kept or not
	Kept     int64 // the names and contents held in memory
	// Keep says whether a file's contents are wanted. Other files are listed but cannot be opened.
	Keep func(name string, size int64) bool
}

// maxName is PATH_MAX.
const maxName = 4096

// Load reads an uncompressed tar stream.
func Load(r io.Reader, limits Limits) (*FS, error) {
	l := loader{limits: limits, root: &entry{name: ".", mode: fs.ModeDir | 0o555}}
	// Headers count too, or an archive could be endless without holding any file.
	stream := &io.LimitedReader{R: r, N: limits.Unpacked}
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if err == nil || errors.Is(err, tar.ErrInsecurePath) {
			err = l.add(header, archive)
		}
		switch {
		case stream.N <= 0:
			return nil, l.tooLarge()
		case errors.Is(err, io.EOF):
			return &FS{root: l.root}, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errors.New("the archive is cut short")
		case err != nil:
			return nil, err
		}
	}
}

// Enter returns the tree below one of the root's directories, which links cannot leave.
func (f *FS) Enter(name string) (*FS, bool) {
	top := f.root.children[name]
	if top == nil || !top.IsDir() {
		return nil, false
	}
	return &FS{root: top}, true
}

type loader struct {
	limits           Limits
	root             *entry
	headers, entries int
	unpacked, kept   int64
}

func (l *loader) tooLarge() error {
	return fmt.Errorf("the archive unpacks to more than the limit of %d MiB", l.limits.Unpacked>>20)
}

func (l *loader) add(header *tar.Header, contents io.Reader) error {
	if len(header.Name) > maxName || len(header.Linkname) > maxName {
		return fmt.Errorf("the archive has a name longer than %d bytes", maxName)
	}
	if slices.Contains(strings.Split(header.Name, "/"), "..") {
		return fmt.Errorf("the archive's entry %q climbs out of its folder with \"..\"", header.Name)
	}
	if header.Size > l.limits.Unpacked-l.unpacked {
		return l.tooLarge()
	}
	l.unpacked += max(header.Size, 0)
	l.headers++
	if name := clean(header.Name); name != "" && header.Typeflag != tar.TypeXGlobalHeader {
		if err := l.fill(l.place(name), header, contents); err != nil {
			return err
		}
	}
	if max(l.entries, l.headers) > l.limits.Entries {
		return fmt.Errorf("the archive has more than the limit of %d entries", l.limits.Entries)
	}
	if l.kept > l.limits.Kept {
		return fmt.Errorf("the archive's sys/ and proc/ hold more than the limit of %d MiB", l.limits.Kept>>20)
	}
	return nil
}

func clean(name string) string { return path.Clean("/" + name)[1:] }

// place finds or makes an entry without following links: whatever stands in the way of a later
// entry becomes a directory.
func (l *loader) place(name string) *entry {
	at := l.root
	for part := range strings.SplitSeq(name, "/") {
		if at.children == nil {
			*at = entry{name: at.name, parent: at.parent, mode: fs.ModeDir | 0o555, children: map[string]*entry{}}
		}
		next := at.children[part]
		if next == nil {
			next = &entry{name: strings.Clone(part), parent: at}
			at.children[next.name] = next
			l.entries++
			l.kept += int64(len(part))
		}
		at = next
	}
	return at
}

func (l *loader) fill(e *entry, header *tar.Header, contents io.Reader) error {
	if len(e.children) > 0 {
		return nil
	}
	*e = entry{name: e.name, parent: e.parent, mode: 0o444}
	switch header.Typeflag {
	case tar.TypeDir:
		e.mode = fs.ModeDir | 0o555
	case tar.TypeSymlink:
		e.mode, e.target = fs.ModeSymlink|0o777, header.Linkname
		l.kept += int64(len(e.target))
	case tar.TypeLink:
		if original, err := (&FS{root: l.root}).lookup("link", clean(header.Linkname), false); err == nil && !original.IsDir() {
			e.mode, e.data, e.dropped, e.target = original.mode, original.data, original.dropped, original.target
		}
	case tar.TypeReg, tar.TypeGNUSparse:
		e.dropped = !l.limits.Keep(clean(header.Name), header.Size)
		if e.dropped {
			return nil
		}
		e.data = make([]byte, header.Size)
		l.kept += header.Size
		_, err := io.ReadFull(contents, e.data)
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	return nil
}
