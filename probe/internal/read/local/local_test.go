package local

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/probe/internal/facts"
)

func TestAPodIsKnownByWhatTheKubeletLeaves(t *testing.T) {
	const inPod = "KUBERNETES_SERVICE_HOST=10.96.0.1 "
	for _, c := range []struct {
		hosts, variables string
		want             *facts.Pod
	}{
		{"127.0.0.1 localhost\n", "NODE_NAME=g7", nil},
		{ownNetworkMark, "KUBERNETES_SERVICE_HOST=", nil},
		{ownNetworkMark, "", &facts.Pod{Name: "host", Namespace: "ml", OwnNetwork: true}},
		{hostNetworkMark, inPod, &facts.Pod{Node: "host", Namespace: "ml"}},
		{hostNetworkMark, inPod + "NODE_NAME=g7 POD_NAME=p POD_NAMESPACE=ns", &facts.Pod{Name: "p", Namespace: "ns", Node: "g7"}},
		{ownNetworkMark, inPod + "JOB_COMPLETION_INDEX=1", &facts.Pod{Namespace: "ml", OwnNetwork: true}},
		{"", inPod + "SLURM_JOB_ID=7", &facts.Pod{Namespace: "ml", UnderSlurm: true}},
	} {
		root := fstest.MapFS{"etc/hosts": {Data: []byte(c.hosts)}, "var/run/secrets/kubernetes.io/serviceaccount/namespace": {Data: []byte("ml")}}
		lookup := func(name string) (string, bool) {
			_, rest, set := strings.Cut(c.variables, name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value, set
		}
		if diff := cmp.Diff(c.want, identifyPod(root, lookup, "host")); diff != "" {
			t.Errorf("%q with %q (-want +got):\n%s", c.hosts, c.variables, diff)
		}
	}
}

// tree returns a folder in which each file holds the label.
func tree(t *testing.T, label string, names ...string) string {
	t.Helper()
	files, dir := fstest.MapFS{}, t.TempDir()
	for _, name := range names {
		files[name] = &fstest.MapFile{Data: []byte(label)}
	}
	if err := os.CopyFS(dir, files); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestTheHostGivesWhatIsAboutTheMachine(t *testing.T) {
	want := map[string]string{
		"sys/class/net/lo/mtu": "host", "sys/class/infiniband/mlx5_0/fw_ver": "host", "proc/cmdline": "host", "proc/driver/nvidia/version": "host",
		"sys/fs/cgroup/cpu.max": "pod", "proc/self/limits": "pod", "proc/1/limits": "pod", "etc/nccl.conf": "pod", "sysroot/file": "pod",
		"proc/net/route": "host", "proc/sys/net/ipv4/conf/all/arp_ignore": "",
	}
	names := slices.Collect(maps.Keys(want))
	own, host := tree(t, "pod", names...), tree(t, "host", append(names, "proc/1/net/route")...)
	if err := os.WriteFile(filepath.Join(host, "proc/net/route"), []byte("the reader's own"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, from := range want {
		if got, _ := fs.ReadFile(overlay(own, host), name); string(got) != from {
			t.Errorf("%s is read from %q, want %q", name, got, from)
		}
	}
	if got, _ := fs.ReadFile(overlay(own, tree(t, "host", "sys/class/file")), "proc/cmdline"); string(got) != "pod" {
		t.Errorf("with only the host's /sys, proc/cmdline is read from %q", got)
	}
}

func TestAnEmptyHostRootIsRefused(t *testing.T) {
	for root, refused := range map[string]bool{"": false, "/": false, t.TempDir(): true, "/no/such/folder": true} {
		t.Setenv(RootVariable, root)
		if err := CheckRoot(); (err != nil) != refused || OtherNetwork() {
			t.Errorf("%q: %v; another network: %t", root, err, OtherNetwork())
		}
	}
}
