package formats

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/encoded"
)

var errTooLarge = errors.New("too large")

func unknown(context.Context, File) (string, error) { return "unknown", nil }

var whole = Reader[string]{Saved: Trace, Accepts: "give another", MaxBytes: 1 << 16, TooLarge: errTooLarge, Unknown: unknown}

// read returns the result, or else the error's text.
func read(t *testing.T, reader Reader[string], data []byte) string {
	t.Helper()
	got, err := reader.Read(t.Context(), "name", bytes.NewReader(data))
	if err != nil {
		return err.Error()
	}
	return got
}

func addForTest[T any](t *testing.T, format Format, parse Parser[T]) {
	before := slices.Clone(table)
	t.Cleanup(func() { table = before })
	Add(format, parse)
}

func TestEveryRowWithoutAParserIsRefusedByName(t *testing.T) {
	samples := map[string]string{
		"an xz file": "\xfd7zXZ\x00", "a zstd file": "\x28\xb5\x2f\xfd", "an lz4 file": "\x04\x22\x4d\x18", "a zip archive": "PK\x03\x04",
		"a 7z archive": "7z\xbc\xaf\x27\x1c", "a RAR archive": "Rar!", "a program": "\x7fELF\x00", "a PDF document": "%PDF",
		"a picture": "\xff\xd8\xff", "binary data of no known kind": "a\x00b",
		"a snapshot": "\n{ \"fabricprobe_snapshot\": 1", "a binding trace": `{"format":"fabricprobe-bind-trace"`,
		"a report": `{"schema": 1, "verdict":`, "a report as text": "PASS  node n1", "the evidence of a job": `{"fabricprobe_evidence":`,
	}
	quiet := whole
	quiet.Accepts = ""
	for _, format := range table {
		sample := []byte(samples[format.Name])
		got := read(t, whole, sample)
		if after, named := strings.CutPrefix(got, "this is "+format.Name); !named || !strings.ContainsAny(after[:1], ":,") {
			t.Errorf("%s: got %q", format.Name, got)
		}
		if got := read(t, quiet, sample); (got == "unknown") == (format.Stage == saved) {
			t.Errorf("%s, for a reader that names only fabricprobe's files: got %q", format.Name, got)
		}
	}
	if !slices.IsSortedFunc(table, func(a, b row) int { return int(a.Stage - b.Stage) }) {
		t.Error("the table is not in the order of its stages")
	}
}

func TestAParserTakesOverARefusedFormatInEveryForm(t *testing.T) {
	addForTest(t, Format{Name: "a RAR archive", Matches: StartsWith("CA ")}, func(_ context.Context, file File) (string, error) {
		if file.Stream == nil {
			return file.Name + " holds " + string(file.Text), nil
		}
		text, err := io.ReadAll(file.Stream)
		return file.Name + " streams " + string(text), err
	})
	text := "CA 'é' CA type" + strings.Repeat(".", 2*headBytes)
	for name, data := range encoded.Forms(t, []byte(text)) {
		if got := read(t, whole, data); got != "name holds "+text {
			t.Errorf("%s: got %.60q", name, got)
		}
		if got := read(t, Reader[string]{}, data); got != "name streams "+text {
			t.Errorf("%s, as a stream: got %.60q", name, got)
		}
	}
	_, err := Reader[int]{Accepts: "give a number"}.Read(t.Context(), "", strings.NewReader(text))
	if err == nil || err.Error() != "this is a RAR archive: give a number" {
		t.Errorf("a reader of something else got %v", err)
	}
}

func TestUnmarkedTextIsLeftToItsParser(t *testing.T) {
	addForTest(t, Format{Name: "a needle", Stage: Unmarked, Matches: StartsWith("")}, func(_ context.Context, file File) (string, error) {
		if !bytes.Contains(file.Text, []byte("needle")) {
			return "", ErrOtherFormat
		}
		return "found", nil
	})
	for text, want := range map[string]string{"hay needle": "found", "hay": "unknown"} {
		if got := read(t, whole, []byte(text)); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestCompressedFilesKeepToTheLimitAndSayWhenTheyAreCut(t *testing.T) {
	atLimit := encoded.Gzip(t, bytes.Repeat([]byte("y"), int(whole.MaxBytes)))
	// This is what `printf 'PASS  node n1' | bzip2` writes.
	const bzipped = "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\x7e\x7a\x5e\x3d\x00\x00\x02\x9f\x00\x40\x00\x20\x00\x20\x00\x48" +
		"\x00\x06\x01\xa0\x00\x31\x06\x4c\x41\x01\x82\x05\xad\x12\xa4\x74\xfc\x5d\xc9\x14\xe1\x42\x41\xf9\xe9\x78\xf4"
	for _, c := range []struct {
		data []byte
		want string
	}{
		{atLimit, "unknown"},
		{encoded.Gzip(t, bytes.Repeat([]byte("y"), int(whole.MaxBytes)+1)), "too large"},
		{atLimit[:5], "the compressed file is cut short"},
		{atLimit[:len(atLimit)-4], "the compressed file is cut short"},
		{[]byte(bzipped), "this is a report as text"},
		{[]byte(bzipped[:20]), "the compressed file is cut short"},
	} {
		if got := read(t, whole, c.data); !strings.HasPrefix(got, c.want) {
			t.Errorf("%d bytes give %q, want %q", len(c.data), got, c.want)
		}
	}
}

func TestAStreamEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	reader := Reader[int64]{Unknown: func(_ context.Context, file File) (int64, error) {
		cancel()
		return io.Copy(io.Discard, file.Stream)
	}}
	blankLines := encoded.Gzip(t, bytes.Repeat([]byte("\n"), 1<<20))
	if n, err := reader.Read(ctx, "", bytes.NewReader(blankLines)); !errors.Is(err, context.Canceled) || n > 4*headBytes {
		t.Errorf("got %v after %d bytes", err, n)
	}
}
