package source

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"fabricprobe/internal/decode"
	"fabricprobe/internal/formats"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/kmsg"
	"fabricprobe/probe/internal/read/pasted"
)

// A listing may stand anywhere in a paste, so only the parsers can tell whether there is one.
var _ = formats.Add(formats.Format{
	Name: "the output of a tool", Stage: formats.Unmarked, Matches: func(head []byte) bool { return !isJSON(head) },
}, readPasted)

// A kernel log is read as it goes by, and so has no limit on its size.
var _ = formats.Add(formats.Format{Name: "a kernel log", Stage: formats.Binary, Matches: pasted.StartsWithKernelLog}, readKernelLog)

func readKernelLog(_ context.Context, file formats.File) (*facts.Node, error) {
	sieve, others, gap := pasted.NewSieve(file.Name), []byte(nil), 0
	err := kmsg.EachLine(decode.Text(file.Stream), func(line []byte, _ int) {
		if sieve.Take(line) != kmsg.Other || len(others) > maxBesideLog {
			gap++
			return
		}
		others, gap = append(append(append(others, bytes.Repeat([]byte("\n"), gap)...), line...), '\n'), 0
	})
	if err != nil {
		return nil, err
	}
	return oneNode(file.Name, string(others), sieve)
}

// maxBesideLog bounds the other text in a file that starts as a kernel log, which in a syslog is every other program's.
const maxBesideLog = 16 << 20

func readPasted(_ context.Context, file formats.File) (*facts.Node, error) {
	if dump := pasted.ReadDump(file.Name, file.Text); dump != nil {
		return pasted.Nodes(dump)[0], nil
	}
	sieve := pasted.NewSieve(file.Name)
	for line := range bytes.Lines(file.Text) {
		sieve.Take(line)
	}
	return oneNode(file.Name, string(file.Text), sieve)
}

func oneNode(name, text string, sieve *pasted.Sieve) (*facts.Node, error) {
	sheets, err := pasted.Read(name, text)
	sheets = append(sheets, sieve.Sheets()...)
	switch nodes := pasted.Nodes(sheets); {
	case err != nil && (len(nodes) == 0 || !strings.Contains(text, "NVIDIA bug report")):
		return nil, err
	case len(nodes) == 0:
		return nil, formats.ErrOtherFormat
	case len(nodes) > 1:
		return nil, fmt.Errorf("it holds the output of %d machines or runs; give each its own file, or all to `fabricprobe why`",
			len(nodes))
	default:
		return nodes[0], nil
	}
}
