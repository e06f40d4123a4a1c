package site_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/cmd/fabricprobe/internal/site"
)

func load(t *testing.T, content string) (site.File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.toml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return site.Load(path)
}

func TestLoad(t *testing.T) {
	for content, want := range map[string]site.File{
		"# nothing":                      {},
		"\ufeff[expect]\r\ngpus = 0\r\n": {Expect: site.Expect{GPUs: new(0)}},
		"ignore = ['a.b:c']\nfabric = ['mlx5_0', 'eth1']\nexpect.ports = 4": {
			Ignore: []string{"a.b:c"}, Fabric: []string{"mlx5_0", "eth1"}, Expect: site.Expect{Ports: new(4)},
		},
	} {
		got, err := load(t, content)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v (-want +got):\n%s", content, err, diff)
		}
	}
}

func TestLoadNamesTheFileAndTheCause(t *testing.T) {
	for cause, content := range map[string]string{
		`unknown key "expect.nics"`:   "[expect]\nnics = 8",
		`unknown key "expect.ignore"`: "[expect]\nignore = []",
		"-1 is negative":              "expect.gpus = -1",
		"line 2":                      "\nfabric = [mlx5_0]",
		`last key "fabric"`:           `fabric = "mlx5_0"`,
		"larger than 1 MiB":           strings.Repeat("#", 1<<20+1),
	} {
		_, err := load(t, content)
		if err == nil || !strings.Contains(err.Error(), "site.toml: ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
	for _, path := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent")} {
		if _, err := site.Load(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: %v", path, err)
		}
	}
}
