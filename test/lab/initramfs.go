package lab

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/cavaliergopher/cpio"

	"fabricprobe/test/harness"
)

var initProgram = sync.OnceValues(func() (string, error) {
	return harness.Build("./test/lab/internal/labinit", []string{"CGO_ENABLED=0", "GOARCH=amd64"}, "-ldflags=-s")
})

// writeInitramfs packs the guests' init with the modules that it loads.
func writeInitramfs(path string, k kernel) error {
	program, err := initProgram()
	if err != nil {
		return err
	}
	modules, err := filepath.Glob(k.path("boot/*.ko"))
	if err != nil {
		return err
	}
	var image bytes.Buffer
	archive := cpio.NewWriter(&image)
	for _, file := range append(modules, program) {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		header := cpio.Header{Name: filepath.Base(file), Mode: cpio.TypeReg | 0o755, Size: int64(len(data))}
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), os.WriteFile(path, image.Bytes(), 0o644))
}
