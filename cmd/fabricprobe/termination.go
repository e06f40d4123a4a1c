package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"fabricprobe/cmd/fabricprobe/internal/render"
	"fabricprobe/probe"
)

// reportLine returns a report's one line, without the newline.
func reportLine(report *probe.Report) (string, error) {
	var line bytes.Buffer
	err := render.Write(&line, report, "line", false)
	return strings.TrimSpace(line.String()), err
}

// writeTermination adds a report's one line to the file of --termination-log. The kubelet mounts that file, so it cannot be replaced.
func writeTermination(path string, report *probe.Report) error {
	if path == "" {
		return nil
	}
	line, err := reportLine(report)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o666)
	if err == nil {
		_, err = fmt.Fprintln(file, line)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("--termination-log: %w", err)
	}
	return nil
}
