//go:build release

// Package release_test installs a clone of the project in each way that the manual gives, and uses the result.
package release_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

// release is the tag that the clone is given.
const release = "1.2.3"

// checkout is a clone of the project as it stands, with uncommitted changes.
type checkout struct{ dir, commit string }

// shell runs a bash script in a folder, as a user who has not come through make or sudo, and returns what it printed.
func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	const fresh = "set -eo pipefail; unset ${!MAKE*} MFLAGS ${!SUDO_*} ${!GIT_*} SOURCE_DATE_EPOCH VERSION COMMIT ARCHS DIST DESTDIR\n"
	result := harness.Command{Path: "bash", Args: append([]string{"-c", fresh + script, "bash"}, args...), Dir: dir,
		Timeout: 15 * time.Minute}.Run(t)
	if result.Status != 0 {
		t.Fatalf("%s\n%v", script, result)
	}
	return result.Stdout
}

func clone(t *testing.T) checkout {
	t.Helper()
	dir := t.TempDir()
	commit := shell(t, dir, `git init -q --bare origin.git
		origin() { git --git-dir=origin.git --work-tree="$root" -c user.name=test -c user.email=test@localhost -c `+
		`commit.gpgsign=false -c tag.gpgsign=false "$@"; }
		root=$1; origin add -A; origin commit -q -m release; origin tag v$2
		git clone -q "file://$PWD/origin.git" clone; git -C clone rev-parse HEAD`, harness.Root(t), release)
	return checkout{filepath.Join(dir, "clone"), commit[:12]}
}

func TestInstall(t *testing.T) {
	source := clone(t)
	prefix := filepath.Join(t.TempDir(), "my tools")
	t.Run("sudo make install before make", func(t *testing.T) {
		said := shell(t, source.dir, `! SUDO_USER=someone make install PREFIX="$1" 2>&1`, prefix)
		if _, err := os.Stat(prefix); err == nil || !strings.Contains(said, "Run make first") {
			t.Errorf("want advice and no files, got %q", said)
		}
	})
	shell(t, source.dir, `umask 077; make install PREFIX="$1"`, prefix)
	t.Run("all may read it", func(t *testing.T) { checkModes(t, prefix) })
	t.Run("man pages", func(t *testing.T) { checkManPages(t, prefix) })
	t.Run("completion", func(t *testing.T) { checkCompletion(t, prefix) })
	t.Run("notices", func(t *testing.T) { checkNotices(t, prefix) })

	t.Run("under sudo", func(t *testing.T) { checkSudoInstall(t, source, prefix) })

	var dist string
	folder := t.TempDir()
	t.Run("dist", func(t *testing.T) {
		checkDist(t, source, folder)
		dist = folder
	})
	t.Run("in a guest", func(t *testing.T) { useInGuest(t, source, prefix, dist) })
	if images := t.TempDir(); dist != "" && t.Run("image", func(t *testing.T) { checkImages(t, source, images) }) {
		t.Run("in Kubernetes", func(t *testing.T) { useInKubernetes(t, source, images) })
	}

	t.Run("uninstall under sudo, after make clean", func(t *testing.T) {
		left := shell(t, source.dir, `touch "$1/share/man/man1/fabricprobe-other.1.gz"
			make -s clean; SUDO_USER=someone make -s uninstall PREFIX="$1"; test ! -e bin
			find "$1" '(' -type f -o -name '*fabricprobe*' ')' -printf %P`, prefix)
		if left != "share/man/man1/fabricprobe-other.1.gz" {
			t.Errorf("want only another program's file left, got %q", left)
		}
		if said := shell(t, source.dir, `! make -s uninstall PREFIX="$1" 2>&1`, prefix); !strings.Contains(said, "Give the PREFIX") {
			t.Errorf("with nothing installed: want advice, got %q", said)
		}
	})
	if changed := shell(t, source.dir, "git status --porcelain"); changed != "" {
		t.Errorf("building changed the checkout:\n%s", changed)
	}
}

// checkSudoInstall installs what was built for prefix again, under a relative DESTDIR, and then with newer source.
func checkSudoInstall(t *testing.T, source checkout, prefix string) {
	said := shell(t, source.dir, `export SUDO_USER=someone
		make install DESTDIR=../staged PREFIX=/opt/tools; diff -r "$1" ../staged/opt/tools
		touch cmd/fabricprobe/main.go; ! make install DESTDIR=../stale 2>&1`, prefix)
	if !strings.Contains(said, "older than the source") {
		t.Errorf("want a stale build refused, got %q", said)
	}
}

func TestEachKindOfCopyKnowsItsVersion(t *testing.T) {
	source := clone(t)
	got := shell(t, source.dir, `export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost}
		say() { echo $("$1"/deploy/package/describe version) $("$1"/deploy/package/describe commit | sed "s/$2/COMMIT/"); }
		git archive --prefix=archive/ HEAD | tar -x; say archive $1
		git checkout-index -a --prefix=copy/; say copy $1
		git -c commit.gpgsign=false commit -q --allow-empty -m later; later=$(git rev-parse --short=12 HEAD); say . $later
		git clone -q --depth 1 "file://$PWD" shallow; say shallow $later
		git -c tag.gpgsign=false tag v2.0.0-rc1; say . $later`, source.commit)
	if want := release + " COMMIT\n0.0.0\n" + release + "+1 COMMIT\n0.0.0 COMMIT\n2.0.0~rc1 COMMIT\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func checkModes(t *testing.T, prefix string) {
	err := fs.WalkDir(os.DirFS(prefix), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		want := fs.FileMode(0o644)
		if entry.IsDir() || strings.HasSuffix(filepath.Dir(name), "bin") {
			want = 0o755
		}
		info, err := entry.Info()
		if err == nil && info.Mode().Perm() != want {
			t.Errorf("%s has mode %o, want %o", name, info.Mode().Perm(), want)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// useInGuest installs as root where that harms nothing, and where the checkout is gone. dist is "" if none was built.
func useInGuest(t *testing.T, source checkout, prefix, dist string) {
	guest := lab.Boot(t, lab.Options{Nodes: 1, Rails: 1, MemoryMiB: 1024, OneThread: true}).Node(1)
	guest.MustRun(t, "rm -f /usr/{local/,}bin/fabricprobe /etc/fabricprobe.toml /etc/default/fabricprobe; mount -t tmpfs none "+source.dir)
	t.Run("make install", func(t *testing.T) { use(t, guest, source, "'"+prefix+"/bin/fabricprobe'") })
	if dist == "" {
		return
	}
	for _, manager := range []struct{ name, install, remove string }{
		{"deb", "dpkg --no-triggers -i " + dist + "/*_amd64.deb", "dpkg --no-triggers --purge fabricprobe"},
		// No rpm has installed this guest's glibc.
		{"rpm", "rpm -U --replacepkgs --nodeps --force-debian " + dist + "/*.x86_64.rpm", "rpm -e --force-debian fabricprobe"},
	} {
		t.Run(manager.name, func(t *testing.T) {
			guest.MustRun(t, manager.install)
			use(t, guest, source, "fabricprobe")
			guest.MustRun(t, `test -x /usr/sbin/fabricprobe-health-check -a -f `+
				`/usr/lib/systemd/system/fabricprobe-node.timer -a -f /etc/fabricprobe.toml
				test -z "$(find /etc/systemd -name 'fabricprobe*')"`)
			// Installing over it must keep a changed site file.
			guest.MustRun(t, "echo '# ours' >>/etc/fabricprobe.toml; "+manager.install+"; "+
				"grep -qx '# ours' /etc/fabricprobe.toml && sed -i '$d' /etc/fabricprobe.toml")
			if left := guest.MustRun(t, manager.remove+" >&2; shopt -s nullglob; "+
				"echo -n /{etc,etc/default,usr/*bin,usr/share/{doc,licenses}}/fabricprobe*"); left != "" {
				t.Errorf("left after removal: %s", left)
			}
		})
	}
}

func use(t *testing.T, guest *lab.Guest, source checkout, program string) {
	t.Helper()
	if got, want := guest.MustRun(t, program+" version"), "fabricprobe "+release+" ("+source.commit+"), "; !strings.HasPrefix(got, want) {
		t.Errorf("version printed %q, want %q first", got, want)
	}
	node := guest.Run(t, "ulimit -l unlimited; "+program+" node --json")
	if report := node.Report(t); node.Status != 0 || !strings.Contains(node.Stdout, lab.Device(0)) || len(report.Unchecked) > 0 {
		t.Errorf("node did not pass the guest's port: %v", node)
	}
	// Only the tracer can see a call that fails.
	bind := guest.Run(t, program+" bind --json -o - -- sh -c 'taskset -c 9 true; true'")
	if !hasFinding(bind.Report(t), "bind.call-failed") {
		t.Errorf("bind missed the failed call: %v", bind)
	}
}

func hasFinding(report *probe.Report, rule string) bool {
	return slices.ContainsFunc(report.Findings, func(finding probe.Finding) bool { return finding.Rule == rule })
}
