// Package source turns the running machine, or any form of capture, into the facts of a node.
//
// Each format that holds such facts adds itself to the table of formats, in a file of its own.
package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"fabricprobe/internal/formats"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// Stdin is the name that stands for standard input.
const Stdin = "-"

// MaxTextBytes bounds lspci output and snapshots.
const MaxTextBytes = pcie.MaxTextBytes

const wantedForms = "give a snapshot, a folder or tar archive that holds sys/, or the output of `sudo lspci -vvv`, ibstat or their like"

var reader = formats.Reader[*facts.Node]{
	Saved: formats.Snapshot, Accepts: wantedForms,
	MaxBytes: MaxTextBytes, TooLarge: fmt.Errorf("larger than the limit of %d MiB for text and snapshots", MaxTextBytes>>20),
	Unknown: func(_ context.Context, file formats.File) (*facts.Node, error) {
		if len(bytes.TrimSpace(file.Text)) == 0 {
			return nil, errors.New("it is empty")
		}
		if bytes.Contains(file.Text, []byte(" NCCL ")) {
			return nil, errors.New("this is a job's log, which `fabricprobe why` reads")
		}
		return nil, errors.New("this is text of no known kind: " + wantedForms)
	},
}

// nodeFormat is a format that holds facts of a node.
type nodeFormat struct {
	formats.Format
	// provides holds the parts that it can tell of. The others are absent, whatever parse leaves in them.
	provides facts.Part
	parse    formats.Parser[*facts.Node]
}

func addFormat(f nodeFormat) nodeFormat { //nolint:unparam // a variable needs a value
	formats.Add(f.Format, f.read)
	return f
}

func (f nodeFormat) read(ctx context.Context, file formats.File) (*facts.Node, error) {
	node, err := f.parse(ctx, file)
	if err != nil {
		return nil, err
	}
	return node.From(facts.Source{Name: file.Name, Format: f.Name}, f.provides), nil
}

// CheckStdinOnce refuses sources that name standard input twice.
func CheckStdinOnce(names ...string) error {
	if first := slices.Index(names, Stdin); first >= 0 && slices.Contains(names[first+1:], Stdin) {
		return errors.New("standard input (-) can be only one of the sources")
	}
	return nil
}

// Load reads a folder that holds sys/, or a file of any format that holds a node's facts.
func Load(ctx context.Context, name string) (*facts.Node, error) {
	label := name
	if name == Stdin {
		label = "standard input"
	}
	node, err := load(ctx, name, label)
	if err != nil {
		if onPath, ok := errors.AsType[*fs.PathError](err); ok && onPath.Path == name {
			err = onPath.Err
		}
		return nil, fmt.Errorf("%s: %w", label, err)
	}
	node.Label = label
	return node, nil
}

func load(ctx context.Context, name, label string) (*facts.Node, error) {
	if name == Stdin {
		return reader.Read(ctx, label, os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return loadFolder(ctx, name)
	}
	return reader.Read(ctx, label, file)
}

// Decode reads any source but a folder from a stream that has no name.
func Decode(ctx context.Context, from io.Reader) (*facts.Node, error) {
	return reader.Read(ctx, "", from)
}
