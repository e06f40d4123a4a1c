// Package formats is the one table of the kinds of file that commands are given, and the one way to read them.
//
// The rows here have no parser: they are recognised only to be refused by name. The package that can read a
// format adds its row, with the parser.
package formats

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"slices"
	"sync"

	"fabricprobe/internal/decode"
)

// Format is a kind of file.
type Format struct {
	// Name follows "this is", as in "a zip archive".
	Name  string
	Stage Stage
	// Matches recognises the format by a file's first 4 KiB.
	Matches func(head []byte) bool
	// Advice says what to do with a file that is refused. By default, Reader.Accepts does.
	Advice string
	// readBy and writtenBy go with the formats of fabricprobe's own files.
	readBy, writtenBy string
}

// Stage says when a format is tried, and on what. All but the binary ones get text, without its leading blanks.
type Stage int

// The stages, in their order.
const (
	Binary      Stage = iota - 3
	otherBinary       // binary formats with no parser, and last of them anything that is no text
	saved             // fabricprobe's own files, which every command names
	Marked            // text that Matches can tell; the default
	Unmarked          // text that only its parser can tell
)

// File is what a parser gets, decompressed.
type File struct {
	// Name is the path, or what stands for it.
	Name string
	// Stream holds the bytes of a binary format, or the text for a Reader that sets no MaxBytes. Otherwise Text does.
	Stream io.Reader
	Text   []byte
}

// Parser reads one format. It returns ErrOtherFormat for a Text that turns out to be of another.
type Parser[T any] func(context.Context, File) (T, error)

// ErrOtherFormat passes a file on to the next format that matches it.
var ErrOtherFormat = errors.New("the file is of another format")

type row struct {
	Format
	parser any // a Parser of some type, or nil
}

// Add puts a format in the table, in place of any row of that name. Call it from a package-level variable.
func Add[T any](format Format, parse Parser[T]) Format {
	table = append(slices.DeleteFunc(table, func(r row) bool { return r.Name == format.Name }), row{format, parse})
	slices.SortStableFunc(table, func(a, b row) int { return cmp.Compare(a.Stage, b.Stage) })
	return format
}

// The files that fabricprobe writes.
var (
	Snapshot = Format{
		Name: "a snapshot", Stage: saved, Matches: startsLike(`^\{\s*"fabricprobe_snapshot":`),
		readBy: "`fabricprobe node --from` judges", writtenBy: "a snapshot is written by `fabricprobe node --save FILE`",
	}
	Trace = Format{
		Name: "a binding trace", Stage: saved, Matches: StartsWith(`{"format":"fabricprobe-bind-trace"`),
		readBy: "`fabricprobe bind --from` judges", writtenBy: "a trace is written by `fabricprobe bind --save FILE`",
	}
	Evidence = Format{
		Name: "the evidence of a job", Stage: saved, Matches: startsLike(`^\{\s*"fabricprobe_evidence":`), readBy: "`fabricprobe " +
			"why` judges",
	}
	Report = Format{
		Name: "a report", Stage: saved, Matches: startsLike(`(?s)^\{.*"verdict":`),
		readBy: "`fabricprobe report` prints", writtenBy: "a report is saved with `--json -o FILE`",
	}
)

var table = []row{
	binary("an xz file", pipeIn("xz"), "\xfd7zXZ\x00"),
	binary("a zstd file", pipeIn("zstd"), "\x28\xb5\x2f\xfd"),
	binary("an lz4 file", pipeIn("lz4"), "\x04\x22\x4d\x18"),
	binary("a zip archive", unpack, "PK\x03\x04"),
	binary("a 7z archive", unpack, "7z\xbc\xaf\x27\x1c"),
	binary("a RAR archive", unpack, "Rar!"),
	binary("a program", "", "\x7fELF"),
	binary("a PDF document", "", "%PDF"),
	binary("a picture", "", "\x89PNG", "\xff\xd8\xff"),
	{Format: Format{Name: "binary data of no known kind", Stage: otherBinary, Matches: holdsNUL}},

	{Format: Snapshot}, {Format: Trace}, {Format: Evidence}, {Format: Report},
	{Format: Format{
		Name: "a report as text", Stage: saved, Matches: startsLike(`^(PASS|INCOMPLETE|WARN|FAIL)  [a-z]+[ :]`), readBy: "no command reads",
	}},
}

const unpack = "unpack it and give the folder or file inside"

func pipeIn(program string) string {
	return "pipe it in with `" + program + " -dc FILE |` and give - as the source"
}

func binary(name, advice string, magic ...string) row {
	return row{Format: Format{Name: name, Stage: otherBinary, Matches: StartsWith(magic...), Advice: advice}}
}

// StartsWith matches a file that starts with any of the marks.
func StartsWith(marks ...string) func([]byte) bool {
	return func(head []byte) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) })
	}
}

func startsLike(pattern string) func([]byte) bool {
	const firstFields = 512
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(head []byte) bool { return compiled().Match(head[:min(len(head), firstFields)]) }
}

// holdsNUL looks at the text, since the bytes of UTF-16 are full of zeros.
func holdsNUL(head []byte) bool {
	if bytes.IndexByte(head, 0) < 0 {
		return false
	}
	text, _ := io.ReadAll(decode.Text(bytes.NewReader(head)))
	return bytes.IndexByte(text, 0) >= 0
}
