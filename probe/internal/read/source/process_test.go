package source

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"fabricprobe/probe/internal/facts"
)

// ancestry makes process 1 the parent of 2, 2 of 3 and so on. Each entry is "COMMAND UID MEMLOCK".
func ancestry(entries ...string) map[string]string {
	files := map[string]string{}
	for i, entry := range entries {
		words, capabilities := strings.Fields(entry), "0"
		if words[1] == "0" {
			capabilities = "1ffffffffff"
		}
		files[fmt.Sprint("proc/", i+1, "/status")] = fmt.Sprintf("Name:\t%s\nPPid:\t%d\nUid:\t%s\t%[3]s\t%[3]s\t%[3]s\nCapEff:\t%s\n",
			words[0], i, words[1], capabilities)
		files[fmt.Sprint("proc/", i+1, "/limits")] = fmt.Sprintf("Max locked memory  %s  unlimited  bytes\n", words[2])
	}
	return files
}

func TestInvokingUserIsFoundAboveSudo(t *testing.T) {
	for _, c := range []struct {
		chain   []string
		pid     int
		ipcLock bool
	}{
		{[]string{"sshd 0 1", "bash 1000 65536", "sudo 0 1", "sudo 0 1", "bash 0 1", "fabricprobe 0 unlimited"}, 2, false},
		{[]string{"bash 1000 1", "fabricprobe 1000 65536"}, 2, false},
		{[]string{"sshd 0 1", "bash 0 1", "sudo 0 1", "fabricprobe 0 65536"}, 4, true},
		{[]string{"bash 1000 1", "setuid-helper 0 1", "fabricprobe 0 65536"}, 3, true},
	} {
		user, err := findUser(textFiles(ancestry(c.chain...)), len(c.chain))
		if err != nil || user.PID != c.pid || user.IPCLock != c.ipcLock || user.Memlock != 65536 || user.MemlockHard != facts.Unlimited {
			t.Errorf("%q gives %+v, %v", c.chain, user, err)
		}
	}
}

func TestRootOfAUserNamespaceKeepsItsLimit(t *testing.T) {
	files := ancestry("python 0 65536")
	files["proc/1/uid_map"] = "         0       1000          1\n"
	if job, err := readProcess(textFiles(files), 1, facts.RoleJob); err != nil || job.IPCLock {
		t.Errorf("got %+v, %v", job, err)
	}
}

func TestFileModesDecideAccess(t *testing.T) {
	user := process{Process: facts.Process{UID: 1000}, groups: []int{50}}
	for _, c := range []struct {
		mode         fs.FileMode
		owner, group int
		want         bool
	}{
		{0o666, 0, 0, true}, {0o600, 0, 0, false}, {0o664, 0, 0, false},
		{0o660, 0, 50, true}, {0o600, 1000, 0, true}, {0o066, 1000, 50, false},
	} {
		if got := user.mayReadWrite(c.mode, c.owner, c.group); got != c.want {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}
