package formats

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"fabricprobe/internal/decode"
)

// headBytes covers a tar header, and a text's first lines.
const headBytes = 4096

// Reader reads every format whose parser gives a T.
type Reader[T any] struct {
	// Saved is the format in which fabricprobe writes a T.
	Saved Format
	// Accepts says what to give instead of another program's file. If it is empty, those go to Unknown.
	Accepts string
	// MaxBytes bounds a text, which is then read whole, and TooLarge is the error for a larger one.
	MaxBytes int64
	TooLarge error
	// Unknown gets the text that no format takes.
	Unknown Parser[T]
}

// Read recognises a file by its content, which may be compressed with gzip or bzip2, and parses or refuses it.
func (r Reader[T]) Read(ctx context.Context, name string, from io.Reader) (none T, _ error) {
	ended := func() error { return context.Cause(ctx) }
	content, size, err := decompress(from, ended)
	if err != nil {
		return none, explainCut(err)
	}
	head, err := peek(content)
	if err != nil {
		return none, explainCut(err)
	}
	// An archive words its own "cut short".
	if value, err := r.try(ctx, File{Name: name, Stream: content}, head, Binary, otherBinary); !errors.Is(err, ErrOtherFormat) {
		return value, err
	}
	file, head, err := r.asText(cutExplainer{content}, size)
	if err != nil {
		return none, err
	}
	file.Name, head = name, bytes.TrimSpace(head)
	if value, err := r.try(ctx, file, head[:min(len(head), headBytes)], saved, Unmarked); !errors.Is(err, ErrOtherFormat) {
		return value, err
	}
	return r.Unknown(ctx, file)
}

// try gives a file to the formats of some stages, until one parses or refuses it.
func (r Reader[T]) try(ctx context.Context, file File, head []byte, first, last Stage) (none T, _ error) {
	for _, format := range table {
		parse, readable := format.parser.(Parser[T])
		switch {
		case format.Stage < first || format.Stage > last || !format.Matches(head):
		case readable:
			if value, err := parse(ctx, file); !errors.Is(err, ErrOtherFormat) {
				return value, err
			}
		case format.Stage == saved:
			return none, fmt.Errorf("this is %s, which %s; %s", format.Name, format.readBy, r.Saved.writtenBy)
		case r.Accepts != "" && format.Stage != Unmarked:
			return none, fmt.Errorf("this is %s: %s", format.Name, cmp.Or(format.Advice, r.Accepts))
		}
	}
	return none, ErrOtherFormat
}

// asText returns the file, and as much of its start as has been read.
func (r Reader[T]) asText(content io.Reader, size int64) (File, []byte, error) {
	if r.MaxBytes == 0 {
		stream := bufio.NewReaderSize(decode.Text(content), headBytes)
		head, err := peek(stream)
		return File{Stream: stream}, head, err
	}
	text, err := decode.ReadAll(content, size, r.MaxBytes)
	if errors.Is(err, decode.ErrTooLarge) {
		err = r.TooLarge
	}
	return File{Text: text}, text, err
}

// decompress returns a file's content, and its size if that is known. Reading it fails once ended does.
func decompress(from io.Reader, ended func() error) (content *bufio.Reader, size int64, err error) {
	buffered := func(r io.Reader) *bufio.Reader { return bufio.NewReaderSize(interruptible{r, ended}, headBytes) }
	raw := buffered(from)
	switch magic, _ := raw.Peek(len("BZh")); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		unzipped, err := gzip.NewReader(raw)
		return buffered(unzipped), 0, err
	case string(magic) == "BZh":
		return buffered(bzip2.NewReader(raw)), 0, nil
	}
	if file, ok := from.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			size = info.Size()
		}
	}
	return raw, size, nil
}

func peek(stream *bufio.Reader) ([]byte, error) {
	head, err := stream.Peek(headBytes)
	if errors.Is(err, io.EOF) {
		return head, nil
	}
	return head, err
}

// interruptible ends a long read, such as of a compressed archive, once its context has.
type interruptible struct {
	io.Reader
	ended func() error
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ended(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

type cutExplainer struct{ io.Reader }

func (r cutExplainer) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	return n, explainCut(err)
}

func explainCut(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the compressed file is cut short")
	}
	return err
}

// Unpack returns a file's content, which may be compressed with gzip or bzip2, and the start of that.
func Unpack(ctx context.Context, from io.Reader) (content io.Reader, head []byte, err error) {
	buffered, _, err := decompress(from, func() error { return context.Cause(ctx) })
	if err == nil {
		head, err = peek(buffered)
	}
	return cutExplainer{buffered}, head, explainCut(err)
}

// NotText returns the error that refuses a binary file or a saved report by name, or nil for other text.
func NotText(head []byte) error {
	for _, format := range table {
		if format.Stage == otherBinary && format.Matches(head) {
			return errors.New(strings.TrimSuffix("this is "+format.Name+": "+format.Advice, ": "))
		} else if format.Stage == saved && format.Name != Snapshot.Name && format.Matches(head) {
			return fmt.Errorf("this is %s, which %s", format.Name, format.readBy)
		}
	}
	return nil
}
