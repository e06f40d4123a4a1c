package trace

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/history"
	"fabricprobe/test/encoded"
	"fabricprobe/test/transcript"
)

// No one job fills every field, so these lines are made up. They hold what released builds write: add to them, and change nothing.
func TestVersion1KeepsEveryFieldAndWord(t *testing.T) {
	transcript.Survives(t, []byte(`{"format":"fabricprobe-bind-trace","version":1,"host":"n1","time":"2026-01-02T03:04:05Z","start_ns":1,
		"mode":"copies","method":"m","no_calls":"n","copies":2,"cpuset":"0-1","own_only":true,"expect":["0","1"],
		"topology":{"online":"0-1","offline":"2","isolated":"1","cores":["0-1"],"packages":[{"id":1,"cpus":"0-1"}],"nodes":[{"id":1,"cpus":"0-1"}]}}`), new(history.Header))
	transcript.Survives(t, []byte(`{"kind":"call","ns":2,"began_ns":1,"pid":3,"tid":4,"name":"a","parent":5,"mask":"0","by":{"pid":6,"tid":7,"name":"b"},
		"before":"1","asked":"0,2","errno":22,"missing":8,"library":"l","via":"v","address":9,"program":"p","former_tid":10,"ranks":{"RANK":1},
		"ran_ns":11,"waited_ns":12,"signal":9,"cgroup":"/c","device":{"name":"d","address":"0000:01:00.0","near":"0"},"count":13}`), new(affinity.Event))

	if modes := history.Modes; !slices.Equal(modes, []history.Mode{"command", "copies", "pid", "watch"}) {
		t.Errorf("the modes are now %q", modes)
	}
	kinds := []affinity.EventKind{
		affinity.Fork, affinity.Exec, affinity.Call, affinity.Move, affinity.Exit, affinity.Host, affinity.Found,
		affinity.Sample, affinity.Open, affinity.Online, affinity.Lost, affinity.Blind, affinity.Tick, affinity.End,
	}
	if !slices.Equal(kinds, []affinity.EventKind{"fork", "exec", "call", "move", "exit", "host", "found", "sample", "open", "online", "lost", "blind", "tick", "end"}) {
		t.Errorf("the kinds of event are now %q", kinds)
	}
}

func TestEveryFormGivesTheSameEvents(t *testing.T) {
	var saved bytes.Buffer
	writer := NewWriter(&saved, history.Header{Host: "n1", Mode: history.Command, Topology: affinity.Topology{Online: affinity.Of(0)}})
	const events = 500
	for pid := range events {
		writer.Write(&affinity.Event{Kind: affinity.Fork, Parent: pid})
	}
	if err := writer.Flush(); err != nil {
		t.Fatal(err)
	}
	for name, data := range encoded.Forms(t, saved.Bytes()) {
		reader, err := NewReader(t.Context(), bytes.NewReader(data))
		if err != nil || reader.Header.Host != "n1" {
			t.Fatalf("%s: got %+v, %v", name, reader, err)
		}
		for pid := range events {
			if event, err := reader.Next(); err != nil || event.Parent != pid {
				t.Fatalf("%s: event %d is %+v, %v", name, pid, event, err)
			}
		}
		if _, err := reader.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: after the last event, got %v", name, err)
		}
	}
}
