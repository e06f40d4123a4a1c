// Package atomicfile writes a file whole or not at all, and never through a symbolic link,
// which matters when root writes into a folder that others can write to.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// inputs holds the files that Protect was given, each with what it is.
var inputs sync.Map

type fileID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) fileID {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}
}

// Protect keeps this process from replacing a file that it reads, under any name. what follows "it is".
func Protect(info fs.FileInfo, what string) { inputs.LoadOrStore(idOf(info), what) }

// Write replaces the file at path with data. A new file gets mode 0644 less the umask; an old one keeps its mode and owner.
// /dev/null takes anything, for those who want only the exit status.
func Write(path string, data []byte) error {
	if path == os.DevNull {
		return nil
	}
	temp, err := createBeside(path)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return cannotWrite(path, err)
	}
	return nil
}

// Check reports whether Write could write path, so that a long run need not end in a lost result.
func Check(path string) error {
	if path == os.DevNull {
		return nil
	}
	temp, err := createBeside(path)
	if err != nil {
		return err
	}
	return errors.Join(temp.Close(), os.Remove(temp.Name()))
}

func createBeside(path string) (*os.File, error) {
	old, err := replaceable(path)
	if err != nil {
		return nil, cannotWrite(path, err)
	}
	mode := fs.FileMode(0o644)
	if old != nil {
		mode = old.Mode().Perm()
	}
	dir, _ := filepath.Split(path)
	temp, err := os.OpenFile(dir+".fabricprobe-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, cannotWrite(path, err)
	}
	if old == nil {
		return temp, nil
	}
	_ = temp.Chmod(mode) // Undoes the umask, where the file system has modes.
	if owner, _ := old.Sys().(*syscall.Stat_t); temp.Chown(int(owner.Uid), int(owner.Gid)) != nil {
		if made, err := temp.Stat(); err != nil || made.Sys().(*syscall.Stat_t).Uid != owner.Uid {
			_, _ = temp.Close(), os.Remove(temp.Name())
			return nil, cannotWrite(path, fmt.Errorf("it belongs to user %d", owner.Uid))
		}
	}
	return temp, nil
}

// replaceable returns the file at path, or nil if there is none.
func replaceable(path string) (fs.FileInfo, error) {
	switch old, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case old.Mode()&fs.ModeSymlink != 0:
		return nil, errors.New("it is a symbolic link")
	case !old.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	default:
		if what, read := inputs.Load(idOf(old)); read {
			return nil, fmt.Errorf("it is %s: name another file", what)
		}
		return old, nil
	}
}

// cannotWrite names the user's path, and not the temporary file's.
func cannotWrite(path string, err error) error {
	if onTemp, ok := errors.AsType[*fs.PathError](err); ok {
		err = onTemp.Err
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
