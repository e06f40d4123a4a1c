package logs

import (
	"bytes"
	"cmp"
	"strings"

	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
)

var (
	workFields = pattern.New(`^WorkNCCL\(SeqNum=(\d+), OpType=(\w+)(?:, NumelIn=(\d+)|, TensorShape=\[([\d, ]*))?`)
	workCounts = pattern.New(`^ast enqueued (?:NCCL )?work: (-?\d+), last completed (?:NCCL )?work: (-?\d+)`)
	// ofTheLibraries finds the exceptions that only pass on a failure of communication, or of another process.
	ofTheLibraries = pattern.New(`^(\w+\.)*(nccl\w+|Dist\w+|ChildFailed|Process(Exited|Raised)|Signal|CalledProcess|Rendezvous\w*|` +
		`BrokenPipe|` +
		`Connection\w*|EOF|Timeout|Ray\w+|Actor\w+|Engine\w+|Cancelled)(Error|Exception)\b|NCCL|Socket Timeout|[gG]loo|` +
		`Connection (reset|closed)|` +
		`Broken pipe|Engine core init|Worker failed|DataLoader worker .* (exited|by signal: Terminated)`)
	// ofAGPU finds those that pass on a GPU's error in other words than PyTorch's "CUDA error: ".
	ofAGPU = pattern.New(`(?:CUDA driver error|HIP error|cuDNN error|Error \[CUDA\]|\bCUDA_ERROR_\w+|\bcudaError\w+): ([\w -]+)`)
)

// torchLines bounds the lines of one rank that give its progress.
const torchLines = 16

// call takes the collective that a rank was in when it gave up.
func (s *scanner) call(line []byte, at int) {
	by := speakerAt(line, at)
	if by.Rank == joblog.NoRank || s.enough(by.Who, "call", 1) {
		return
	}
	if fields := workFields.First(string(after(line, at))); fields[0] != "" {
		s.Calls = append(s.Calls, joblog.Call{
			Who: by.Who, Place: s.place, Number: number(fields[1]), Op: opName(fields[2]), Size: strings.Clone(fields[3] + fields[4]),
			InSubgroup: by.inSubgroup,
		})
	}
}

func opName(text string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(text, "nccl:"), "_", ""))
}

type progressKey struct {
	rank  int
	group string
}

func (s *scanner) progress(line []byte, at int) {
	by := speakerAt(line, at)
	if by.Rank == joblog.NoRank || s.enough(by.Who, "progress", torchLines) {
		return
	}
	if counts := workCounts.First(string(after(line, at))); counts[0] != "" {
		s.note("PyTorch")
		s.hear(by)
		s.addProgress(joblog.Progress{
			Who: by.Who, Place: s.place, Group: cmp.Or(by.group, "0"), Enqueued: number(counts[1]), Completed: number(counts[2]),
		})
	}
}

// addProgress keeps the furthest that a rank is known to have got.
func (r *Reader) addProgress(p joblog.Progress) {
	key := progressKey{p.Rank, p.Group}
	if i, known := r.progress[key]; !known && len(r.Progress) < maxEvents {
		r.progress[key], r.Progress = len(r.Progress), append(r.Progress, p)
	} else if known && p.Enqueued > r.Progress[i].Enqueued {
		r.Progress[i] = p
	}
}

// exception takes the last line of a Python traceback. at is that of the "Error" or "Exception" that ends its name.
func (s *scanner) exception(line []byte, at int) {
	start := at
	for start > 0 && at-start < 120 && isHostByte(line[start-1]) {
		start--
	}
	if start == at && line[at+1] == 'r' { // "Error: " alone is anyone's.
		return
	}
	by := speakerAt(line, start)
	if by.message != start && len(line) < longLine {
		return
	}
	if s.place.Line <= s.ignoreUntil {
		s.ignoreUntil = 0
		return
	}
	if s.enough(by.Who, "exception", 2*eventsEach) {
		return
	}
	by.message = start
	e := s.newEvent(joblog.Exception, "PyTorch", by, line, start)
	// What follows the message on a line that has lost its breaks is not part of it.
	const usualMessage = 100
	if e.Detail = e.Text; len(line) > 4*longLine {
		e.Detail = strings.ToValidUTF8(e.Text[:min(len(e.Text), usualMessage)], "")
	}
	switch fault := ofAGPU.First(e.Detail)[1]; {
	case ofTheLibraries.In(e.Detail) && !strings.Contains(e.Detail, "ConnectionPool("): // A web server is no peer.
		e.Kind = joblog.LibraryFailed
	case strings.HasPrefix(e.Detail, "KeyboardInterrupt"): // That is how people end a hang.
		e.Kind = joblog.Waiting
	case fault != "":
		e.Kind, e.Detail = kindOfCUDAFailure(fault, ""), fault
		s.watchAfter(e)
	default:
		s.watchAfter(e)
	}
}

// bareException takes one that has no message.
func (s *scanner) bareException(line []byte, at int) {
	if !bytes.ContainsAny(bytes.TrimSpace(line[at:]), " :") {
		s.exception(line, at)
	}
}

func (s *scanner) failedHost(line []byte, at int) {
	if words := strings.Fields(string(after(line, at))); len(words) > 2 && isHostName(words[2]) {
		s.failed.Host = shortHost(words[2])
	}
}

func (s *scanner) failedRank(line []byte, at int) {
	if words := strings.Fields(string(after(line, at))); len(words) > 2 && isNumber(words[2]) {
		s.failed.Rank = number(words[2])
	}
}

var hydraRank = pattern.New(`(?:RANK (\d+) )?PID (\d+) RUNNING AT (\S+)`)

func (s *scanner) terminatedRank(line []byte, at int) {
	if found := hydraRank.First(string(after(line, max(0, at-len("RANK 1000000 PID 10000000"))))); found[0] != "" {
		s.terminated = joblog.Who{Host: shortHost(found[3]), PID: number(found[2]), Rank: joblog.NoRank}
		if found[1] != "" {
			s.terminated.Rank = number(found[1])
		}
	}
}
