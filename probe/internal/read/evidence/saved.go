package evidence

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/internal/decode"
	"fabricprobe/internal/formats"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/source"
)

// savedVersion changes only when a field changes its meaning. New fields do not change it.
const savedVersion, maxSavedBytes = 1, 512 << 20

// saved is the file of `why --save`.
type saved struct {
	Version int         `json:"fabricprobe_evidence"`
	Log     *joblog.Log `json:"log"`
	// Nodes are snapshots.
	Nodes    []json.RawMessage `json:"nodes,omitempty"`
	Live     bool              `json:"live,omitempty"`
	Watched  []*watched.Node   `json:"watched,omitempty"`
	SlurmJob string            `json:"slurm_job,omitempty"`
	StillFor time.Duration     `json:"still_for_ns,omitempty"`
}

// Save writes the evidence whole or not at all.
func (e *Evidence) Save(path string) error {
	file := saved{Version: savedVersion, Log: e.Log, Live: e.Live, Watched: e.Watched, SlurmJob: e.SlurmJob, StillFor: e.StillFor}
	for _, node := range e.Nodes {
		snapshot, err := source.EncodeSnapshot(node)
		if err != nil {
			return err
		}
		file.Nodes = append(file.Nodes, snapshot)
	}
	data, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'))
}

func isSaved(head []byte) bool {
	text, _ := io.ReadAll(decode.Text(bytes.NewReader(head)))
	return formats.Evidence.Matches(bytes.TrimSpace(text))
}

func (g *gatherer) readSaved(name string, text io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(text, maxSavedBytes+1))
	if len(data) > maxSavedBytes {
		return fmt.Errorf("it is larger than the limit of %d MiB", maxSavedBytes>>20)
	}
	var file saved
	err = cmp.Or(err, json.Unmarshal(data, &file))
	err = cmp.Or(err, file.Log.Validate())
	found := &Evidence{Log: file.Log, Live: file.Live, Watched: file.Watched, SlurmJob: file.SlurmJob, StillFor: file.StillFor}
	for _, node := range file.Watched {
		err = cmp.Or(err, node.Validate())
	}
	for _, snapshot := range file.Nodes {
		node, nodeErr := source.DecodeSnapshot(snapshot)
		found.Nodes, err = append(found.Nodes, node), cmp.Or(err, nodeErr)
	}
	switch {
	case file.Version > savedVersion:
		return fmt.Errorf("the evidence has version %d and this build reads up to %d: use a newer fabricprobe", file.Version, savedVersion)
	case err != nil:
		return fmt.Errorf("the evidence is damaged or cut short: %w", err)
	}
	g.saved = append(g.saved, found)
	g.Note(name, "saved evidence")
	return nil
}
