package decode

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestOnlyAByteOrderMarkChangesTheBytes(t *testing.T) {
	for in, want := range map[string]string{
		"": "", "a": "a", "\ufeffa\ufeff": "a\ufeff", "caf\xe9": "caf\xe9", "a\x00b\x00": "a\x00b\x00",
		"\xff\xfea\x00\xe9\x00": "aé", "\xfe\xff\x00a\xd8\x3d\xde\x00": "a\U0001f600",
	} {
		if got, err := io.ReadAll(Text(iotest.OneByteReader(strings.NewReader(in)))); err != nil || string(got) != want {
			t.Errorf("%q gives %q, %v; want %q", in, got, err, want)
		}
	}
}

func TestTheLimitHoldsBeforeAndAfterDecoding(t *testing.T) {
	const limit = 10
	for in, want := range map[string]error{
		"0123456789":                               nil,
		"0123456789a":                              ErrTooLarge,
		"\xff\xfe" + strings.Repeat("a\x00", 4):    nil,
		"\xff\xfe" + strings.Repeat("a\x00", 5):    ErrTooLarge,
		"\xff\xfe" + strings.Repeat("\xac\x20", 4): ErrTooLarge, // each takes three bytes in UTF-8
	} {
		for _, size := range []int{0, 1, len(in)} {
			if _, err := ReadAll(strings.NewReader(in), int64(size), limit); !errors.Is(err, want) {
				t.Errorf("%q, said to have %d bytes: got %v, want %v", in, size, err, want)
			}
		}
	}
}
