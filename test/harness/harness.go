// Package harness gives tests the fabricprobe binary, a way to run it, and the captures of real machines.
package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// NoCaptures is the reason a test gives for skipping when the captures folder is absent.
const NoCaptures = "the captures folder is absent (set FABRICPROBE_CAPTURES)"

// The tests expect a host's names and fixes, even where they themselves run in a pod.
func init() { _ = os.Setenv("KUBERNETES_SERVICE_HOST", "") }

// Root returns the project's top folder.
func Root(tb testing.TB) string {
	tb.Helper()
	root, err := FindRoot()
	if err != nil {
		tb.Fatal(err)
	}
	return root
}

// FindRoot returns the nearest folder at or above the working one that holds a go.mod.
var FindRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working folder is outside the project")
})

// Captures returns the folder of captures from real machines, and skips the test if there is none.
func Captures(tb testing.TB) string {
	tb.Helper()
	dir, err := FindCaptures()
	if err != nil {
		tb.Fatal(err)
	}
	if dir == "" {
		tb.Skip(NoCaptures)
	}
	return dir
}

// FindCaptures returns $FABRICPROBE_CAPTURES, which must exist, else ../shared/captures
// beside the project, else "".
func FindCaptures() (string, error) {
	if dir := os.Getenv("FABRICPROBE_CAPTURES"); dir != "" {
		if _, err := os.Stat(dir); err != nil {
			return "", fmt.Errorf("FABRICPROBE_CAPTURES: %w", err)
		}
		return dir, nil
	}
	root, err := FindRoot()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, "..", "shared", "captures")
	if _, err = os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return dir, err
}

// Binary returns the path of the fabricprobe binary: $FABRICPROBE_BIN, which make sets,
// else one built once for this process.
func Binary(tb testing.TB) string {
	tb.Helper()
	path, err := binary()
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("FABRICPROBE_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return Build("./cmd/fabricprobe", nil)
})

// Build compiles a main package, named from the project's top, into bin/test and returns its path.
// env adds to the go command's environment.
func Build(pkg string, env []string, flags ...string) (string, error) {
	root, err := FindRoot()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "test", filepath.Base(pkg))
	unlock, err := Lock(path + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()
	cmd := exec.Command("go", append(append([]string{"build", "-o", path}, flags...), pkg)...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build %s: %w\n%s", pkg, err, out)
	}
	return path, nil
}

// dependOnSources lists every source folder. go test notes what a test reads, so it
// will not reuse a cached result once a program that the test builds has changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name() == "bin" || strings.HasPrefix(entry.Name(), ".")) {
			return fs.SkipDir
		}
		return err
	})
}
