package bindcheck

import (
	"testing"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts/history"
)

func TestStarvation(t *testing.T) {
	queued := func(rank *thread, rivals ...affinity.Rival) {
		rank.wait(4 * time.Second)
		rank.emit(affinity.Event{Kind: affinity.Queued, Waited: 2 * time.Second, Rivals: rivals}).exitBusy()
	}
	stranger := affinity.Rival{PID: 9, Name: "gzip", Cgroup: "/job_7", Ran: 2 * time.Second}
	memory := func(bytes map[int]int64) func(*story) {
		return func(s *story) { s.launch("0")[0].emit(affinity.Event{Kind: affinity.Memory, NodeBytes: bytes}) }
	}
	checkStories(t, history.Command, []storyCase{
		{"a stranger", "warn contended rank 1", func(s *story) { queued(s.launch("0", "1")[1], stranger) }},
		{"nobody to be seen", "info contended rank 1", func(s *story) { queued(s.launch("0", "1")[1]) }},
		{"a trace from before rivals were looked for", "", func(s *story) {
			rank := s.launch("0")[0]
			s.wait(4 * time.Second)
			rank.exitBusy()
		}},
		{"the job's own rank", "warn overlap rank 0,rank 1", func(s *story) {
			ranks := s.launch("0", "0")
			queued(ranks[1], affinity.Rival{PID: ranks[0].PID, Ran: 2 * time.Second})
		}},
		{"near memory", "", memory(map[int]int64{0: 8 << 30, 2: 1 << 30})},
		{"a little far memory", "", memory(map[int]int64{2: 1 << 20})},
		{"memory on the other socket", "warn far-memory rank 0", memory(map[int]int64{0: 1 << 30, 2: 8 << 30})},
		{"memory on the next node", "info far-memory rank 0", memory(map[int]int64{1: 8 << 30})},
	})

	s := newStory(history.Command)
	queued(s.launch("0", "1")[1], stranger)
	checktest.Says(t, s.judge().Result, "Rank 1 lost 50% of its time on CPU 1, to process 9 (gzip) of /job_7.")

	s = newStory(history.Command)
	queued(s.launch("0", "1")[1].emit(affinity.Event{Kind: affinity.Capped, Quota: &affinity.Quota{CPUs: 0.5, Periods: 40, Throttled: 39}}))
	checktest.Want(t, s.judge().Result, "warn host.cpu-quota rank 1")

	// Of two ranks that never queue, one uses the quota and the other sleeps.
	s = newStory(history.Command)
	ranks := s.launch("0", "1")
	s.wait(4 * time.Second)
	for i, ran := range []time.Duration{ms, 400 * ms} {
		ranks[i].emit(affinity.Event{Kind: affinity.Capped, Quota: &affinity.Quota{CPUs: 0.1, Periods: 40, Throttled: 39}})
		ranks[i].emit(affinity.Event{Kind: affinity.Exit, Ran: ran})
	}
	checktest.Want(t, s.judge().Result, "warn host.cpu-quota rank 1")
}
