package observe

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/affinity"
)

func TestEachUserHasSoManySlots(t *testing.T) {
	const user = 1<<32 - 2
	path := filepath.Join(t.TempDir(), "slots")
	take := func(user uint32) *os.File {
		t.Helper()
		slot, err := takeSlot(path, user)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = slot.Close() })
		return slot
	}
	var last *os.File
	for range maxTracersPerUser {
		last = take(user)
	}
	if _, err := takeSlot(path, user); err == nil || !strings.Contains(err.Error(), "may run 16 tracers") {
		t.Errorf("one slot too many gave %v", err)
	}
	take(user - 1)
	if err := last.Close(); err != nil {
		t.Fatal(err)
	}
	take(user)
}

func TestAddressesGoOnlyToWhoMayReadThemInProc(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("changing users and namespaces needs root")
	}
	const user = 65533
	for name, c := range map[string]struct {
		setgid bool
		want   uint64
	}{"plain": {false, 1}, "setgid": {true, 0}} {
		events := []affinity.Event{{By: affinity.Task{PID: startAs(t, user, c.setgid)}, Address: 1}}
		if hideAddresses(events, user); events[0].Address != c.want {
			t.Errorf("a %s program's address became %d", name, events[0].Address)
		}
	}
}

// startAs returns a running process of the user's. With setgid its two group IDs differ, as that bit would make them.
func startAs(t *testing.T, user int, setgid bool) int {
	t.Helper()
	id, group := strconv.Itoa(user), strconv.Itoa(user)
	if setgid {
		group = "1"
	}
	cmd := exec.CommandContext(t.Context(), "setpriv", "--reuid", id, "--rgid", id, "--egid", group, "--clear-groups", "yes")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	if _, err := out.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	return cmd.Process.Pid
}

func TestLibcIsNeverTheCaller(t *testing.T) {
	for file, want := range map[string]string{"libc.so.6": "", "libc-2.28.so": "", "libpthread-2.28.so": "", "libcuda.so.1": "libcuda.so.1"} {
		e := affinity.Event{By: affinity.Task{PID: 1}, Address: 5}
		if (Libraries{1: {{End: 10, File: file}}}).Name(&e); e.Library != want {
			t.Errorf("code in %s was named %q", file, e.Library)
		}
	}
}
