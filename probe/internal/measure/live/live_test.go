package live

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"fabricprobe/probe/internal/read/source"

	"golang.org/x/sys/unix"
)

func TestLiveJobIsSeenWithItsOwnLimitsAndLibraries(t *testing.T) {
	libraries := t.TempDir()
	if err := os.WriteFile(libraries+"/libnccl-net-test.so", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	job := exec.CommandContext(t.Context(), "sleep", "60")
	job.Env = []string{"LD_LIBRARY_PATH=" + libraries, "SECRET=hunter2"}
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	pid := job.Process.Pid
	if err := unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 4096, Max: 8192}, nil); err != nil {
		t.Fatal(err)
	}
	node, err := Read(t.Context(), pid)
	if err != nil {
		t.Fatal(err)
	}
	if got := node.Job(); got == nil || got.Memlock != 4096 || got.MemlockHard != 8192 || got.Command != "sleep" {
		t.Errorf("the job reads as %+v", got)
	}
	encoded, err := source.EncodeSnapshot(node)
	if err != nil {
		t.Fatal(err)
	}
	if snapshot := string(encoded); !strings.Contains(snapshot, "libnccl-net-test.so") || strings.Contains(snapshot, "hunter2") {
		t.Errorf("want the job's plugin and none of its environment:\n%s", snapshot)
	}

	if err := job.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = job.Wait()
	if _, err := Read(t.Context(), pid); err == nil || !strings.Contains(err.Error(), "no running process") {
		t.Errorf("for a process that has ended, got %v", err)
	}
}
