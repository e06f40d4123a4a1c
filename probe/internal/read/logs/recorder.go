package logs

import (
	"cmp"
	"errors"
	"path"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

// IsPickle reports whether a file starts as a pickle of protocol 2 to 5 does.
func IsPickle(head []byte) bool {
	return len(head) >= 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5
}

var rankInName = pattern.New(`(\d+)(?:\.[a-z]+)*$`)

// ReadDump takes a dump of PyTorch's flight recorder. Only its name says which rank it is of.
func (r *Reader) ReadDump(source string, data []byte) error {
	dump, err := unpickle(string(data))
	if err != nil {
		return err
	}
	if dump.get("entries").items == nil && dump.get("pg_config").items == nil {
		return errors.New("this pickle is no dump of PyTorch's flight recorder")
	}
	digits := rankInName.First(path.Base(source))[1]
	if !isNumber(digits) {
		return errors.New("a flight recorder's dump has its rank only at the end of its name, and this name has none")
	}
	r.Note(source, "flight recorder dump")
	who, place := joblog.Who{Rank: number(digits)}, joblog.Place{Source: source}
	for _, group := range dump.get("pg_config").pairs {
		r.Size = max(r.Size, min(strings.Count(group.get("ranks").text, ",")+1, maxProcesses))
	}
	for _, calls := range lists.GroupBy(dump.get("entries").list(), groupOf) {
		r.takeCalls(who, place, dump, lists.Filter(calls, func(entry value) bool { return entry.get("is_p2p").number == 0 }))
	}
	return nil
}

func groupOf(entry value) string {
	if names := entry.get("process_group").list(); len(names) > 0 {
		return names[0].text
	}
	return strconv.FormatInt(entry.get("pg_id").number, 10)
}

// takeCalls takes one group's collectives: how far they got, and the first few that had not finished.
func (r *Reader) takeCalls(who joblog.Who, place joblog.Place, dump value, calls []value) {
	const unfinishedKept = 4
	if len(calls) == 0 {
		return
	}
	numberOf := func(entry value) int {
		return int(max(entry.get("collective_seq_id").number, entry.get("seq_id").number))
	}
	progress := joblog.Progress{Who: who, Place: place, Group: strings.Clone(groupOf(calls[0])), Completed: -1}
	// An entry's own state is kept up only if timing is on.
	if done := dump.get("pg_status").get(strconv.FormatInt(calls[0].get("pg_id").number,
		10)).get("last_completed_collective"); done != (value{}) {
		progress.Completed = cmp.Or(int(done.number), number(done.text))
	}
	for _, entry := range calls {
		progress.Enqueued = max(progress.Enqueued, numberOf(entry))
		if entry.get("state").text == "completed" {
			progress.Completed = max(progress.Completed, numberOf(entry))
		}
	}
	r.addProgress(progress)
	for _, entry := range calls {
		// The last finished one too: of two that do not match, one may finish.
		if n := numberOf(entry); n >= progress.Completed && n <= max(progress.Completed, 0)+unfinishedKept && len(r.Calls) < maxEvents {
			op, _, _ := strings.Cut(entry.get("profiling_name").text, " ")
			r.Calls = append(r.Calls, joblog.Call{
				Who: who, Place: place, Group: progress.Group, Number: n, Op: strings.Clone(opName(op)), Size: inputSize(entry),
			})
		}
	}
}

func inputSize(entry value) string {
	const most = 64
	total := int64(0)
	for _, tensor := range entry.get("input_sizes").list()[:min(most, len(entry.get("input_sizes").list()))] {
		elements := int64(1)
		for _, length := range tensor.list()[:min(most, len(tensor.list()))] {
			elements *= length.number
		}
		total += elements
	}
	size := strconv.FormatInt(total, 10)
	if types := entry.get("input_dtypes").list(); len(types) > 0 {
		size += " " + types[0].text
	}
	return size
}
