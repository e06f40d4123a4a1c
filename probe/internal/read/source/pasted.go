package source

import (
	"bytes"
	"context"
	"fmt"

	"fabricprobe/internal/formats"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/pasted"
)

// A listing may stand anywhere in a paste, so only the parsers can tell whether there is one.
var _ = formats.Add(formats.Format{
	Name: "the output of a tool", Stage: formats.Unmarked, Matches: func(head []byte) bool { return !isJSON(head) },
}, readPasted)

func readPasted(_ context.Context, file formats.File) (*facts.Node, error) {
	sheets, err := pasted.Read(file.Name, string(file.Text))
	switch nodes := pasted.Nodes(sheets); {
	case err != nil && (len(nodes) == 0 || !bytes.Contains(file.Text, []byte("NVIDIA bug report"))):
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
