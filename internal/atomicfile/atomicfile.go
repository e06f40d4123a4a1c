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
)

// Write replaces the file at path with data. A new file gets mode 0644 less the umask; an old one keeps its mode.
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
	mode, keepMode := fs.FileMode(0o644), false
	switch old, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, cannotWrite(path, err)
	case old.Mode()&fs.ModeSymlink != 0:
		return nil, cannotWrite(path, errors.New("it is a symbolic link"))
	case !old.Mode().IsRegular():
		return nil, cannotWrite(path, errors.New("it is not a regular file"))
	default:
		mode, keepMode = old.Mode().Perm(), true
	}
	dir, _ := filepath.Split(path)
	temp, err := os.OpenFile(dir+".fabricprobe-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, cannotWrite(path, err)
	}
	if keepMode {
		_ = temp.Chmod(mode) // Undoes the umask, where the file system has modes.
	}
	return temp, nil
}

// cannotWrite names the user's path, and not the temporary file's.
func cannotWrite(path string, err error) error {
	if onTemp, ok := errors.AsType[*fs.PathError](err); ok {
		err = onTemp.Err
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
