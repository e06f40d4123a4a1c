package tarfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"fabricprobe/test/machine"
)

var roomy = Limits{Entries: 1000, Unpacked: 4 << 20, Kept: 1 << 20, Keep: func(name string, _ int64) bool { return name != "log" }}

// pack takes "name", "name=contents", "name->target" and "name=>hard link's target".
func pack(tb testing.TB, entries ...string) []byte {
	tb.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range entries {
		name, contents, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Size: int64(len(contents))}
		for arrow, kind := range map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink} {
			if name, target, ok := strings.Cut(entry, arrow); ok {
				header, contents = &tar.Header{Name: name, Linkname: target, Typeflag: kind}, ""
			}
		}
		if err := archive.WriteHeader(header); err != nil {
			tb.Fatal(err)
		}
		if _, err := archive.Write([]byte(contents)); err != nil {
			tb.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		tb.Fatal(err)
	}
	return packed.Bytes()
}

func mustLoad(t *testing.T, packed []byte) *FS {
	t.Helper()
	tree, err := Load(bytes.NewReader(packed), roomy)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func TestIsAProperFileSystem(t *testing.T) {
	tree := mustLoad(t, pack(t, "./sys/a/b=1", "/sys/c=2", "sys/link->a/b", "sys/hard=>sys/c"))
	if err := fstest.TestFS(tree, "sys/a/b", "sys/c", "sys/link", "sys/hard"); err != nil {
		t.Error(err)
	}
}

func TestLinksStayInside(t *testing.T) {
	outside := path.Join(t.TempDir(), "secret")
	if err := os.WriteFile(outside, []byte("outside"), 0o600); err != nil {
		t.Fatal(err)
	}
	tree, _ := mustLoad(t, pack(t, "sibling=outside", "top/x=inside", "top/rooted->/x", "top/real->"+outside,
		"top/up->../sibling", "top/far->../../../../../.."+outside, "top/loop->loop", "top/hard=>"+outside,
		"top/through->/", "top/through/x=later")).Enter("top")
	for name, want := range map[string]string{"x": "inside", "rooted": "inside", "through/x": "later", "hard": ""} {
		if got, err := fs.ReadFile(tree, name); err != nil || string(got) != want {
			t.Errorf("%s reads %q, %v; want %q", name, got, err, want)
		}
	}
	for name, want := range map[string]error{"real": fs.ErrNotExist, "up": fs.ErrNotExist, "far": fs.ErrNotExist, "loop": errLinkLoop} {
		if got, err := fs.ReadFile(tree, name); !errors.Is(err, want) {
			t.Errorf("%s reads %q, %v; want %v", name, got, err, want)
		}
	}
}

func TestRefusesByName(t *testing.T) {
	var claim bytes.Buffer
	if err := tar.NewWriter(&claim).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 40}); err != nil {
		t.Fatal(err)
	}
	many := make([]string, 1001)
	for i := range many {
		many[i] = "same"
	}
	big := strings.Repeat("x", 600<<10)
	for want, packed := range map[string][]byte{
		"climbs out":                  pack(t, "sys/../../x=1"),
		"unpacks to more than":        claim.Bytes(), // refused on the header alone
		"limit of 1000 entries":       pack(t, many...),
		"more than the limit of 1000": pack(t, strings.Repeat("d/", 1500)+"f"),
		"hold more than":              pack(t, "a="+big, "b="+big),
		"name longer":                 pack(t, strings.Repeat("n", 5000)),
		"cut short":                   pack(t, "a="+big)[:2000],
	} {
		if _, err := Load(bytes.NewReader(packed), roomy); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestUnwantedFileIsListedButNotKept(t *testing.T) {
	tree := mustLoad(t, pack(t, "log="+strings.Repeat("x", 2<<20)))
	if _, err := tree.Stat("log"); err != nil {
		t.Error(err)
	}
	if _, err := tree.Open("log"); !errors.Is(err, errNotKept) {
		t.Errorf("got %v", err)
	}
}

// The kernel is the oracle: a random tree with links must read the same from disk as from its archive.
func TestResolvesLinksAsTheKernelDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	randomPath := func(parts ...string) string {
		picked := make([]string, 1+random.IntN(3))
		for i := range picked {
			picked[i] = parts[random.IntN(len(parts))]
		}
		return strings.Join(picked, "/")
	}
	found := 0
	for range 20 {
		files := fstest.MapFS{}
		for _, dir := range []string{"", "a/", "b/", "a/a/", "a/b/"} {
			files[dir+"f"] = &fstest.MapFile{Data: []byte(dir)}
			files[dir+"l"] = &fstest.MapFile{Data: []byte(randomPath("a", "b", "l", "..", ".")), Mode: fs.ModeSymlink}
		}
		dir := t.TempDir()
		if err := os.CopyFS(dir, files); err != nil {
			t.Fatal(err)
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			t.Fatal(err)
		}
		tree := mustLoad(t, machine.Tar(t, files, ""))
		for range 100 {
			name := randomPath("a", "b", "l") + "/f"
			want, wantErr := root.ReadFile(name)
			if got, err := fs.ReadFile(tree, name); (err == nil) != (wantErr == nil) || !bytes.Equal(got, want) {
				t.Fatalf("%s reads %q, %v; from disk %q, %v", name, got, err, want, wantErr)
			}
			if wantErr == nil && strings.Contains(name, "l") {
				found++
			}
		}
		root.Close()
	}
	if found < 20 {
		t.Errorf("only %d reads went through a link", found)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(pack(f, "a/b=1", "a/l->b", "h=>a/b", "a=file over folder", "a/l/x=2"))
	f.Fuzz(func(t *testing.T, packed []byte) {
		tree, err := Load(bytes.NewReader(packed), roomy)
		if err != nil {
			return
		}
		entries := 0
		_ = fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, _ error) error {
			_, _ = fs.ReadFile(tree, name)
			entries++
			if entries > 2*roomy.Entries+1 {
				t.Fatalf("the walk does not end at %s", name)
			}
			return nil
		})
	})
}
