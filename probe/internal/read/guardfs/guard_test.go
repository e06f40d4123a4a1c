package guardfs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

// hanging blocks in every read of a file whose name holds a word, until released.
type hanging struct {
	files   fstest.MapFS
	word    string
	release chan struct{}
}

type hangingFile struct {
	fs.File
	release chan struct{}
}

func (h hanging) Open(name string) (fs.File, error) {
	file, err := h.files.Open(name)
	if err == nil && strings.Contains(name, h.word) {
		return hangingFile{file, h.release}, nil
	}
	return file, err
}

func (f hangingFile) Read([]byte) (int, error) {
	<-f.release
	return 0, io.EOF
}

func (f hangingFile) ReadAt(p []byte, _ int64) (int, error) { return f.Read(p) }

const config = "sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/config"

var files = fstest.MapFS{
	"sys/class/infiniband/mlx5_1/fw_ver":  {Data: []byte("1")},
	"sys/class/infiniband/mlx5_1/state":   {Data: []byte("2")},
	"sys/class/infiniband/mlx5_10/fw_ver": {Data: []byte("3")},
	config:                                {Data: []byte("4")},
	"large":                               {Data: make([]byte, MaxFileSize+1)},
}

func TestStuckDeviceCostsOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := hanging{files, "mlx5_1/", make(chan struct{})}
		defer close(inner.release)
		guard, start := New(t.Context(), inner, time.Second), time.Now()
		for _, name := range []string{"fw_ver", "state"} {
			if _, err := guard.ReadFile("sys/class/infiniband/mlx5_1/" + name); !errors.Is(err, ErrStuck) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if data, err := guard.ReadFile("sys/class/infiniband/mlx5_10/fw_ver"); string(data) != "3" {
			t.Errorf("the other device reads %q, %v", data, err)
		}
		want := []Stuck{{"mlx5_1", "sys/class/infiniband/mlx5_1/fw_ver"}}
		if got := guard.Stuck(); !slices.Equal(got, want) || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", got, time.Since(start))
		}
	})
}

func TestStuckConfigReadNamesTheLowestFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := hanging{files, "config", make(chan struct{})}
		defer close(inner.release)
		guard := New(t.Context(), inner, time.Second)
		file, err := guard.Open(config)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if _, err := file.(io.ReaderAt).ReadAt(make([]byte, 4), 0); !errors.Is(err, ErrStuck) || guard.Stuck()[0].Device != "0000:01:00.0" {
			t.Errorf("got %v and %v", err, guard.Stuck())
		}
	})
}

func TestEndOfContextBlamesNoDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := hanging{files, "config", make(chan struct{})}
		defer close(inner.release)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		guard := New(ctx, inner, time.Second)
		if _, err := guard.ReadFile(config); !errors.Is(err, context.DeadlineExceeded) || len(guard.Stuck()) > 0 {
			t.Errorf("got %v and %v", err, guard.Stuck())
		}
	})
}

func TestRefusesALargeFile(t *testing.T) {
	if _, err := New(t.Context(), files, time.Minute).ReadFile("large"); err == nil || !strings.Contains(err.Error(), "larger than 4 MiB") {
		t.Errorf("got %v", err)
	}
}
