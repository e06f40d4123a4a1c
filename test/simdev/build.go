package simdev

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"fabricprobe/test/harness"
)

//go:embed c
var librarySources embed.FS

var (
	library = sync.OnceValues(func() (string, error) { return compileLibrary() })
	// With the real library's soname, this one satisfies dlopen, and the real symbols stay out of reach.
	oldLibrary = sync.OnceValues(func() (string, error) {
		return compileLibrary("-DOLD_LIBRARY", "-Wl,-soname,libibverbs.so.1")
	})
	// NCCL calls dlopen and dlvsym, which pass a preloaded library by.
	ncclLibrary = sync.OnceValues(func() (string, error) {
		return compileLibrary("-DFOR_NCCL", "-Wl,-Bsymbolic", "-Wl,--version-script=nccl.map")
	})
)

func compileLibrary(flags ...string) (string, error) {
	return Compile(librarySources, "c", append(flags, "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,defs")...)
}

// Compile builds the C files in one folder of sources, and returns the path of the result.
// The result is kept in the user's cache folder, under a hash of the files and flags.
func Compile(sources fs.FS, dir string, flags ...string) (string, error) {
	files, err := fs.Sub(sources, dir)
	if err != nil {
		return "", err
	}
	names, err := fs.Glob(files, "*.*")
	if err != nil {
		return "", err
	}
	command := []string{cmp.Or(os.Getenv("CC"), "cc"), "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-pthread", "-Wall",
		"-Wextra", "-Werror"}
	var contents []byte
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return "", err
		}
		contents = append(contents, text...)
		if path.Ext(name) == ".c" {
			command = append(command, name)
		}
	}
	command = slices.Concat(command, flags)
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Append(contents, runtime.GOARCH, command))
	return buildOnce(filepath.Join(cache, "fabricprobe", "simdev", fmt.Sprintf("%x", key[:8])), files, command)
}

// buildOnce holds a lock, since the test binaries of several packages start together.
func buildOnce(dir string, files fs.FS, command []string) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	unlock, err := harness.Lock(filepath.Join(dir, "lock"))
	if err != nil {
		return "", err
	}
	defer unlock()
	result, work := filepath.Join(dir, "simdev"), filepath.Join(dir, "src")
	if _, err := os.Stat(result); err == nil {
		return result, nil
	}
	if err := os.RemoveAll(work); err != nil {
		return "", err
	}
	if err := os.CopyFS(work, files); err != nil {
		return "", err
	}
	compiler := exec.CommandContext(context.Background(), command[0], append(command[1:], "-o", "a.out")...)
	compiler.Dir = work
	if output, err := compiler.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", compiler, err, output)
	}
	return result, os.Rename(filepath.Join(work, "a.out"), result)
}
