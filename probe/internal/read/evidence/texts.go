package evidence

import (
	"context"
	"fmt"
	"io"

	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/read/logs"
)

// EndBytes is how much is read of each end of a running job's output.
const EndBytes = 16 << 20

// Texts gathers the output of a job that is, or just was, running. None of it need be of a known kind.
type Texts struct{ gatherer }

// NewTexts returns one that has read nothing.
func NewTexts() *Texts { return &Texts{gatherer{Reader: logs.NewReader()}} }

// Add reads a log, a dump or a reply.
func (t *Texts) Add(ctx context.Context, name string, from io.Reader) {
	t.readFile(ctx, name, "", from)
}

// AddEnds is Add for only the start and the end of a long file.
func (t *Texts) AddEnds(ctx context.Context, name string, file *io.SectionReader) {
	if file.Size() <= 2*EndBytes {
		t.Add(ctx, name, file)
		return
	}
	t.Add(ctx, name, io.NewSectionReader(file, 0, EndBytes))
	t.Add(ctx, EndOf(name), io.NewSectionReader(file, file.Size()-EndBytes, EndBytes))
}

// EndOf names the last part of a text, whose lines are counted from where it starts.
func EndOf(name string) string { return fmt.Sprintf("the last %d MiB of %s", EndBytes>>20, name) }

// Log returns what the texts say. Commands that a script echoes are left out, since the job itself shows its settings.
func (t *Texts) Log() *joblog.Log {
	log := t.Finish()
	log.Launches = nil
	return log
}
