package source

import (
	"io"
	"io/fs"
	"strings"

	"fabricprobe/internal/lists"
)

// readText returns a small file's text, or nothing if it cannot be read.
func readText(fsys fs.FS, name string) string {
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// readStart returns the start of a file that is slow to read whole, as /proc/cpuinfo is.
func readStart(fsys fs.FS, name string) string {
	const enough = 8 << 10
	file, err := fsys.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, enough))
	return string(data)
}

func exists(fsys fs.FS, name string) bool {
	_, err := fs.Stat(fsys, name)
	return err == nil
}

func listNames(fsys fs.FS, dir string) []string {
	entries, _ := fs.ReadDir(fsys, dir)
	return lists.Map(entries, fs.DirEntry.Name)
}
