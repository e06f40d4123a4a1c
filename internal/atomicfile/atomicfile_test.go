package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestWriteReplacesAndKeepsTheMode(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "report")
	if err := os.WriteFile(path, []byte("old and longer"), 0o600); err != nil {
		t.Fatal(err)
	}
	const mode = 0o664
	if err := os.Chmod(path, mode); err != nil {
		t.Fatal(err)
	}
	defer syscall.Umask(syscall.Umask(0o077))
	if err := Check(path); err != nil {
		t.Fatal(err)
	}
	if err := Write(path, []byte("new")); err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	left, _ := os.ReadDir(dir)
	if string(got) != "new" || info.Mode().Perm() != mode || len(left) != 1 {
		t.Errorf("got %q, mode %v, %d files", got, info.Mode(), len(left))
	}
}

func TestDevNullTakesAnythingAndStaysADevice(t *testing.T) {
	if err := errors.Join(Check(os.DevNull), Write(os.DevNull, []byte("x"))); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(os.DevNull); err != nil || info.Mode().IsRegular() {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestWriteRefusesWhatIsNotAPlainFile(t *testing.T) {
	dir := t.TempDir()
	target := filepath.Join(dir, "target")
	if err := os.Symlink(target, filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"link": "symbolic link", ".": "not a regular file", "no/such": "no such file"} {
		if err := Write(filepath.Join(dir, name), []byte("x")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	if _, err := os.Stat(target); err == nil {
		t.Error("the link's target was written")
	}
}
