// Package trace reads and writes binding traces: a header, then one event a line, all in JSON.
// A live audit and a replay both judge nothing but these.
package trace

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"fabricprobe/affinity"
	"fabricprobe/internal/formats"
	"fabricprobe/probe/internal/facts/history"
)

const (
	format = "fabricprobe-bind-trace"
	// Version is the version of the format.
	Version      = 1
	maxLineBytes = 1 << 20
)

// Writer writes a trace. After an error it writes nothing more, and Flush returns that error.
type Writer struct {
	buffer  *bufio.Writer
	encoder *json.Encoder
}

// NewWriter starts a trace with its header.
func NewWriter(to io.Writer, header history.Header) *Writer {
	header.Format, header.Version = format, Version
	buffer := bufio.NewWriterSize(to, 64<<10)
	w := &Writer{buffer: buffer, encoder: json.NewEncoder(buffer)}
	_ = w.encoder.Encode(header) // The buffer keeps a failed write for Flush.
	return w
}

// Write adds an event.
func (w *Writer) Write(e *affinity.Event) { _ = w.encoder.Encode(e) }

// Flush hands on what is buffered.
func (w *Writer) Flush() error { return w.buffer.Flush() }

// Reader reads a trace.
type Reader struct {
	Header history.Header
	lines  *bufio.Reader
	line   int
}

var opener = formats.Reader[*Reader]{Saved: formats.Add(formats.Trace, readHeader), Unknown: readHeader}

// NewReader reads a trace's header. The trace may be compressed with gzip or bzip2.
func NewReader(ctx context.Context, from io.Reader) (*Reader, error) {
	return opener.Read(ctx, "", from)
}

func readHeader(_ context.Context, file formats.File) (*Reader, error) {
	r := &Reader{lines: bufio.NewReaderSize(file.Stream, maxLineBytes)}
	line, err := r.nextLine()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	// The head is read alone first, so that a later format is named as such and not as a type error.
	var head struct {
		Format  string `json:"format"`
		Version int    `json:"version"`
	}
	if json.Unmarshal(line, &head) != nil || head.Format != format || head.Version < 1 {
		return nil, errors.New("not a trace saved with bind --save")
	}
	if head.Version > Version {
		return nil, fmt.Errorf("the trace has version %d and this build reads up to %d: use a newer fabricprobe", head.Version, Version)
	}
	if err := json.Unmarshal(line, &r.Header); err != nil {
		return nil, fmt.Errorf("line 1 is damaged: %w", err)
	}
	if r.Header.Topology.Online.IsZero() || !slices.Contains(history.Modes, r.Header.Mode) {
		return nil, errors.New("line 1 is damaged: it lacks the online CPUs or a known mode")
	}
	return r, nil
}

// Next returns the next event, or io.EOF. Half a last line, as a killed writer leaves, is no error.
func (r *Reader) Next() (affinity.Event, error) {
	var e affinity.Event
	line, readErr := r.nextLine()
	if readErr != nil && !errors.Is(readErr, io.EOF) {
		return e, readErr
	}
	err := json.Unmarshal(line, &e)
	switch {
	case err != nil && readErr != nil:
		return affinity.Event{}, io.EOF
	case err != nil:
		return e, fmt.Errorf("line %d is damaged: %w", r.line, err)
	case e.Kind == "":
		return e, fmt.Errorf("line %d is no event: it has no kind", r.line)
	}
	return e, nil
}

// nextLine skips blank lines.
func (r *Reader) nextLine() ([]byte, error) {
	for {
		r.line++
		line, err := r.lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			return nil, fmt.Errorf("line %d is longer than the %d MiB that a trace's line may have", r.line, maxLineBytes>>20)
		}
		line = bytes.TrimSpace(line)
		if err != nil || len(line) > 0 {
			return line, err
		}
	}
}
