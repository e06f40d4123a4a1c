// Package machine builds test machines: sysfs trees with true config-space
// bytes. It shares no code with the readers that it tests.
//
// Build a machine, change any field to plant a fault, then call FS or Write.
package machine

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// Machine is a node under construction.
type Machine struct {
	// Name is the host name.
	Name string
	// ConfigBytes cuts config space short: 64 is what a user without root reads.
	ConfigBytes int
	// IOMMU is the type of every function's IOMMU group, such as "identity" or
	// "DMA-FQ". Empty means no IOMMU.
	IOMMU string
	// CPUsPerNode numbers the CPUs: NUMA node n has those from n*CPUsPerNode.
	CPUsPerNode int

	functions []*Function
	files     fstest.MapFS
}

// New returns a machine with no devices.
func New(name string) *Machine {
	return &Machine{Name: name, ConfigBytes: 4096, CPUsPerNode: 16, files: fstest.MapFS{}}
}

// File sets a file, named from the root as in "proc/cmdline". It wins over a generated one.
func (m *Machine) File(name, content string) { putFile(m.files, name, content) }

// Symlink makes name a relative link to target. Both are named from the root.
func (m *Machine) Symlink(name, target string) { putLink(m.files, name, target) }

// Remove drops what File and Symlink put at or below name.
func (m *Machine) Remove(name string) {
	maps.DeleteFunc(m.files, func(file string, _ *fstest.MapFile) bool {
		return file == name || strings.HasPrefix(file, name+"/")
	})
}

// FS returns the machine's files as they stand, rooted above sys/.
func (m *Machine) FS() fstest.MapFS {
	files := fstest.MapFS{"sys/bus/pci/devices": {Mode: fs.ModeDir | 0o755}}
	putFile(files, "proc/sys/kernel/hostname", m.Name+"\n")
	for i, f := range m.functions {
		f.render(files, i)
	}
	maps.Copy(files, m.files)
	return files
}

// Write puts the machine's files in a temporary folder, and returns it.
func (m *Machine) Write(tb testing.TB) string {
	tb.Helper()
	root := tb.TempDir()
	for name, file := range m.FS() {
		if err := write(filepath.Join(root, name), file); err != nil {
			tb.Fatal(err)
		}
	}
	return root
}

func write(name string, file *fstest.MapFile) error {
	if file.Mode.IsDir() {
		return os.MkdirAll(name, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	if file.Mode&fs.ModeSymlink != 0 {
		return os.Symlink(string(file.Data), name)
	}
	return os.WriteFile(name, file.Data, file.Mode.Perm())
}

func putFile(files fstest.MapFS, name, content string) {
	files[name] = &fstest.MapFile{Data: []byte(content), Mode: 0o644}
}

func putLink(files fstest.MapFS, name, target string) {
	from, to := strings.Split(path.Dir(name), "/"), strings.Split(target, "/")
	for len(from) > 0 && len(to) > 1 && from[0] == to[0] {
		from, to = from[1:], to[1:]
	}
	relative := strings.Repeat("../", len(from)) + path.Join(to...)
	files[name] = &fstest.MapFile{Data: []byte(relative), Mode: fs.ModeSymlink | 0o777}
}
