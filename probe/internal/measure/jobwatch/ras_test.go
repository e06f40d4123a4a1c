package jobwatch

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/read/running"
)

// listen stands in for RAS. Each query gets the next count for rank 1.
func listen(t *testing.T, counts ...int) (*running.Job, *atomic.Int64) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	queries := new(atomic.Int64)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Read(make([]byte, 100))
			fmt.Fprintf(conn, "Communicators...\nWarnings\n#0-0 (ab) MISMATCH\n 2 ranks have launched up to operation 99\n"+
				" Rank 1 has launched up to operation %d -- GPU 0 managed by process 7 on node 10.0.0.2\n", counts[queries.Add(1)-1])
			_ = conn.Close()
		}
	}()
	self := proc.Of(os.DirFS("/"), os.Getpid())
	member := &running.Process{Process: self, Files: self.OpenFiles(), Env: map[string]string{"NCCL_RAS_ADDR": listener.Addr().String()}}
	return &running.Job{Job: watched.Job{Ranks: make([]watched.Rank, 1)}, Members: []*running.Process{member}}, queries
}

func TestARankLagsOnlyIfTwoQueriesAgree(t *testing.T) {
	for lagging, counts := range [][]int{{3, 4}, {3, 3}} {
		job, _ := listen(t, counts...)
		if log := readRAS(t.Context(), job); len(log.Of(joblog.Lagging)) != lagging || len(log.Unread) > 0 {
			t.Errorf("the counts %v give %+v", counts, log)
		}
	}
}

func TestAnothersListenerIsNotAsked(t *testing.T) {
	job, queries := listen(t, 3)
	job.Members[0].Files = nil
	if log := readRAS(t.Context(), job); queries.Load() > 0 || len(log.Unread) != 1 {
		t.Errorf("%d queries gave %+v", queries.Load(), log)
	}
}
