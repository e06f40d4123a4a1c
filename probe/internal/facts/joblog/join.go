package joblog

import (
	"errors"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
)

// Join returns one log of all that several say, of which any may be nil.
func Join(logs ...*Log) *Log {
	all := &Log{}
	for _, l := range logs {
		if l == nil {
			continue
		}
		all.Read, all.Unread, all.Size = append(all.Read, l.Read...), lists.AddNew(all.Unread, l.Unread...), max(all.Size, l.Size)
		all.Processes, all.Events = append(all.Processes, l.Processes...), append(all.Events, l.Events...)
		all.Progress, all.Calls = append(all.Progress, l.Progress...), append(all.Calls, l.Calls...)
		all.Versions, all.Bindings = lists.AddNew(all.Versions, l.Versions...), append(all.Bindings, l.Bindings...)
		for _, b := range l.Benchmarks {
			if b.Launch >= 0 {
				b.Launch += len(all.Launches)
			}
			all.Benchmarks = append(all.Benchmarks, b)
		}
		all.Launches = append(all.Launches, l.Launches...)
	}
	return all
}

// MaxRanks bounds the ranks of a log.
const MaxRanks = 1 << 17

// Validate holds a log from a peer or a file, which may be nil, to what checks rely on.
func (l *Log) Validate() error {
	switch {
	case l == nil:
	case slices.Contains(l.Processes, nil) || slices.Contains(l.Events, nil):
		return errors.New("a process or an event is null")
	case l.Size > MaxRanks:
		return fmt.Errorf("a job has more than the limit of %d ranks", MaxRanks)
	}
	return nil
}
