package proc

import (
	"io/fs"
	"testing"
	"testing/fstest"
	"time"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe/internal/facts"
)

func TestAProcessIsReadFromItsFiles(t *testing.T) {
	fsys := fstest.MapFS{}
	for name, text := range map[string]string{
		"status":            "Name:\tpython\nPPid:\t3\nUid:\t1000\t0\t0\t7\nGid:\t100\t0\t0\t8\nGroups:\t4 27 \nCapEff:\t4000\n",
		"limits":            "Max open files  1024  4096  files\nMax locked memory  65536  unlimited  bytes\n",
		"environ":           "A=1\x00B=two words",
		"uid_map":           "         0       1000          1\n",
		"maps":              "10-20 r--p 0 0:0 1 /lib/a.so\n20-30 r-xp 0 0:0 1 /lib/a b.so (deleted)\n30-40 r-xp 0 0:0 0 [vdso]\n",
		"task/9/stat":       "9 (a) b) Z 3 0 0 0 0 2097152 0",
		"task/9/schedstat":  "5 6 7",
		"task/100/stat":     "100 (cut short) R 3",
		"task/20/schedstat": "",
	} {
		fsys["proc/20/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	for name, target := range map[string]string{"exe": "/bin/python3 (deleted)", "fd/10": "/dev/nvidia0", "fd/2": "/dev/null"} {
		fsys["proc/20/"+name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
	}
	p, all := Of(fsys, 20), func(values ...any) []any { return values }
	status := Status{Name: "python", Parent: 3, UID: 7, GID: 8, RealUID: 1000, RealGID: 100, Groups: []int{4, 27}, Capabilities: 1 << 14}
	for name, c := range map[string]struct{ got, want any }{
		"PIDs":      {PIDs(fsys), []int{20}},
		"Status":    {all(p.Status()), all(status, nil)},
		"Command":   {p.Command(), "python"},
		"Memlock":   {all(p.Memlock()), all(int64(65536), int64(facts.Unlimited), nil)},
		"Environ":   {all(p.Environ()), all([]string{"A=1", "B=two words"}, nil)},
		"namespace": {p.InFirstUserNamespace(), false},
		"Code":      {p.Code(), []Mapping{{0x20, 0x30, "a b.so", "/lib"}}},
		"Stat":      {all(p.Thread(9).Stat()), all(Stat{Name: "a) b", Parent: 3, Kernel: true, Dead: true}, true)},
		"short":     {all(p.Thread(100).Stat()), all(Stat{}, false)},
		"CPUTime":   {all(p.Thread(9).CPUTime()), all(time.Duration(5), time.Duration(6))},
		"Threads":   {p.Threads(), []int{20, 9, 100}},
		"OpenFiles": {p.OpenFiles(), []string{"/dev/null", "/dev/nvidia0"}},
		"Program":   {p.Program(), "python3"},
	} {
		if diff := cmp.Diff(c.want, c.got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}

	gone := Of(fsys, 21)
	if _, err := gone.Status(); gone.Explain(err).Error() != "there is no running process 21" {
		t.Errorf("a missing process gave %v", gone.Explain(err))
	}
}
