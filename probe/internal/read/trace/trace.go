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
	"time"

	"fabricprobe/affinity"
	"fabricprobe/internal/formats"
)

const (
	format = "fabricprobe-bind-trace"
	// Version is the version of the format.
	Version      = 1
	maxLineBytes = 1 << 20
)

// Mode says what was traced.
type Mode string

// The modes.
const (
	Command Mode = "command" // a command that the audit started
	Copies  Mode = "copies"  // the ranks that a launcher started, each through a copy of the audit
	Attach  Mode = "pid"     // a job that was already running
	Watch   Mode = "watch"   // every job on the node, or in one cgroup
)

// Header is a trace's first line.
type Header struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
	// Start is Time on the events' clock.
	Start    time.Duration     `json:"start_ns"`
	Mode     Mode              `json:"mode"`
	Topology affinity.Topology `json:"topology"`
	// Method says how calls were caught. If none could be, NoCalls says why.
	Method  string `json:"method,omitempty"`
	NoCalls string `json:"no_calls,omitempty"`
	// Copies is how many copies the launcher started on the node, if it said.
	Copies int `json:"copies,omitempty"`
	// Cpuset holds the CPUs that the leading copy could have been bound to.
	Cpuset affinity.Set `json:"cpuset,omitzero"`
	// OwnOnly is set if other users' processes could not be seen.
	OwnOnly bool           `json:"own_only,omitempty"`
	Expect  []affinity.Set `json:"expect,omitempty"`
}

// Writer writes a trace. After an error it writes nothing more, and Flush returns that error.
type Writer struct {
	buffer  *bufio.Writer
	encoder *json.Encoder
	err     error
}

// NewWriter starts a trace with its header.
func NewWriter(to io.Writer, header Header) *Writer {
	header.Format, header.Version = format, Version
	buffer := bufio.NewWriterSize(to, 64<<10)
	w := &Writer{buffer: buffer, encoder: json.NewEncoder(buffer)}
	w.err = w.encoder.Encode(header)
	return w
}

// Write adds an event.
func (w *Writer) Write(e *affinity.Event) {
	if w.err == nil {
		w.err = w.encoder.Encode(e)
	}
}

// Flush hands on what is buffered.
func (w *Writer) Flush() error {
	if w.err == nil {
		w.err = w.buffer.Flush()
	}
	return w.err
}

// Reader reads a trace.
type Reader struct {
	Header Header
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
	if r.Header.Topology.Online.IsZero() || !slices.Contains([]Mode{Command, Copies, Attach, Watch}, r.Header.Mode) {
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
